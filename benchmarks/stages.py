"""The stages of a qualification, the most valuable first. Each makes a record for each shape."""

import json
import math
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from . import figures, variants
from .job import Job
from .outcome import Record, RefusedError
from .shapes import Shape
from .suites import ABLATED, SHAPES

SANITIZER = "compute-sanitizer"
# Few enough for the emulator and the sanitizer to take seconds.
_SMALL_FLOPS = 2e8
# The compiler's different paths. The small shapes take them in turn.
_PATHS = [
    "--config=stages=2",
    "--config=im2win=global",
    "--config=im2win=off,stages=4",
    "--target=sm_75",
    "--config=atom=fma",
    "--config=split_k=3",
    "--config=im2win=shared",
    "--config=atom=mma,stages=3,unroll=2",
    "--config=stages=1",
    "--config=stages=0",
    "--config=atom=wgmma",
]


def _compile(job: Job) -> Record:
    explanation = job.run("conv-compile", "--explain=json", f"--target={job.target}")
    return {"kernels": json.loads(explanation)["kernels"]}


def _check(job: Job) -> Record:
    *remarks, verdict = job.run("conv-run", "--device=cuda", "--check").splitlines()
    return {"verdict": verdict, "remarks": remarks}


def _small_variant(job: Job) -> tuple[Job, list[str]]:
    """The job on a small shape, and the flags of the next path that the compiler has for it."""
    job = replace(job, shape=job.shape.shrunk(_SMALL_FLOPS))
    target, turn = f"--target={job.target}", list(SHAPES).index(job.shape.name) % len(_PATHS)
    for path in _PATHS[turn:] + _PATHS[:turn]:
        flags = [path] if path.startswith("--target") else [target, path]
        with suppress(RefusedError):
            job.run("conv-compile", "--emit=ptx", *flags)
            return job, flags
    return job, [target]


def _check_against_emulator(job: Job) -> Record:
    """Both must pass the reference's check. How they differ is for the record."""
    job, flags = _small_variant(job)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "result.npy")
        for device in ("cuda", "emulator"):
            job.run("conv-run", f"--device={device}", "--check=all", f"--output={output}", *flags)
            results.append(np.load(output).astype(np.float64))
    on_device, emulated = results
    return {
        "flags": flags,
        "identical_share": float(np.mean(on_device == emulated)),
        "difference": float(np.linalg.norm(on_device - emulated) / np.linalg.norm(emulated)),
    }


def _sanitize(job: Job) -> Record:
    job, flags = _small_variant(job)
    for check in ("memcheck", "racecheck", "synccheck"):
        sanitizer = [SANITIZER, "--tool", check, "--error-exitcode", "2", "--print-limit", "3"]
        job.run("conv-run", "--device=cuda", *flags, under=sanitizer)
    return {"flags": flags}


def _compare_untuned(job: Job) -> Record:
    return job.with_cache("empty.sqlite").compare({})


def _tune_and_compare(job: Job) -> Record:
    return {"tuning": job.tune({})} | job.compare({})


def _ablate(job: Job) -> Record:
    # The main cache keeps a shape's fastest kernel, which need not be the paper's.
    own = job.with_cache("ablation.sqlite")
    record = {"tuning": own.tune(variants.PAPER)} | own.compare(variants.PAPER, "ablations")
    if own.cache.stat().st_size:
        flags = f"--cache={job.cache}", f"--import={own.cache}"
        job.tools.run_with(job.patience, "conv-tune", *flags)
    return record


def _shuffled(shapes: list[Shape], results: Record) -> list[Shape]:
    """In an order that favours no suite, so that a stage cut short is still a fair sample."""
    return sorted(shapes, key=lambda shape: zlib.crc32(shape.name.encode()))


def _sound(shapes: list[Shape], results: Record) -> list[Shape]:
    """Those whose first timing did not fail, so that a hang is paid for once."""
    first = results["stages"].get("ratios", {})
    failed = {name for name, record in first.items() if record["status"] != "passed"}
    return [shape for shape in _shuffled(shapes, results) if shape.name not in failed]


def _worst_first(shapes: list[Shape], results: Record) -> list[Shape]:
    ratios = {row.shape.name: row.ratio for row in figures.rows(results, shapes)}
    return sorted(_sound(shapes, results), key=lambda shape: ratios.get(shape.name, math.inf))


def _ablated(shapes: list[Shape], results: Record) -> list[Shape]:
    names = {shape.name for shape in ABLATED}
    return [shape for shape in _sound(shapes, results) if shape.name in names]


@dataclass(frozen=True)
class Stage:
    summary: str
    run: Callable[[Job], Record]
    # Its share of a run.
    minutes: float
    choose: Callable[[list[Shape], Record], list[Shape]] = _shuffled
    tuning_seconds: float = 0
    patience: float = 60
    # Cases that time nothing can share the GPU.
    parallel: bool = False
    optional: bool = False


MOST_MINUTES = 8
# Every run starts with it, and the other stages take only the shapes that pass.
COMPILE = "compile"
# It takes no shapes: the package `features` has its cases.
FEATURES, FEATURES_SUMMARY = "features", "small checks of what no shape runs"
STAGES = {
    COMPILE: Stage("finds the shapes that compile", _compile, 1, parallel=True),
    "correctness": Stage("each shape against the f64 reference", _check, 2, parallel=True),
    "emulator": Stage(
        "small shapes against the emulator", _check_against_emulator, 1, parallel=True
    ),
    figures.DEFAULTS: Stage("the untuned kernel, timed beside cuDNN", _compare_untuned, 2),
    "ratios": Stage("a short tuning, then timing again", _tune_and_compare, 6, tuning_seconds=2),
    "deep": Stage(
        "a longer tuning, the worst ratios first",
        _tune_and_compare,
        4,
        _worst_first,
        tuning_seconds=12,
    ),
    "baselines": Stage(
        "adds im2col and the direct convolution",
        lambda job: job.compare({}, "baselines"),
        2.5,
        _sound,
    ),
    figures.ABLATION: Stage(
        "takes the paper's optimisations away", _ablate, 1.5, _ablated, tuning_seconds=2
    ),
    "sanitizer": Stage(
        f"small shapes under {SANITIZER}", _sanitize, 8, patience=120, parallel=True, optional=True
    ),
    "max-autotune": Stage(
        "adds torch.compile",
        lambda job: job.compare({}, "max-autotune"),
        8,
        _sound,
        patience=240,
        optional=True,
    ),
}
