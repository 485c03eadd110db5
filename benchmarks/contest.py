"""Contenders on the same random data: each is warmed up, checked against ours, and timed."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import peers
from .outcome import OURS, CaseError, Record, first_line
from .timing import WARM_UP_CALLS, Bench, Call, Timer, take_turns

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


class Contest:
    """The contenders that have proved able to run, ours first. A call may give several tensors."""

    def __init__(self, bench: Bench, dtype: str, extents: Iterable[Sequence[int]]) -> None:
        self.bench, self.dtype = bench, dtype
        random = torch.Generator(bench.device).manual_seed(0)
        self.stored = [
            torch.randn(each, generator=random, dtype=TYPES[dtype], device=bench.device)
            for each in extents
        ]
        self.contenders: dict[str, Contender] = {}
        self.unavailable: dict[str, str] = {}

    def add(self, name: str, contender: Contender) -> None:
        with contender.setting():
            for _ in range(WARM_UP_CALLS):
                contender.call()
            held = self.bench.allocated_by(contender.call)
        self.bench.synchronize()
        contender.measured["peak_bytes"] = sum(each.nbytes for each in self.stored) + held
        self.contenders[name] = contender

    def try_peer(self, name: str, make: Callable[[], Contender]) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self.add(name, make())
        except Exception as error:
            # It is missing, or lacks a kernel or memory. After a fault, this raises too.
            self.bench.synchronize()
            self.unavailable[name] = first_line(error)

    def require_peer(self) -> None:
        if self.contenders.keys() == {OURS}:
            raise CaseError(f"no library can run this: {self.unavailable}")

    def capture(self) -> dict[str, Call]:
        """The replays to time, each of which has been seen to agree with ours."""
        replays: dict[str, Call] = {}
        ours: list[Tensor] = []
        for name, contender in self.contenders.items():
            with contender.setting():
                replays[name] = self.bench.capture(contender.call)
                # A replay that did nothing would otherwise leave an earlier, right result.
                for stale in tree_leaves(replays[name]()):
                    stale.fill_(math.nan)
                results = tree_leaves(contender.arrange(replays[name]()))
            if any(math.isnan(_norm(result)) for result in results):
                raise CaseError(f"{name} gives NaN, or leaves part of its result unwritten")
            ours = ours or results
            difference = contender.facts["difference"] = max(
                _norm(theirs - own) / _norm(own) for theirs, own in zip(results, ours, strict=True)
            )
            if not difference <= AGREEMENT[self.dtype]:
                raise CaseError(f"{name} differs from {OURS} by {difference:.1e} of its norm")
        return replays

    def measure(self, also_latency: bool = False) -> None:
        bench, contenders, replays = self.bench, self.contenders.items(), self.capture()
        timers = {"time": {n: c.timer(bench.time, replays[n]) for n, c in contenders}}
        if also_latency:
            timers["latency"] = {n: c.timer(bench.time_from_host, c.call) for n, c in contenders}
        for quantity, turns in timers.items():
            for name, summary in take_turns(turns).items():
                self.contenders[name].measured[quantity] = summary

    def record(self, on_gpu: bool) -> Record:
        contenders = {
            name: contender.facts | (contender.measured if on_gpu else {})
            for name, contender in self.contenders.items()
        }
        return {"contenders": contenders, "unavailable": self.unavailable}


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float32))
