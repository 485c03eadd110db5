"""Draws each shape's ratio to its best peer."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .figures import Row

_WON, _LOST = "#2a7ab0", "#d9822b"


def draw(timed: list[Row], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.2 + 0.17 * len(timed)), layout="constrained")
    axes = figure.subplots()
    ratios = [row.ratio for row in timed]
    bars = axes.barh(
        [row.shape.name for row in timed],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[_WON if ratio > 1 else _LOST for ratio in ratios],
    )
    axes.bar_label(bars, [f"{row.ratio:.2f} {row.best_peer}" for row in timed], padding=3, size=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    # The labels need room beyond the longest bars.
    axes.set_xlim(min(*ratios, 1) / 1.8, max(*ratios, 1) * 1.8)
    axes.set_ylim(len(timed) - 0.4, -0.6)
    axes.xaxis.set_major_locator(LogLocator(base=2))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", labelsize=7, length=0)
    axes.set(title=title, xlabel="The best peer's time over convopt's")
    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "convopt", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
