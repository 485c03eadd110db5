"""Reductions, pools, softmax and norms, against PyTorch in f64.

CONVOPT_SEEDS=first:last runs other seeds than the usual ones.
"""

import math
import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

from convopt import _mlir
from reducing import OPS, Layer, random_layer

FIRST, LAST = map(int, os.environ.get("CONVOPT_SEEDS", "0:24").split(":"))
DTYPES = {"f32": torch.float32, "f16": torch.float16}
TOLERANCES = {"f32": 2e-5, "f16": 2e-3}


def random_inputs(layer, mean=0.0):
    generator = torch.Generator().manual_seed(0)
    x, *rest = (torch.randn(shape, generator=generator) for shape in layer.operand_shapes())
    return [each.to(DTYPES[layer.dtype]) for each in (x + mean, *rest)]


def assert_close(got, wanted, tolerance):
    """Within the tolerance of the largest finite element, and with the same NaNs."""
    largest = max(wanted.nan_to_num(0, 0, 0).abs().flatten().tolist(), default=0)
    ours = torch.from_numpy(got).double()
    torch.testing.assert_close(ours, wanted, rtol=0, atol=tolerance * largest, equal_nan=True)


def check(tools, layer, inputs, *flags, tolerance=None):
    """Also holds conv-run's own reference to the result."""
    arrays = [each.numpy() for each in inputs]
    [y] = tools.run(layer.mlir(), arrays, "--check", *flags)
    assert_close(y, layer.expect(*inputs), tolerance or TOLERANCES[layer.dtype])


def kernels(tools, mlir):
    [function] = tools.explain(mlir, "--target=h100")["functions"]
    return [launch["kernel"].removeprefix("main_") for launch in function["launches"]]


@pytest.mark.parametrize("seed", range(FIRST, LAST))
@pytest.mark.parametrize("op", OPS)
def test_random_layers_match_pytorch(tools, op, seed):
    layer = random_layer(op, seed)
    # Below zero, so that a zero from beyond an edge would show in a maximum or a mean.
    inputs = random_inputs(layer, mean=-0.5 if layer.attributes.get("kind") == "sum" else -4)
    check(tools, layer, inputs, f"--target={['sm_75', 'a100', 'h100'][seed % 3]}")


@pytest.mark.parametrize("seed", range(FIRST, FIRST + (LAST - FIRST) // 4))
@pytest.mark.parametrize("op", OPS)
def test_elementwise_work_on_both_sides_takes_no_launch(tools, op, seed):
    layer = replace(random_layer(op, 1000 + seed), dynamic=set())
    if math.prod(layer.attributes.get("kernel", [1])) > 4:
        layer.attributes["strides"] = layer.attributes["kernel"]
    function, kind = _mlir.Function(), layer.input_type()
    x, other = function.argument(kind), function.argument(kind)
    y = layer.write(function, function.op(f"arith.subf {x.name}, {other.name} :", kind))
    gate = function.argument(y.type)
    mlir = function.finish([function.op(f"arith.mulf {y.name}, {gate.name} :", y.type)])

    a, *affine = random_inputs(layer)
    b, scale = torch.rand_like(a) + 3, torch.rand(layer.result_extents()).to(a.dtype) / 8
    [got] = tools.run(mlir, [each.numpy() for each in (a, b, *affine, scale)], "--check")
    assert_close(got, layer.expect(a.double() - b, *affine) * scale, TOLERANCES[layer.dtype])
    assert all(name.startswith(op) for name in kernels(tools, mlir))


def transposed(function, x, order):
    extents = x.type.removeprefix("tensor<").split("x")[:-1]
    kind = _mlir.tensor_type([extents[axis] for axis in order], x.type.split("x")[-1][:-1])
    empty = function.op("tensor.empty() :", kind)
    text = f"linalg.transpose ins({x.name} : {x.type}) outs({empty.name} : {kind})"
    return _mlir.Value(function.write(f"{text} permutation = {order}"), kind)


# These are large enough for segments, if their layouts call for that.
LARGE = [
    Layer("norm", (2, 24, 80, 72), {"kind": "group", "groups": 4}, ("scale", "bias")),
    Layer("norm", (40, 90, 80), {"kind": "rms", "axes": [0, 2]}, ("scale",)),
    Layer("softmax", (33, 100, 84), {"axis": 1}),
    Layer("reduce", (6, 3, 150, 101), {"kind": "mean", "axes": [0, 2, 3]}),
    Layer("pool", (1, 4, 401, 300), {"kind": "average"}, bins=(2, 1)),
    Layer("pool", (1, 8, 200, 200), {"kind": "max", "kernel": [200, 101], "strides": [1, 101]}),
]


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_the_input_and_the_result_may_lie_in_any_way(tools, seed):
    """Against conv-run's reference, which the tests above hold to PyTorch."""
    random = Random(seed)
    layer = random.choice([*LARGE, *(random_layer(op, 2000 + seed) for op in OPS)])
    layer = replace(layer, dynamic=set(), dtype=random.choice(["f32", "f16", "bf16"]))
    rank = len(layer.shape)
    strides, step = [0] * rank, random.choice([1, 1, 1, 3])
    for axis in random.sample(range(rank), rank):
        strides[axis] = step * (random.random() < 0.9)
        step *= layer.shape[axis] + random.choice([0, 0, 0, 1])
    function = _mlir.Function()
    attributes = {"convopt.strides": strides, "convopt.align": random.choice([4, 16, 16])}
    y = layer.write(function, function.argument(layer.input_type(), attributes))
    if rank := len(layer.result_extents()):
        y = transposed(function, y, random.sample(range(rank), rank))
    tools.check(function.finish([y]), "--verify-each")


# One block that holds the row, one that loops over it, and segments; along memory and across it.
FORMS = {
    "held": ((5, 300), 1, 1),
    "held across": ((100, 24), 0, 1),
    "looped": ((2, 20000), 1, 1),
    "segments": ((2, 40000), 1, 2),
    "segments across": ((9000, 8), 0, 2),
}


def along(op, kind, form):
    shape, axis, _ = FORMS[form]
    if op == "softmax":
        return Layer(op, shape, {"axis": axis, "log": kind == "log"})
    return Layer(op, shape, {"kind": kind, "axes": [axis]})


@pytest.mark.parametrize("form", FORMS)
def test_only_long_rows_are_cut_into_segments(tools, form):
    assert len(kernels(tools, along("reduce", "max", form).mlir())) == FORMS[form][2]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("op", "kind"),
    [("reduce", "max"), ("reduce", "min"), ("softmax", ""), ("softmax", "log"), ("norm", "layer")],
)
def test_nans_and_infinities_spread_as_in_pytorch(tools, op, kind, form):
    layer = along(op, kind, form)
    [x] = random_inputs(layer)
    rows = x.movedim(FORMS[form][1], -1)
    rows[0, 7] = math.nan
    # Whole segments have no finite term.
    rows[1, :-3] = -math.inf
    if len(rows) > 3:
        rows[2], rows[3, 5] = -math.inf, math.inf
    check(tools, layer, [x])


@pytest.mark.parametrize("target", ["sm_75", "h100"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_nan_reaches_just_the_windows_that_hold_it(tools, layout, target):
    attributes = {"kind": "max", "kernel": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    layer = Layer("pool", (1, 8, 8, 8), attributes | {"layout": layout}, dtype="f16")
    [x] = random_inputs(layer)
    x[0, 3, 3, 3] = math.nan
    assert layer.expect(x).isnan().sum() == 4
    check(tools, layer, [x], f"--target={target}")


@pytest.mark.parametrize("form", FORMS)
def test_the_variance_survives_a_large_mean(tools, form):
    """The mean of the squares less the square of the mean would be off by tens."""
    layer = along("norm", "layer", form)
    check(tools, layer, random_inputs(layer, mean=1e4), tolerance=2e-3)


def test_a_softmax_of_large_products_does_not_overflow(tools):
    mlir = """
!t = tensor<4x64xf32>
func.func @main(%x: !t, %s: !t) -> !t {
  %scores = arith.mulf %x, %s : !t
  %y = convopt.softmax %scores : (!t) -> !t
  return %y : !t
}"""
    x, s = np.full((4, 64), -3.3e38, np.float32), np.full((4, 64), 0.123, np.float32)
    np.testing.assert_array_equal(tools.run(mlir, [x, s])[0], np.full((4, 64), 1 / 64))


@pytest.mark.parametrize("dynamic", [set(), {0, 1, 2}])
@pytest.mark.parametrize(
    ("kind", "empty"), [("sum", 0), ("mean", math.nan), ("max", -math.inf), ("min", math.inf)]
)
def test_a_reduction_over_no_terms(tools, kind, empty, dynamic):
    layer = Layer("reduce", (2, 3, 0), {"kind": kind, "axes": [0, 2]}, dynamic=dynamic)
    [y] = tools.run(layer.mlir(), [np.zeros(layer.shape, np.float32)], "--check")
    np.testing.assert_array_equal(y, np.full(3, empty))


@pytest.mark.parametrize("dynamic", [set(), {0, 2, 3}])
@pytest.mark.parametrize("shape", [(0, 4, 5, 5), (2, 4, 5, 0)])
def test_an_empty_tensor_is_normalised_to_an_empty_one(tools, shape, dynamic):
    layer = Layer("norm", shape, {"kind": "group", "groups": 2}, dynamic=dynamic)
    [y] = tools.run(layer.mlir(), [np.zeros(shape, np.float32)], "--check")
    assert y.shape == shape


@pytest.mark.parametrize("counts", [False, True])
def test_an_average_may_have_uneven_pads_and_dilation(tools, counts):
    """PyTorch has neither. Under ceil_mode, the last window ends past the padding."""
    attributes = {"kind": "average", "kernel": [3], "strides": [3], "dilations": [2]}
    attributes |= {"pads": [2, 1], "ceil_mode": True, "count_pads": counts}
    function = _mlir.Function()
    op = _mlir.named_op("pool", [function.argument("tensor<1x1x6xf32>")], attributes)
    mlir = function.finish([function.op(op, "tensor<1x1x3xf32>")])
    [y] = tools.run(mlir, [2 ** np.arange(6, dtype=np.float32).reshape(1, 1, 6)], "--check")
    expected = [5 / 3, 42 / 3, 16 / 2] if counts else [5 / 2, 42 / 3, 16 / 1]
    np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6)


NETWORK = """
!in = tensor<2x16x40x40xf16>
!half = tensor<2x16x20x20xf16>
!w = tensor<16x16x3x3xf16>
!c = tensor<16xf16>
func.func @main(%x: !in, %w: !w {convopt.weight}, %s: !c) -> tensor<2x16xf32> {
  %0 = convopt.conv %x, %w {pads = [1, 1, 1, 1]} : (!in, !w) -> !in
  %1 = convopt.pool %0 {kind = "max", kernel = [2, 2], strides = [2, 2]} : (!in) -> !half
  %2 = convopt.norm %1 scale(%s : !c) {kind = "group", groups = 2} : (!half) -> !half
  %3 = math.tanh %2 : !half
  %4 = convopt.conv %3, %w {pads = [1, 1, 1, 1]} : (!half, !w) -> !half
  %5 = convopt.reduce %4 {kind = "mean", axes = [2, 3]} : (!half) -> tensor<2x16xf16>
  %6 = convopt.softmax %5 : (tensor<2x16xf16>) -> tensor<2x16xf32>
  return %6 : tensor<2x16xf32>
}"""


def test_a_channels_first_network_has_no_copies_between_its_layers(tools):
    tools.check(NETWORK)
    names = [name.split("_")[0] for name in kernels(tools, NETWORK)]
    assert names[names.index("conv") :] == ["conv", "pool", "norm", "conv", "reduce", "softmax"]


@pytest.mark.parametrize(
    "layer",
    [
        Layer("norm", (64, 768), {"kind": "layer"}),
        Layer("norm", (2, 96, 16, 16), {"kind": "layer", "axes": [1]}),
        Layer("softmax", (8, 4096), {}),
        Layer("pool", (2, 7, 7, 256), {"kind": "average", "layout": "nhwc"}, bins=(1, 1)),
        Layer("pool", (1, 16, 16, 64), {"kind": "max", "layout": "nhwc"}, bins=(8, 8)),
    ],
    ids=lambda layer: f"{layer.op}{layer.shape}",
)
def test_each_element_is_loaded_once_and_in_whole_sectors(tools, layer):
    [launch] = tools.stats(replace(layer, dtype="f16").mlir(), "--device=emulator")
    assert launch["global"]["load_bytes"] == 2 * math.prod(layer.shape)
    assert launch["global"]["load_sectors"] * 32 == launch["global"]["load_bytes"]
