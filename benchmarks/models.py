"""The stages that time whole networks through torch.compile, beside Inductor and eager PyTorch."""

import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import tuning
from .figures import times
from .markdown import table
from .outcome import OURS, Record
from .tools import Tools
from .worker import Worker

# The first takes two compilations for a model, and so gives all of them a result before the second
# spends minutes on one.
UNTUNED, NAME = "untuned-models", "models"
SUMMARIES = {
    UNTUNED: "ResNet-50, ViT-B, a VAE decoder and a detector, beside frozen Inductor",
    NAME: "That stage, and then the same tuned, beside all their peers",
}
# For each distinct op.
TUNING_SECONDS = 5
# For one model: four compilations, and a tuning, which may take this share of it.
PATIENCE, _TUNING_SHARE = 480, 1 / 3
PACKED, FROZEN, EAGER = f"{OURS}-packed", "inductor-frozen", "eager"
# Each of ours, and its peers: those that read the current parameters in every call, and then those
# that prepare them once.
CONTESTS = {OURS: ("inductor", EAGER), PACKED: (FROZEN,)}
EVERYONE = (*CONTESTS, "inductor", FROZEN, EAGER)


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

    def run_untuned(self) -> Record:
        return self._compare(self.patience, (PACKED, FROZEN))

    def run(self) -> Record:
        deadline = time.monotonic() + self.patience
        subgraphs = self.comparer.call(self.patience, "list_subgraphs", self.model, self.cache)
        tuned = self._tune(subgraphs, deadline)
        return {"tuning": tuned} | self._compare(deadline - time.monotonic(), EVERYONE)

    def _compare(self, seconds: float, names: Sequence[str]) -> Record:
        return dict(self.comparer.call(seconds, "compare_model", self.model, self.cache, names))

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


def news(record: Record) -> str:
    """What to print as soon as a model has ended."""
    return "".join(f", {who} {each * 1e3:.3f} ms" for who, each in times(record).items())


def figures(results: Record) -> Iterator[str]:
    """A table for each stage and contest in which any model has been timed."""
    for stage, (ours, peers) in itertools.product(SUMMARIES, CONTESTS.items()):
        rows = []
        for name, record in results["stages"].get(stage, {}).items():
            if ours in (seconds := times(record)):
                cells = [f"{seconds[who] * 1e3:.2f}" for who in (ours, *peers)]
                rows.append(
                    [name, *cells, f"{min(map(seconds.__getitem__, peers)) / seconds[ours]:.2f}"]
                )
        if rows:
            title = f"{'Untuned model' if stage == UNTUNED else 'Model'}, in ms"
            yield table([title, ours, *peers, "To best peer"], rows)
