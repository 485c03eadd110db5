"""Checks and times our kernels beside their peers, in one process and on the same random data."""

import gc
import platform
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

import convopt

from . import attention, peers, variants
from .contest import TYPES, Contender, Contest
from .models import Model
from .outcome import OURS, CaseError, Record, first_line
from .peers import Peer
from .shapes import Convolution, Matmul, Shape
from .timing import Bench, Call, GpuBench, take_turns


class Case(Contest):
    """One shape's contest."""

    def __init__(self, shape: Shape, bench: Bench, cache: Path) -> None:
        super().__init__(bench, shape.dtype, [operand.stored for operand in shape.arguments])
        self.shape, self.cache = shape, cache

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
        self.add(name, contender)

    def add_peers(self, candidates: dict[str, Peer]) -> None:
        operands = zip(self.stored, self.shape.arguments, strict=True)
        views = [tensor.permute(operand.permutation) for tensor, operand in operands]
        for name, peer in candidates.items():
            self.try_peer(name, partial(Contender, partial(peer.function, *views), peer.setting))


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
        return self._hold(shape.dtype, partial(self._contest, shape, cache, pins, groups))

    def compare_attention(self, task: attention.Task) -> Record:
        from . import compare_attention

        def measured() -> Contest:
            contest = compare_attention.prepare(task, self.bench)
            contest.require_peer()
            contest.measure()
            return contest

        return self._hold(attention.DTYPE, measured)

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

    def _hold(self, dtype: str, measured: Callable[[], Contest]) -> Record:
        ceilings = self._ceilings(dtype)
        record = measured().record(self.on_gpu)
        _release_memory()
        return record | {"ceilings": ceilings, "graphs": self.use_graphs} if self.on_gpu else record

    def _contest(
        self, shape: Shape, cache: Path, pins: variants.Config, groups: Sequence[str]
    ) -> Case:
        case = Case(shape, self.bench, cache)
        case.add_ours(OURS, pins)
        case.add_peers(peers.libraries(shape))
        case.require_peer()
        for group in groups:
            GROUPS[group](case)
        case.measure(also_latency=shape.batch == 1)
        return case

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
