"""The figures that follow from a qualification's records. A run on the emulator has none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation
from typing import Protocol

from .outcome import OURS, Record

# The peers that are not libraries.
BASELINES = ("im2col", "direct", "max-autotune")
ABLATION, DEFAULTS = "ablation", "defaults"


class Work(Protocol):
    """A shape, or a case of the stage `attention`."""

    @property
    def name(self) -> str: ...

    @property
    def flops(self) -> float: ...

    @property
    def traffic(self) -> float: ...


@dataclass(frozen=True)
class Row:
    """The latest measurement of each contender on one shape."""

    shape: Work
    contenders: dict[str, Record]
    ceilings: Record

    def seconds(self, name: str = OURS) -> float:
        return float(self.contenders[name]["time"]["seconds"])

    def ratio_to(self, name: str) -> float:
        """Above 1, we are the faster."""
        return self.seconds(name) / self.seconds()

    @property
    def best_peer(self) -> str:
        return min(self.contenders.keys() - {OURS}, key=self.seconds)

    @property
    def best_library(self) -> str:
        return min(self.contenders.keys() - {OURS, *BASELINES}, key=self.seconds)

    @property
    def ratio(self) -> float:
        return self.ratio_to(self.best_peer)

    @property
    def teraflops(self) -> float:
        return self.shape.flops / self.seconds() / 1e12

    @property
    def floor(self) -> float:
        """The fewest seconds that arithmetic and memory allow."""
        computing: float = self.shape.flops / self.ceilings["flops_per_second"]
        moving: float = self.shape.traffic / self.ceilings["bytes_per_second"]
        return max(computing, moving)

    @property
    def roofline_share(self) -> float:
        return self.floor / self.seconds()


def times(record: Record) -> dict[str, float]:
    """The seconds of each contender that was timed."""
    contenders = record.get("contenders", {}).items()
    return {who: facts["time"]["seconds"] for who, facts in contenders if "time" in facts}


def row(shape: Work, records: list[Record]) -> Row | None:
    timed = sorted((r for r in records if "ceilings" in r), key=lambda record: record["ended"])
    latest = {name: facts for record in timed for name, facts in record["contenders"].items()}
    return Row(shape, latest, timed[-1]["ceilings"]) if timed else None


def _rows(stages: list[dict[str, Record]], shapes: Iterable[Work]) -> list[Row]:
    found = (row(shape, [stage.get(shape.name, {}) for stage in stages]) for shape in shapes)
    return list(filter(None, found))


def rows(results: Record, shapes: Iterable[Work]) -> list[Row]:
    """One for each of `shapes` that has been timed."""
    return _rows([stage for name, stage in results["stages"].items() if name != ABLATION], shapes)


def stage_rows(results: Record, stage: str, shapes: Iterable[Work]) -> list[Row]:
    """As one stage alone timed them."""
    return _rows([results["stages"].get(stage, {})], shapes)


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    """Ties share their mean rank. Times that are all equal give no order, so they score 0."""

    def ranks(values: Sequence[float]) -> list[float]:
        return [sum(other < v for other in values) + values.count(v) / 2 for v in values]

    try:
        return correlation(ranks(first), ranks(second))
    except StatisticsError:
        return 0.0
