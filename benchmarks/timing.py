"""The one method by which every contender is timed.

A call is captured as a CUDA graph, and each replay is timed between two events. Before each, a
buffer several times the size of the L2 cache is read. That evicts the operands, leaves nothing to
write back, and keeps the GPU busy while the host enqueues the replay. Contenders take turns, so
that heat and clock speed favour none of them.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Call = Callable[[], Tensor]
# Gives the seconds of each of as many calls as it is asked for.
Timer = Callable[[int], list[float]]
Summary = dict[str, float]

WARM_UP_CALLS = 2
ROUNDS = 4
# A contender's turn in a round lasts about this long, within these counts of replays.
TURN_SECONDS, FEWEST_REPLAYS, MOST_REPLAYS = 0.02, 1, 25


class Bench:
    """The CPU, which stands in for a GPU where there is none. Its times are never reported."""

    device = torch.device("cpu")
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    multiprocessors: int | None = None
    # Square matrices with this side keep the whole device busy.
    filling_side = 64

    def synchronize(self) -> None:
        """Waits for all work. A kernel's fault shows here."""

    def allocated_by(self, call: Call) -> int:
        """The most bytes that one call holds at a time."""
        return sum(result.nbytes for result in tree_leaves(call()))

    @contextmanager
    def on_capture_stream(self) -> Iterator[None]:
        """Work within it goes to the stream that `capture` records, after all earlier work."""
        yield

    def capture(self, call: Call) -> Call:
        """Gives a call that repeats the same kernels."""
        return call

    def time(self, call: Call, count: int) -> list[float]:
        """The device's seconds for each of `count` calls on a cold cache."""
        return self.time_from_host(call, count)

    def time_from_host(self, call: Call, count: int) -> list[float]:
        """The seconds from each call until its result is there, as the caller sees them."""
        times = []
        for _ in range(count):
            self.synchronize()
            start = time.perf_counter()
            call()
            self.synchronize()
            times.append(time.perf_counter() - start)
        return times


class GpuBench(Bench):
    device = torch.device("cuda", 0)
    filling_side = 8192

    def __init__(self, use_graphs: bool) -> None:
        self.use_graphs = use_graphs
        self.capture_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        gpu = torch.cuda.get_device_properties(self.device)
        self.memory_bytes, self.multiprocessors = gpu.total_memory, gpu.multi_processor_count
        eviction_bytes = max(4 * gpu.L2_cache_size, 256 << 20)
        self.eviction = torch.ones(eviction_bytes // 4, dtype=torch.float32, device=self.device)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def allocated_by(self, call: Call) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    @contextmanager
    def on_capture_stream(self) -> Iterator[None]:
        self.synchronize()
        with torch.cuda.stream(self.capture_stream):
            yield

    def capture(self, call: Call) -> Call:
        if not self.use_graphs:
            return call
        # Libraries set up each stream on its first use, which a capture does not allow.
        with self.on_capture_stream():
            call()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.capture_stream):
            result = call()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    def time(self, call: Call, count: int) -> list[float]:
        event = partial(torch.cuda.Event, enable_timing=True)
        pairs = [(event(), event()) for _ in range(count)]
        for start, end in pairs:
            self.eviction.sum()
            start.record()
            call()
            end.record()
        self.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in pairs]


def summarize(times: list[float]) -> Summary:
    """The median, and the distance between the quartiles as a share of it."""
    lower, median, upper = statistics.quantiles(times, n=4, method="inclusive")
    return {"seconds": median, "spread": (upper - lower) / median, "samples": len(times)}


def take_turns(timers: Mapping[str, Timer]) -> dict[str, Summary]:
    counts = {
        name: min(max(round(TURN_SECONDS / timer(1)[0]), FEWEST_REPLAYS), MOST_REPLAYS)
        for name, timer in timers.items()
    }
    times: dict[str, list[float]] = {name: [] for name in timers}
    order = list(timers)
    for _ in range(ROUNDS):
        for name in order:
            times[name] += timers[name](counts[name])
        order.reverse()
    return {name: summarize(samples) for name, samples in times.items()}
