"""The benchmarks' shapes, peers and method. What only a GPU reaches runs against a fake."""

import json
import re
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import convopt
from benchmarks import peers, summary, timing
from benchmarks.compare import TYPES, Case, Comparer
from benchmarks.outcome import CaseError
from benchmarks.peers import Peer
from benchmarks.shapes import Attention, Convolution
from benchmarks.suites import SHAPES, SUITES

# One of each kind of op, layout and attribute.
KINDS = [
    "conv03_f32_nchw",
    "resnet50_c3_k64_h224_r7_s2",
    "resnet50_c256_k512_h56_r1_s2",
    "espcn_5x5",
    "video_vae_3d",
    "resnext_grouped",
    "inceptionnext_dw1x11",
    "unireplknet_dw13_finite",
    "unet_upsample",
    "resnet50_filter_grad_c128_h28",
    "hgemm_4096",
    "attention_d64_l2048",
    "attention_gqa_prefill",
    "attention_gqa_decode",
]


@pytest.fixture
def cache(tmp_path):
    """An empty tuning cache, as a qualification starts with."""
    path = tmp_path / "tuning.sqlite"
    path.touch()
    return path


def tiny(name):
    return SHAPES[name].shrunk(1e6)


def views(shape, device):
    return [
        torch.randn(o.stored, dtype=TYPES[shape.dtype], device=device).permute(o.permutation)
        for o in shape.arguments
    ]


def test_names_are_unique():
    assert len(SHAPES) == sum(map(len, SUITES.values())) == 108


def test_pytorch_agrees_on_every_result_and_its_work():
    for shape in SHAPES.values():
        with FlopCounterMode(display=False) as counter:
            result = peers.eager(shape)(*views(shape, "meta"))
        assert result.shape == shape.result.extents, shape.name
        # PyTorch also counts the scores that a causal mask hides.
        unmasked = replace(shape, causal=False) if isinstance(shape, Attention) else shape
        # It counts a filter gradient as if that had one group.
        is_gradient = isinstance(shape, Convolution) and shape.op == "conv_filter_grad"
        groups = shape.groups if is_gradient else 1
        assert counter.get_total_flops() == groups * unmasked.flops, shape.name


def test_work_and_traffic_leave_out_what_is_never_needed():
    causal = Attention(name="", heads=(1, 1), lengths=(3, 3), width=8, causal=True)
    assert causal.flops == 4 * (1 + 2 + 3) * 8
    strided = SHAPES["resnet50_c256_k512_h56_r1_s2"]
    assert strided.traffic == 2 * (128 * 28 * 28 * (256 + 512) + 256 * 512)


def test_every_shape_shrinks_to_a_small_one_of_its_kind():
    for shape in SHAPES.values():
        small = shape.shrunk(2e8)
        assert 0 < small.flops <= 2e8, shape.name
        if isinstance(shape, Convolution):
            assert (small.kernel, small.groups > 1) == (shape.kernel, shape.groups > 1)
            assert min(small.output_image) > 1, shape.name


@pytest.mark.parametrize("name", KINDS)
def test_every_contender_computes_the_same(name, cache):
    case = Case(tiny(name), timing.Bench(), cache)
    try:
        case.add_ours("convopt", {})
    except convopt.CompileError as error:
        if unknown := re.search("custom op '(.*)' is unknown", str(error)):
            pytest.skip(f"the compiler has no {unknown[1]}")
        raise
    case.add_peers(peers.libraries(case.shape) | peers.im2col(case.shape))
    assert len(case.capture()) > 1
    assert set(case.unavailable) <= {"cudnn", "efficient"}
    assert all(contender.facts["difference"] < 1e-2 for contender in case.contenders.values())


@pytest.mark.parametrize("name", ["conv03_f32_nchw", "conv03_f16_nhwc", "video_vae_3d"])
def test_im2col_writes_our_layout(name):
    shape = tiny(name)
    result = peers.im2col(shape)["im2col"].function(*views(shape, "cpu"))
    ours = torch.empty(shape.result.stored).permute(shape.result.permutation)
    assert result.stride() == ours.stride()


def test_cudnn_is_called_as_pytorch_declares_it():
    shape = tiny("replknet_dw31")
    # PyTorch gets this far only once it has accepted the arguments.
    with pytest.raises(NotImplementedError, match=r"aten::cudnn_convolution.*'CPU' backend"):
        peers.libraries(shape)["cudnn"].function(*views(shape, "cpu"))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: b @ a, "peer differs from convopt"),
        (lambda a, b: torch.empty_like(a).fill_(torch.nan), "peer gives NaN"),
    ],
)
def test_a_wrong_contender_fails_the_case(function, message, cache):
    case = Case(tiny("hgemm_4096"), timing.Bench(), cache)
    case.add_ours("convopt", {})
    case.add_peers({"peer": Peer(function)})
    with pytest.raises(CaseError, match=message):
        case.measure()


def test_a_replay_that_does_nothing_fails_the_case(cache):
    class EmptyGraphs(timing.Bench):
        def capture(self, call):
            result = call()
            return lambda: result

    case = Case(tiny("hgemm_4096"), EmptyGraphs(), cache)
    case.add_ours("convopt", {})
    with pytest.raises(CaseError, match="unwritten"):
        case.measure()


@pytest.fixture
def backend_flags():
    """Restores those that a Comparer sets."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags = [(cudnn, "benchmark"), (cudnn, "allow_tf32"), (matmul, "allow_tf32")]
    flags += [(matmul, f"allow_{kind}_reduced_precision_reduction") for kind in ("fp16", "bf16")]
    before = [getattr(*flag) for flag in flags]
    yield
    for flag, value in zip(flags, before, strict=True):
        setattr(*flag, value)


# PyTorch takes the emulator, which this process has loaded, for a broken driver.
@pytest.mark.filterwarnings("ignore:CUDA initialization")
def test_a_record_with_times_makes_every_table(cache, backend_flags):
    shape, comparer = tiny("resnet50_batch1_c512_h7"), Comparer(on_gpu=False, use_graphs=True)
    host, comparer.on_gpu = comparer.describe(), True
    record = comparer.compare(shape, cache, {}, ["baselines"])
    stages = {"ratios": {shape.name: record | {"status": "passed", "ended": 0}}}
    results = json.loads(json.dumps({"host": host, "measured": True, "stages": stages}))

    assert "| others | 1 of 10 " in summary.overview(results)
    assert summary.details(results).count(shape.name) == 2
    assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.benchmark


def test_contenders_take_turns_and_slow_ones_repeat_less():
    turns = []

    def timer(name, seconds):
        def time(count):
            turns.append((name, count))
            return [seconds] * count

        return time

    summaries = timing.take_turns({"fast": timer("fast", 1e-6), "slow": timer("slow", 3.0)})
    fast, slow = ("fast", timing.MOST_REPLAYS), ("slow", 1)
    assert turns[2:] == [fast, slow, slow, fast] * (timing.ROUNDS // 2)
    assert summaries["slow"] == {"seconds": 3.0, "spread": 0, "samples": timing.ROUNDS}


def test_an_outlier_moves_neither_median_nor_spread():
    assert timing.summarize([9, 10, 1000, 8, 11]) == {"seconds": 10, "spread": 0.2, "samples": 5}


@pytest.fixture
def log(monkeypatch):
    """Replaces torch.cuda with one that only notes what it is asked to do."""
    steps = []

    def noting(step, result=None):
        return lambda *_: steps.append(step) or result

    @contextmanager
    def scope(name, stream):
        steps.append(f"{name} on {stream}")
        yield
        steps.append("end")

    def event(enable_timing):
        assert enable_timing
        return SimpleNamespace(record=noting("event"), elapsed_time=noting("read", 2.0))

    fakes = {
        "Stream": lambda: "side",
        "Event": event,
        "CUDAGraph": lambda: SimpleNamespace(replay=noting("replay")),
        "stream": lambda stream: scope("run", stream),
        "graph": lambda _, stream: scope("capture", stream),
        "synchronize": noting("wait"),
        "reset_peak_memory_stats": noting("reset"),
        "memory_allocated": lambda: 1000,
        "max_memory_allocated": noting("peak", 1234),
        "get_device_properties": lambda _: SimpleNamespace(
            L2_cache_size=1 << 27, total_memory=0, multi_processor_count=1
        ),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(timing.GpuBench, "device", torch.device("meta"))
    return SimpleNamespace(steps=steps, noting=noting)


def test_only_the_replay_lies_between_the_events(log):
    bench = timing.GpuBench(use_graphs=True)
    assert bench.eviction.nbytes == 4 << 27
    bench.eviction = SimpleNamespace(sum=log.noting("evict"))

    replay = bench.capture(log.noting("call", "result"))
    assert log.steps == ["wait", "run on side", "call", "end", "capture on side", "call", "end"]
    assert replay() == "result"

    log.steps.clear()
    assert bench.time(replay, 2) == [0.002, 0.002]
    assert log.steps == ["evict", "event", "replay", "event"] * 2 + ["wait", "read", "read"]


def test_latency_and_memory_are_those_of_a_plain_call(log):
    bench, call = timing.GpuBench(use_graphs=False), log.noting("call")
    assert bench.capture(call) is call
    assert len(bench.time_from_host(call, 1)) == 1
    assert bench.allocated_by(call) == 234
    assert log.steps == ["wait", "call", "wait", "reset", "call", "peak"]
