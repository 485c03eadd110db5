"""The stage that times whole networks through torch.compile, beside Inductor and eager PyTorch."""

from collections.abc import Iterator
from dataclasses import dataclass

from .markdown import table
from .outcome import OURS, Record

NAME = "models"
SUMMARY = "ResNet-50 and ViT-B end to end, beside Inductor"
# For each distinct subgraph.
TUNING_SECONDS = 15
# Three compilations and a tuning.
PATIENCE = 480
PEERS = ("inductor", "inductor-frozen", "eager")


@dataclass(frozen=True)
class Model:
    network: str
    batch: int


MODELS = {
    f"{network}_batch{batch}": Model(network, batch)
    for batch in (128, 1)
    for network in ("resnet50", "vit_b16")
}


def figures(results: Record) -> Iterator[str]:
    """A table, if any model has been timed."""
    rows = []
    for name, record in results["stages"].get(NAME, {}).items():
        if record["status"] == "passed" and results["measured"]:
            seconds = {who: facts["time"]["seconds"] for who, facts in record["contenders"].items()}
            times = [f"{seconds[who] * 1e3:.2f}" for who in (OURS, *PEERS)]
            rows.append([name, *times, f"{min(seconds[p] for p in PEERS) / seconds[OURS]:.2f}"])
    if rows:
        yield table(["Model", "ms", *PEERS, "To best peer"], rows)
