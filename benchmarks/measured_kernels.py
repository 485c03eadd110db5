"""Judges the cost model and the simulator by kernels timed on an H100. It needs no GPU."""

import argparse
import csv
import gzip
import json
import re
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from . import TOP
from .figures import spearman
from .markdown import replace_section, table
from .outcome import CaseError, SetupError
from .tools import Tools

DATA = TOP / "docs/results/nvidia-h100-80gb-hbm3-kernels.csv.gz"
PAGES = {"model": TOP / "docs/search.md", "simulator": TOP / "docs/simulator.md"}
_TARGET = "--target=h100"
_PATIENCE = 120
# A simulated time within this factor of the measured one counts as close.
_CLOSE = 1.25


@dataclass(frozen=True)
class Measured:
    """One op, and the seconds that each of some configurations took."""

    name: str
    mlir: str
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def is_held_out(self) -> bool:
        return zlib.crc32(self.name.encode()) % 3 == 0


def read(path: Path) -> list[Measured]:
    shapes: dict[str, Measured] = {}
    with gzip.open(path, "rt", newline="") as rows:
        for row in csv.DictReader(rows):
            shape = shapes.setdefault(row["shape"], Measured(row["shape"], row["mlir"]))
            shape.seconds[row["config"]] = float(row["microseconds"]) * 1e-6
    return list(shapes.values())


def _pinned(mlir: str, config: str, name: str) -> str:
    """The function under another name, with `config` among its op's attributes."""

    def pin(op: re.Match[str]) -> str:
        others = f", {op['attributes']}" if op["attributes"] else ""
        return f"{op['head']} {{config = #tile.config<{config}>{others}}} : ("

    op = r"(?P<head>= convopt\.[^{]*?)(?: \{(?P<attributes>[^}]*)\})? : \("
    return re.sub(op, pin, mlir, count=1).replace("@main", f"@{name}")


def predict(shape: Measured, tools: Tools) -> dict[str, float]:
    """The cost model's seconds for each of the shape's configurations."""
    module = "\n".join(
        _pinned(shape.mlir, config, f"f{number}") for number, config in enumerate(shape.seconds)
    )
    lines = tools.run_with(_PATIENCE, "conv-tune", "-", _TARGET, "--list-ops", stdin=module)
    return {op["pins"]: op["predicted_seconds"] for op in map(json.loads, lines.splitlines())}


def simulate(shape: Measured, config: str, tools: Tools) -> float:
    flags = _TARGET, f"--config={config}", "--simulate=json"
    text = tools.run_with(_PATIENCE, "conv-run", "-", *flags, stdin=shape.mlir)
    return float(json.loads(text)["simulated_seconds"])


def regret(shape: Measured, predicted: dict[str, float]) -> float:
    """The measured time of the model's favourite over the best. A tie goes to the slower."""
    first = min(shape.seconds, key=lambda config: (predicted[config], -shape.seconds[config]))
    return shape.seconds[first] / min(shape.seconds.values())


def judge_model(shapes: list[Measured], tools: Tools) -> str:
    """Gives no single shape's figure, so that the held-out ones stay so."""
    rows = []
    for half, is_held_out in {"Development": False, "Held out": True}.items():
        regrets, orders = [], []
        for shape in (shape for shape in shapes if shape.is_held_out == is_held_out):
            predicted = predict(shape, tools)
            regrets.append(regret(shape, predicted))
            times = [predicted[config] for config in shape.seconds]
            orders.append(spearman(list(shape.seconds.values()), times))
        figures = f"{geometric_mean(regrets):.3f}", f"{max(regrets):.2f}", f"{median(orders):.2f}"
        rows.append([half, len(regrets), *figures])
    return table(["Shapes", "Count", "Mean regret", "Worst", "Median Spearman"], rows)


def judge_simulator(shapes: list[Measured], tools: Tools) -> str:
    """Simulates three configurations of each shape."""
    rows = []
    for which, place in {"Fastest": 0, "Median": 0.5, "Slowest": 1}.items():
        ratios = []
        for shape in shapes:
            ranked = sorted(shape.seconds, key=shape.seconds.__getitem__)
            config = ranked[int(place * (len(ranked) - 1))]
            ratios.append(shape.seconds[config] / simulate(shape, config, tools))
        close = sum(1 / _CLOSE <= ratio <= _CLOSE for ratio in ratios)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        rows.append([which, len(ratios), f"{median(ratios):.2f}", close, spread])
    header = ["Configuration", "Shapes", "Median", f"Within {_CLOSE} times", "Range"]
    return table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.measured_kernels", description=__doc__)
    parser.add_argument("judged", choices=PAGES)
    parser.add_argument("--docs", action="store_true", help="rewrite its table in docs/")
    options = parser.parse_args()
    judge = judge_model if options.judged == "model" else judge_simulator
    try:
        text = judge(read(DATA), Tools(on_gpu=False))
        if options.docs:
            replace_section(PAGES[options.judged], "measured kernels", text)
    except CaseError as error:
        sys.exit(f"error: {error.reason}")
    except (SetupError, OSError) as error:
        sys.exit(f"error: {error}")
    print(text)


if __name__ == "__main__":
    main()
