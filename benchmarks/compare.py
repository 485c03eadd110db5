"""Checks and times our kernels beside their peers, in one process and on the same random data."""

import gc
import math
import platform
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import convopt

from . import peers, variants
from .models import Model
from .outcome import OURS, CaseError, Record, first_line
from .peers import Peer
from .shapes import Convolution, Matmul, Shape
from .timing import WARM_UP_CALLS, Bench, Call, GpuBench, Timer, take_turns

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# The most that ‖theirs - ours‖ / ‖ours‖ may be. It only shows that both compute one function:
# cuDNN's Winograd and FFT kernels are legitimate, and far less exact than a plain sum.
AGREEMENT = {"f32": 1e-3, "f16": 1e-2, "bf16": 3e-2}


@dataclass
class Contender:
    """A call on one case's data. `arrange` gives its result PyTorch's order of axes."""

    call: Call
    setting: peers.Setting = nullcontext
    arrange: Callable[[Tensor], Tensor] = lambda result: result
    facts: Record = field(default_factory=dict)
    # What only a GPU gives a meaning to.
    measured: Record = field(default_factory=dict)

    def timer(self, clock: Callable[[Call, int], list[float]], call: Call) -> Timer:
        def time(count: int) -> list[float]:
            with self.setting():
                return clock(call, count)

        return time


class Case:
    """One shape's data, and the contenders that have proved able to run on it."""

    def __init__(self, shape: Shape, bench: Bench, cache: Path) -> None:
        self.shape, self.bench, self.cache = shape, bench, cache
        dtype, random = TYPES[shape.dtype], torch.Generator(bench.device).manual_seed(0)
        self.stored = [
            torch.randn(operand.stored, generator=random, dtype=dtype, device=bench.device)
            for operand in shape.arguments
        ]
        self.contenders: dict[str, Contender] = {}
        self.unavailable: dict[str, str] = {}

    def add_ours(self, name: str, pins: variants.Config) -> None:
        device = "cuda" if self.bench.device.type == "cuda" else "emulator"
        try:
            function = convopt.compile(
                self.shape.mlir(), config=pins, cache=self.cache, device=device
            )
        except convopt.CompileError as error:
            if name == OURS:
                raise
            self.unavailable[name] = first_line(error)
            return
        if pins:
            # The tuner drops kernels that spill, but pins can force one. This counts the spills.
            function.cubin()
        kernels, order = function.explain()["kernels"], self.shape.result.permutation
        chosen = next(kernel for kernel in kernels if kernel["origin"] != "fixed")
        contender = Contender(
            partial(function, *self.stored),
            arrange=lambda result: result.permute(order),
            facts=chosen | {"kernels": len(kernels)},
        )
        self._warm_up(contender)
        self.contenders[name] = contender

    def add_peers(self, candidates: dict[str, Peer]) -> None:
        operands = zip(self.stored, self.shape.arguments, strict=True)
        views = [tensor.permute(operand.permutation) for tensor, operand in operands]
        for name, peer in candidates.items():
            contender = Contender(partial(peer.function, *views), peer.setting)
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._warm_up(contender)
                self.contenders[name] = contender
            except RuntimeError as error:
                # It has no kernel for this, or too little memory. After a fault, this raises too.
                self.bench.synchronize()
                self.unavailable[name] = first_line(error)

    def _warm_up(self, contender: Contender) -> None:
        with contender.setting():
            for _ in range(WARM_UP_CALLS):
                contender.call()
            held = self.bench.allocated_by(contender.call)
        self.bench.synchronize()
        contender.measured["peak_bytes"] = self.shape.input_bytes + held

    def capture(self) -> dict[str, Call]:
        """The replays to time, each of which has been seen to agree with ours."""
        replays, ours = {}, None
        for name, contender in self.contenders.items():
            with contender.setting():
                replays[name] = self.bench.capture(contender.call)
                # A replay that did nothing would otherwise leave an earlier, right result.
                replays[name]().fill_(math.nan)
                result = contender.arrange(replays[name]())
            if math.isnan(_norm(result)):
                raise CaseError(f"{name} gives NaN, or leaves part of its result unwritten")
            ours = result if ours is None else ours
            difference = contender.facts["difference"] = _norm(result - ours) / _norm(ours)
            if not difference <= AGREEMENT[self.shape.dtype]:
                raise CaseError(f"{name} differs from {OURS} by {difference:.1e} of its norm")
        return replays

    def measure(self) -> None:
        bench, contenders, replays = self.bench, self.contenders.items(), self.capture()
        timers = {"time": {n: c.timer(bench.time, replays[n]) for n, c in contenders}}
        if self.shape.batch == 1:
            timers["latency"] = {n: c.timer(bench.time_from_host, c.call) for n, c in contenders}
        for quantity, turns in timers.items():
            for name, summary in take_turns(turns).items():
                self.contenders[name].measured[quantity] = summary


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float32))


def _release_memory() -> None:
    """The tuner runs next, in another process, and needs it."""
    gc.collect()
    torch.cuda.empty_cache()


def _add_baselines(case: Case) -> None:
    case.add_peers(peers.im2col(case.shape))
    if isinstance(case.shape, Convolution) and case.shape.op == "conv":
        case.add_ours("direct", variants.direct(case.shape.dtype))


def _add_ablations(case: Case) -> None:
    whole = variants.parse(case.contenders[OURS].facts["config"])
    for name, pins in variants.ablations(whole, case.shape.dtype).items():
        case.add_ours(name, pins)
    case.add_ours("direct", variants.direct(case.shape.dtype))


# Who may join us and the libraries.
GROUPS: dict[str, Callable[[Case], None]] = {
    "baselines": _add_baselines,
    "ablations": _add_ablations,
    "max-autotune": lambda case: case.add_peers(peers.max_autotune(case.shape)),
}


class Comparer:
    """Lives in a worker process. On the emulator it takes the same steps, and keeps no time."""

    def __init__(self, on_gpu: bool, use_graphs: bool) -> None:
        if on_gpu and not torch.cuda.is_available():
            raise CaseError(
                f"PyTorch {torch.__version__} finds no GPU; run this on a GPU host, "
                "or try it with --device=emulator"
            )
        peers.configure()
        self.on_gpu, self.use_graphs = on_gpu, use_graphs
        self.bench = GpuBench(use_graphs) if on_gpu else Bench()
        self.ceilings: dict[str, Record] = {}

    def describe(self) -> Record:
        # First, because this looks for the driver, and would find the emulator once that is open.
        cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        probe = Matmul(name="probe", m=16, n=16, k=16).mlir()
        function = convopt.compile(probe, device="cuda" if self.on_gpu else "emulator")
        function.cubin()  # Without ptxas, this says how to get it.
        return {
            "device": function.device,
            "target": function.explain()["target"],
            "memory_bytes": self.bench.memory_bytes,
            "multiprocessors": self.bench.multiprocessors,
            "convopt": convopt.version(),
            "python": platform.python_version(),
            "pytorch": str(torch.__version__),
            "cuda": torch.version.cuda,
            "cudnn": cudnn,
        }

    def compare(
        self, shape: Shape, cache: Path, pins: variants.Config, groups: Sequence[str]
    ) -> Record:
        ceilings = self._ceilings(shape.dtype)
        record = self._contest(shape, cache, pins, groups)
        _release_memory()
        return record | {"ceilings": ceilings, "graphs": self.use_graphs} if self.on_gpu else record

    def list_subgraphs(self, model: Model, cache: Path) -> list[str]:
        # Importing Inductor takes seconds, and this process starts again after every fault.
        from . import compare_models

        subgraphs = compare_models.list_subgraphs(model, self.bench, cache, self.use_graphs)
        _release_memory()
        return subgraphs

    def compare_model(self, model: Model, cache: Path, names: Sequence[str]) -> Record:
        from . import compare_models

        return compare_models.compare(model, self.bench, cache, self.use_graphs, names)

    def list_features(self) -> list[str]:
        from . import features

        return list(features.CASES)

    def check_feature(self, name: str) -> Record:
        from . import features

        return features.check(name, self.bench)

    def _contest(
        self, shape: Shape, cache: Path, pins: variants.Config, groups: Sequence[str]
    ) -> Record:
        case, libraries = Case(shape, self.bench, cache), peers.libraries(shape)
        case.add_ours(OURS, pins)
        case.add_peers(libraries)
        if not libraries.keys() & case.contenders.keys():
            raise CaseError(f"no library can run this: {case.unavailable}")
        for group in groups:
            GROUPS[group](case)
        case.measure()
        contenders = {
            name: contender.facts | (contender.measured if self.on_gpu else {})
            for name, contender in case.contenders.items()
        }
        return {"contenders": contenders, "unavailable": case.unavailable}

    def _ceilings(self, dtype: str) -> Record:
        """The roofline's two lines: a large copy's bytes a second, and a large matmul's FLOP/s."""
        if dtype not in self.ceilings:
            side, device = self.bench.filling_side, self.bench.device
            a, b = torch.randn(2, side, side, dtype=TYPES[dtype], device=device)
            source, copy = torch.randn(2, 2 * side * side, device=device)
            calls: dict[str, Call] = {"matmul": lambda: a @ b, "copy": lambda: copy.copy_(source)}
            for call in calls.values():
                call()
            times = take_turns({name: partial(self.bench.time, c) for name, c in calls.items()})
            self.ceilings[dtype] = {
                "flops_per_second": 2 * side**3 / times["matmul"]["seconds"],
                "bytes_per_second": 2 * source.nbytes / times["copy"]["seconds"],
            }
        return self.ceilings[dtype]
