"""Takes shapes through stages against the clock, and saves the archive after every case."""

import hashlib
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import convopt

from . import archive, attention, calibration, constants, figures, library, models
from .job import Job, OutOfTimeError
from .outcome import CaseError, Record, SetupError
from .probes import PROBES
from .shapes import Shape
from .stages import COMPILE, FEATURES, MOST_MINUTES, STAGES, Stage
from .tools import Tools
from .worker import Worker

# Importing PyTorch from a cold disk is slow.
_STARTING_SECONDS = 240
# The largest shapes' tensors and workspace, and a CUDA context.
_BYTES_A_CASE = 6 << 30
_PROBE_PATIENCE = 30
# A GPU's time is too rare for more: any other machine can simulate the rest.
_SIMULATING_SECONDS = 60


@dataclass(frozen=True)
class Options:
    archive: Path
    on_gpu: bool
    redo: bool
    minutes: float
    # With None, each stage has its own.
    tuning_seconds: float | None
    patience: float | None


class Run:
    def __init__(self, options: Options, comparer: Worker, scratch: Path) -> None:
        self.options, self.comparer, self.start = options, comparer, time.monotonic()
        self.end = self.start + 60 * options.minutes
        self.tools, self.cache = Tools(options.on_gpu), scratch / "tuning.sqlite"
        self.cache.touch()
        with (convopt.installation() / "lib/libconvopt.so").open("rb") as library:
            self.build = hashlib.file_digest(library, "sha256").hexdigest()[:12]
        self.results = self._resume()
        self._saving = threading.Lock()
        archive.save(options.archive, self.results, self.cache)

    def _resume(self) -> Record:
        path = self.options.archive
        earlier = archive.load(path, self.cache) if path.exists() else {}
        try:
            host = self.comparer.call(_STARTING_SECONDS, "describe")
        except CaseError as error:
            raise SetupError(error.reason) from None
        if earlier and earlier["host"]["device"] != host["device"]:
            raise SetupError(
                f"{path} holds results from {earlier['host']['device']}, but the device here is "
                f"{host['device']}; name another --archive"
            )
        stages, measured = earlier.get("stages", {}), self.options.on_gpu
        return {
            "format": archive.FORMAT,
            "host": host,
            "measured": measured,
            "stages": stages,
            # By stage and case. They are apart, as one may be found in a case that never ends.
            "bad_candidates": earlier.get("bad_candidates", {}),
            "simulated": earlier.get("simulated", {}),
        }

    def record(self, stage: str, shape: Shape) -> Record:
        return dict(self.results["stages"].get(stage, {}).get(shape.name, {}))

    def has_failed(self, stage: str, case: str) -> bool:
        status = self.results["stages"].get(stage, {}).get(case, {}).get("status")
        return status in {"failed", "hung"} or self._has_bad_candidates(stage, case)

    def _has_bad_candidates(self, stage: str, case: str) -> bool:
        return case in self.results["bad_candidates"].get(stage, {})

    def _is_settled(self, stage: str, case: str) -> bool:
        """What did not pass gets another try from another build."""
        record = self.results["stages"].get(stage, {}).get(case, {})
        passed = record.get("status") == "passed" and not self._has_bad_candidates(stage, case)
        return (passed or record.get("build") == self.build) and not self.options.redo

    def _alarm(self, stage: str, case: str, candidates: list[str]) -> None:
        """A later search may not meet a bad candidate, so only another build clears it."""
        with self._saving:
            cases = self.results["bad_candidates"].setdefault(stage, {})
            earlier = cases.pop(case, {})
            kept = earlier["candidates"] if earlier.get("build") == self.build else []
            if known := list(dict.fromkeys(kept + candidates)):
                cases[case] = {"build": self.build, "candidates": known}
            if candidates:
                archive.save(self.options.archive, self.results, self.cache)
            for candidate in candidates:
                print(f"  {stage} {case}: bad candidate: {candidate}", flush=True)

    def take(self, names: list[str], shapes: list[Shape]) -> None:
        """A stage has its own share of time, and what those before it have left over."""
        end, due = self.end, time.monotonic()
        for name in names:
            due = end if name == names[-1] else min(end, due + 60 * STAGES[name].minutes)
            deadline = min(due, time.monotonic() + 60 * MOST_MINUTES)
            self._take_stage(name, shapes, deadline)
            if name == COMPILE:
                shapes = [s for s in shapes if self.record(name, s).get("status") == "passed"]

    def take_library(self) -> None:
        """It depends on no shape, and is quick, so it always runs afresh."""
        target, seconds = self.results["host"]["target"], self.options.patience or 120
        try:
            record: Record = {"status": "passed"}
            record |= library.run_example(self.tools, target, self.options.on_gpu, seconds)
        except Exception as error:
            record = CaseError.of(error).record()
        stamp = {"build": self.build, "ended": time.time()}
        self.results["stages"][library.NAME] = {library.CASE: record | stamp}
        archive.save(self.options.archive, self.results, self.cache)
        print(f"{library.NAME}: {record['status']}", flush=True)

    def take_features(self) -> None:
        call = partial(self.comparer.call, self.options.patience or _STARTING_SECONDS)
        try:
            names = call("list_features")
        except CaseError as error:
            raise SetupError(error.reason) from None
        self._take_each(FEATURES, {name: partial(call, "check_feature", name) for name in names})

    def take_constants(self) -> None:
        arguments = self.options.on_gpu, self.results["host"]["target"]
        with closing(Worker("benchmarks.constants:Prober", *arguments)) as prober:
            measure = partial(prober.call, self.options.patience or _PROBE_PATIENCE, "measure")
            self._take_each(constants.NAME, {name: partial(measure, name) for name in PROBES})

    def take_attention(self, names: list[str]) -> None:
        seconds = self.options.patience or attention.PATIENCE
        compare = partial(self.comparer.call, seconds, "compare_attention")
        cases: dict[str, Callable[[], Record]] = {
            name: partial(compare, attention.TASKS[name]) for name in names
        }
        self._take_each(attention.NAME, cases, attention.news)

    def simulate(self) -> None:
        deadline = min(self.end, time.monotonic() + _SIMULATING_SECONDS)
        calibration.simulate(self.results, self.cache, deadline)
        archive.save(self.options.archive, self.results, self.cache)

    def take_models(self, names: list[str], also_tuned: bool) -> None:
        jobs = {
            name: models.ModelJob(
                models.MODELS[name],
                self.cache,
                self.tools,
                self.comparer,
                self.options.patience or models.PATIENCE,
                self.options.tuning_seconds or models.TUNING_SECONDS,
                partial(self._alarm, models.NAME, name),
            )
            for name in names
        }
        untuned = {name: job.run_untuned for name, job in jobs.items()}
        self._take_each(models.UNTUNED, untuned, models.news)
        if also_tuned:
            self._take_each(models.NAME, {name: job.run for name, job in jobs.items()}, models.news)

    def _take_each(
        self,
        stage: str,
        cases: dict[str, Callable[[], Record]],
        news: Callable[[Record], str] = lambda _: "",
    ) -> None:
        """A case that has begun is finished, since compiling is most of its time."""
        records = self.results["stages"].setdefault(stage, {})
        for name, case in cases.items():
            if self._is_settled(stage, name):
                continue
            if time.monotonic() > self.end:
                print(f"{stage} {name}: left for another run", flush=True)
                continue
            try:
                record = {"status": "passed"} | case()
            except Exception as error:
                record = CaseError.of(error).record()
            records[name] = record | {"build": self.build, "ended": time.time()}
            archive.save(self.options.archive, self.results, self.cache)
            print(f"{stage} {name}: {record['status']}{news(record)}", flush=True)

    def _parallelism(self, stage: Stage) -> int:
        fitting: int = self.results["host"]["memory_bytes"] // _BYTES_A_CASE
        return max(1, min(len(os.sched_getaffinity(0)), fitting)) if stage.parallel else 1

    def _take_stage(self, name: str, shapes: list[Shape], deadline: float) -> None:
        stage, began = STAGES[name], time.monotonic()
        jobs = [
            Job(
                shape,
                self.results["host"]["target"],
                self.cache,
                self.tools,
                self.comparer,
                self.options.patience or stage.patience,
                deadline,
                self.options.tuning_seconds or stage.tuning_seconds,
                partial(self._alarm, name, shape.name),
            )
            for shape in stage.choose(shapes, self.results)
            if not self._is_settled(name, shape.name)
        ]
        with ThreadPoolExecutor(self._parallelism(stage)) as pool:
            ended = sum(pool.map(lambda job: self._take_case(name, job), jobs))
        left = f"; {len(jobs) - ended} left for another run" if ended < len(jobs) else ""
        print(f"{name}: {ended} case(s) in {time.monotonic() - began:.0f} s{left}", flush=True)

    def _take_case(self, stage: str, job: Job) -> bool:
        try:
            record = {"status": "passed"} | STAGES[stage].run(job)
        except OutOfTimeError:
            return False
        except Exception as error:
            record = CaseError.of(error).record()
        record |= {"build": self.build, "ended": time.time()}
        with self._saving:
            self.results["stages"].setdefault(stage, {})[job.shape.name] = record
            archive.save(self.options.archive, self.results, self.cache)
            if news := _news(job.shape, record):
                print(f"  {stage} {job.shape.name}: {news}", flush=True)
        return True


def _news(shape: Shape, record: Record) -> str:
    """What is worth a line while the stage goes on."""
    if record["status"] in {"failed", "hung"}:
        return f"{record['status']}: {record['reason']}"
    row = figures.row(shape, [record])
    return f"{row.ratio:.2f} to {row.best_peer}" if row else ""
