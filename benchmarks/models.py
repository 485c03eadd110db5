"""The stage that times whole networks through torch.compile, beside Inductor and eager PyTorch."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import tuning
from .markdown import table
from .outcome import OURS, Record
from .tools import Tools
from .worker import Worker

NAME = "models"
SUMMARY = "ResNet-50, ViT-B, a VAE decoder and a detector, beside Inductor"
# For each distinct op.
TUNING_SECONDS = 5
# For one model: six compilations, and a tuning, which may take this share of it.
PATIENCE, _TUNING_SHARE = 480, 1 / 3
PACKED, FROZEN, EAGER = f"{OURS}-packed", "inductor-frozen", "eager"
# Each of ours, and its peers: those that read the current parameters in every call, and then those
# that prepare them once.
CONTESTS = {OURS: ("inductor", EAGER), PACKED: (FROZEN,)}


@dataclass(frozen=True)
class Model:
    network: str
    batch: int


MODELS = {
    f"{network}_batch{batch}": Model(network, batch)
    for network, large in {
        "resnet50": 128,
        "vit_b16": 128,
        "vae_decoder": 8,
        "detector": 128,
    }.items()
    for batch in (large, 1)
}


@dataclass(frozen=True)
class ModelJob:
    model: Model
    cache: Path
    tools: Tools
    comparer: Worker
    patience: float
    seconds_an_op: float
    alarm: tuning.Alarm

    def run(self) -> Record:
        deadline = time.monotonic() + self.patience
        subgraphs = self.comparer.call(self.patience, "list_subgraphs", self.model, self.cache)
        tuned = self._tune(subgraphs, deadline)
        left = deadline - time.monotonic()
        record: Record = self.comparer.call(left, "compare_model", self.model, self.cache)
        return {"tuning": tuned} | record

    def _tune(self, subgraphs: list[str], deadline: float) -> Record:
        """All in one search, which tunes equal ops once and gives the slowest the most time."""

        def conv_tune(*arguments: str) -> str:
            left = deadline - time.monotonic()
            return self.tools.run_with(left, "conv-tune", f"--cache={self.cache}", *arguments)

        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/subgraph{number}.mlir" for number in range(len(subgraphs))]
            for file, text in zip(files, subgraphs, strict=True):
                Path(file).write_text(text)
            ops = len(conv_tune(*files, "--list-ops").splitlines())
            seconds = min(ops * self.seconds_an_op, _TUNING_SHARE * self.patience)
            tune = partial(conv_tune, *files, "--device=cuda", f"--time={seconds}")
            return tuning.follow(tune, self.alarm)


def figures(results: Record) -> Iterator[str]:
    """A table for each contest, if any model has been timed."""
    records = results["stages"].get(NAME, {}) if results["measured"] else {}
    timed = {
        name: {who: facts["time"]["seconds"] for who, facts in record["contenders"].items()}
        for name, record in records.items()
        if record["status"] == "passed"
    }
    for ours, peers in CONTESTS.items() if timed else ():
        rows = []
        for name, seconds in timed.items():
            times = [f"{seconds[who] * 1e3:.2f}" for who in (ours, *peers)]
            rows.append([name, *times, f"{min(seconds[p] for p in peers) / seconds[ours]:.2f}"])
        yield table(["Model, in ms", ours, *peers, "To best peer"], rows)
