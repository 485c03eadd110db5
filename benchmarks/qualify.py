"""Checks, tunes and times convopt on this host's GPU. Run it again, here or elsewhere, to go on."""

import argparse
import fnmatch
import math
import shutil
import sys
import tempfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import convopt

from . import attention, constants, library, models, summary
from .outcome import SetupError
from .probes import PROBES
from .run import Options, Run
from .shapes import Shape
from .stages import COMPILE, FEATURES, FEATURES_SUMMARY, SANITIZER, STAGES
from .suites import SUITES
from .worker import Worker

_TINY_FLOPS = 1e6
# The stages that take no shape, and come first.
_SHAPELESS = {
    library.NAME: library.SUMMARY,
    constants.NAME: constants.SUMMARY,
    FEATURES: FEATURES_SUMMARY,
}
# Those that have cases of their own, come last, and run only if named.
_NAMED = {attention.NAME: attention.SUMMARY} | models.SUMMARIES


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _parser() -> argparse.ArgumentParser:
    stages = "\n".join(
        f"  {name:16}{stage.summary} ({stage.minutes:g} min{', if named' * stage.optional})"
        for name, stage in STAGES.items()
    )
    for name, text in reversed(_SHAPELESS.items()):
        stages = f"  {name:16}{text} (with --only, if named)\n{stages}"
    stages += "".join(f"\n  {name:16}{text} (if named)" for name, text in _NAMED.items())
    parser = argparse.ArgumentParser(
        "scripts/qualify",
        description=__doc__,
        epilog=f"stages:\n{stages}\n\nsuites: {', '.join(SUITES)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="default: all but the optional ones")
    add("--archive", type=Path, default="qualify.zip", help="to save to, and to go on from")
    add("--only", action="append", metavar="PATTERN", help="suites or shapes, such as 'conv01*'")
    add("--minutes", type=positive, default=20, help="end after this long (default: 20)")
    add("--redo", action="store_true", help="repeat the cases that the archive already has")
    add("--tune", type=positive, metavar="SECONDS", help="how long to tune each shape or op")
    add("--timeout", type=positive, metavar="SECONDS", help="when a step counts as hung")
    add("--no-graphs", action="store_true", help="time plain calls, not CUDA graphs")
    add(
        "--device",
        choices=["cuda", "emulator"],
        default="cuda",
        help="emulator is a dry run, on tiny shapes and with no speeds",
    )
    return parser


def _stages(named: list[str]) -> list[str]:
    if unknown := set(named) - set(known := [*STAGES, *_SHAPELESS, *_NAMED]):
        raise SetupError(f"there is no stage '{min(unknown)}'; use {', '.join(known)}")
    if "sanitizer" in named and not shutil.which(SANITIZER):
        raise SetupError(f"the stage sanitizer needs the CUDA toolkit's {SANITIZER} on PATH")
    if named and not STAGES.keys() & named:
        return []
    wanted = named or [name for name, stage in STAGES.items() if not stage.optional]
    return [name for name in STAGES if name in wanted or name == COMPILE]


def _shapes(patterns: list[str]) -> list[Shape]:
    chosen: dict[str, Shape] = {}
    for pattern in patterns:
        matches = {
            shape.name: shape
            for suite, shapes in SUITES.items()
            for shape in shapes
            if fnmatch.filter([suite, shape.name], pattern)
        }
        if not matches:
            raise SetupError(
                f"'{pattern}' matches no shape of benchmarks/suites.py, "
                f"and none of the suites {', '.join(SUITES)}"
            )
        chosen |= matches
    return list(chosen.values())


def _matching(kind: str, known: Collection[str], patterns: list[str]) -> list[str]:
    names = [name for name in known if any(fnmatch.filter([name], p) for p in patterns)]
    if not names:
        raise SetupError(f"--only matches none of the {kind} {', '.join(known)}")
    return names


def _qualify(flags: argparse.Namespace) -> bool:
    on_gpu, use_graphs = flags.device == "cuda", not flags.no_graphs
    stages, patterns = _stages(flags.stages), flags.only or ["*"]
    has_models, has_tasks = models.SUMMARIES.keys() & flags.stages, attention.NAME in flags.stages
    wanted_models = _matching("models", models.MODELS, patterns) if has_models else []
    tasks = _matching("cases", attention.TASKS, patterns) if has_tasks else []
    shapes = _shapes(patterns) if stages or not (wanted_models or tasks) else []
    if not on_gpu:
        shapes = [shape.shrunk(_TINY_FLOPS) for shape in shapes]
    options = Options(flags.archive, on_gpu, flags.redo, flags.minutes, flags.tune, flags.timeout)
    comparer = Worker("benchmarks.compare:Comparer", on_gpu, use_graphs)
    with tempfile.TemporaryDirectory() as scratch, closing(comparer):
        run = Run(options, comparer, Path(scratch))
        cases = [(stage, shape.name) for stage in stages for shape in shapes]
        cases += [(attention.NAME, name) for name in tasks]
        also_tuned = models.NAME in flags.stages
        cases += [(models.UNTUNED, name) for name in wanted_models]
        cases += [(models.NAME, name) for name in wanted_models if also_tuned]
        is_whole = not (flags.stages or flags.only)
        if is_whole or library.NAME in flags.stages:
            cases.append((library.NAME, library.CASE))
            run.take_library()
        if is_whole or constants.NAME in flags.stages:
            cases += [(constants.NAME, name) for name in PROBES]
            run.take_constants()
        if is_whole or FEATURES in flags.stages:
            run.take_features()
            cases += [(FEATURES, name) for name in run.results["stages"][FEATURES]]
        run.take(stages, shapes)
        if tasks:
            run.take_attention(tasks)
        if wanted_models:
            run.take_models(wanted_models, also_tuned)
        run.simulate()
    print(f"\n{summary.overview(run.results)}\n\nSaved in {flags.archive}.")
    return not any(run.has_failed(*case) for case in cases)


def main() -> None:
    flags = _parser().parse_intermixed_args()
    try:
        sys.exit(0 if _qualify(flags) else 1)
    except (SetupError, convopt.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"Interrupted; {flags.archive} holds the cases that had ended.")


if __name__ == "__main__":
    main()
