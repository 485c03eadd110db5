"""A qualification's results, as Markdown."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import geometric_mean, median

from . import attention, calibration, figures, models
from .figures import BASELINES, Row
from .markdown import table
from .outcome import OURS, Record
from .suites import ABLATED, SHAPES, SUITES

_STATUSES = ("passed", "refused", "failed", "hung")
_MOST_REASONS, _MOST_NAMES = 8, 12
# The search learns nothing before it has had its first batch.
_FEW_TRIALS = 8


def host(results: Record) -> str:
    return (
        "{device} ({target}); convopt {convopt}, PyTorch {pytorch}, CUDA {cuda}, cuDNN {cudnn}."
    ).format_map(results["host"])


def _stages(results: Record) -> str:
    counts = {
        name: Counter(record["status"] for record in stage.values())
        for name, stage in results["stages"].items()
    }
    rows = [[name, *(count[status] for status in _STATUSES)] for name, count in counts.items()]
    return table(["Stage", *map(str.capitalize, _STATUSES)], rows)


def _troubles(results: Record) -> Iterator[tuple[str, str, str]]:
    """A heading, a reason and a shape's name, for all that did not go well."""
    for stage, records in results["stages"].items():
        for name, record in records.items():
            if record["status"] != "passed":
                yield f"{record['status'].capitalize()} in {stage}", record["reason"], name
            tuning = record.get("tuning", {})
            if "reason" in tuning:
                yield "Timed without tuning", tuning["reason"], name
            for line in tuning.get("dropped", []):
                yield "Candidates that the tuner dropped", line.partition(": ")[2], name
            for remark in record.get("remarks", []):
                yield "Remarks of conv-run", remark, name
            for peer, reason in record.get("unavailable", {}).items():
                yield "Contenders that could not run", f"{peer}: {reason}", name


def _some(items: list[str], most: int) -> list[str]:
    return items[:most] + [f"and {len(items) - most} more"] * (len(items) > most)


def _kind(reason: str) -> str:
    """Reasons that differ only in their numbers are one, and the first stands for all."""
    return re.sub(r"[-+.\d]+", "", reason)


def _bad_candidates(results: Record) -> Iterator[str]:
    """Every kind, however many there are, each with a configuration that shows it."""
    kinds: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for cases in results.get("bad_candidates", {}).values():
        for name, found in cases.items():
            for line in found["candidates"]:
                kinds[_kind(line.partition(": ")[2])].append((name, line))
    lines = []
    for found in kinds.values():
        (first, line), names = found[0], sorted({name for name, _ in found})
        others = f" ({len(found)} like it, in {', '.join(_some(names, _MOST_NAMES))})"
        lines.append(f"{first} with {line}" + others * (len(found) > 1))
    if lines:
        yield "\n- ".join(["Bad candidates, which are bugs in convopt:\n", *lines])


def _trials(results: Record) -> Iterator[str]:
    rows = []
    for stage, records in results["stages"].items():
        tunings = [record["tuning"] for record in records.values() if "tuning" in record]
        counts = [n for each in tunings for n in each.get("trials_by_op", [each.get("trials", 0)])]
        if counts:
            few = sum(count < _FEW_TRIALS for count in counts)
            rows.append([stage, len(counts), min(counts), f"{median(counts):g}", max(counts), few])
    if rows:
        header = ["Tuning in", "Ops", "Fewest trials", "Median", "Most"]
        yield table([*header, f"Ops with under {_FEW_TRIALS}"], rows)


def _trouble_lists(results: Record) -> Iterator[str]:
    groups: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for heading, reason, name in _troubles(results):
        groups[heading][_kind(reason)].setdefault(name, reason)
    for heading, kinds in groups.items():
        lines = [
            f"{next(iter(reasons.values()))} ({', '.join(_some(sorted(reasons), _MOST_NAMES))})"
            for reasons in kinds.values()
        ]
        yield "\n- ".join([f"{heading}:\n", *_some(lines, _MOST_REASONS)])


def _emulator(results: Record) -> Iterator[str]:
    pairs = [r for r in results["stages"].get("emulator", {}).values() if r["status"] == "passed"]
    if pairs:
        identical = sum(record["identical_share"] == 1 for record in pairs)
        largest = max(record["difference"] for record in pairs)
        yield (
            f"Against the emulator, {identical} of {len(pairs)} small results are identical; the "
            f"largest difference is {largest:.1e} of the norm."
        )


def _mean(ratios: list[float], shapes: int) -> str:
    """Says how many of the shapes it covers, if not all."""
    if not ratios:
        return ""
    return f"{geometric_mean(ratios):.2f}" + f" ({len(ratios)})" * (len(ratios) < shapes)


def _mean_to(timed: list[Row], name: str) -> str:
    return _mean([row.ratio_to(name) for row in timed if name in row.contenders], len(timed))


def _suites(results: Record) -> str:
    rows = []
    for suite, shapes in (SUITES | {"all": list(SHAPES.values())}).items():
        if timed := figures.rows(results, shapes):
            untuned = figures.stage_rows(results, figures.DEFAULTS, shapes)
            rows.append(
                [
                    suite,
                    f"{len(timed)} of {len(shapes)}",
                    f"{geometric_mean(row.ratio for row in timed):.2f}",
                    f"{sum(row.ratio > 1 for row in timed) / len(timed):.0%}",
                    _mean([row.ratio_to(row.best_library) for row in timed], len(timed)),
                    _mean([row.ratio for row in untuned], len(timed)),
                    *(_mean_to(timed, name) for name in BASELINES),
                ]
            )
    header = ["Suite", "Shapes", "To best peer", "Won", "To library", "Untuned", *BASELINES]
    return table(header, rows)


def _ablation(timed: list[Row]) -> str:
    names = dict.fromkeys(name for row in timed for name in row.contenders if name != OURS)
    header = ["Contender", "Time, to the whole im2win kernel's", "Shapes on which it spills"]
    spills = Counter(
        name for row in timed for name, facts in row.contenders.items() if facts.get("spill_bytes")
    )
    return table(header, [[name, _mean_to(timed, name), spills[name]] for name in names])


def _caveats(results: Record) -> Iterator[str]:
    records = [record for stage in results["stages"].values() for record in stage.values()]
    if (builds := len({record.get("build") for record in records})) > 1:
        yield f"These results come from {builds} builds of convopt; --redo renews them."
    if not all(record.get("graphs", True) for record in records):
        yield "Some shapes were timed without CUDA graphs."
    if not results["measured"]:
        yield "No speed is reported: a dry run measures nothing."


def overview(results: Record) -> str:
    """Short enough for a terminal, and with the speeds last."""
    parts = [host(results), *_trouble_lists(results), *_bad_candidates(results), _stages(results)]
    parts += [*_trials(results), *_emulator(results), *calibration.figures(results)]
    parts += _caveats(results)
    if figures.rows(results, SHAPES.values()):
        parts += ["A ratio is the peer's time over ours, as a geometric mean.", _suites(results)]
    if ablated := figures.stage_rows(results, figures.ABLATION, ABLATED):
        parts.append(_ablation(ablated))
    parts += [*attention.tables(results), *models.figures(results)]
    return "\n\n".join(parts)


def _microseconds(summary: Record) -> str:
    return f"{summary['seconds'] * 1e6:.1f} ±{summary['spread'] / 2:.0%}"


def _shapes(timed: Iterable[Row]) -> str:
    header = [
        "Shape",
        "µs",
        "TFLOP/s",
        "Roofline",
        "MiB",
        "Best peer",
        "Its µs",
        "Its MiB",
        "Ratio",
    ]
    rows = []
    for row in timed:
        ours, peer = row.contenders[OURS], row.contenders[row.best_peer]
        rows.append(
            [
                row.shape.name + " (untuned)" * (ours["origin"] != "measured"),
                _microseconds(ours["time"]),
                f"{row.teraflops:.1f}",
                f"{row.roofline_share:.0%}",
                f"{ours['peak_bytes'] / 2**20:.0f}",
                row.best_peer,
                _microseconds(peer["time"]),
                f"{peer['peak_bytes'] / 2**20:.0f}",
                f"{row.ratio:.2f}",
            ]
        )
    return table(header, rows)


def _latencies(timed: Iterable[Row]) -> str:
    rows = []
    for row in timed:
        latencies = {name: contender["latency"] for name, contender in row.contenders.items()}
        ours = latencies.pop(OURS)
        peer = min(latencies, key=lambda name: latencies[name]["seconds"])
        rows.append([row.shape.name, _microseconds(ours), peer, _microseconds(latencies[peer])])
    return table(["Batch 1, no graph", "µs", "Best peer", "Its µs"], rows)


def details(results: Record) -> str:
    """A line for each shape."""
    timed = figures.rows(results, SHAPES.values())
    single = [row for row in timed if "latency" in row.contenders[OURS]]
    return "\n\n".join([_shapes(timed)] * bool(timed) + [_latencies(single)] * bool(single))
