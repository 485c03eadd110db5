"""Reductions, pools, softmax and norms from linalg and TOSA, against upstream's lowering."""

import numpy as np
import pytest
import torch
from torch import nn

from test_torch_mlir import LINALG, TOSA, export
from upstream import assert_agrees, kernels_of, tensor

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def generic(shapes, maps, loops, body):
    """The last of the shapes is the initial value's, and capital `loops` reduce."""
    types = [tensor(shape.split()) for shape in shapes]
    names = [f"%a{i}" for i in range(len(types))]
    kinds = ", ".join('"reduction"' if loop.isupper() else '"parallel"' for loop in loops)
    indexing = ", ".join(f"affine_map<({', '.join(loops.lower())}) -> ({m})>" for m in maps)
    elements = ", ".join(f"%{name}: f32" for name in [*"xy"[: len(types) - 1], "total"])
    arguments = ", ".join(map(": ".join, zip(names, types, strict=True)))
    return f"""
func.func @main({arguments}) -> {types[-1]} {{
  %r = linalg.generic {{indexing_maps = [{indexing}], iterator_types = [{kinds}]}}
      ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {types[-1]}) {{
  ^bb0({elements}):
    {body}
    linalg.yield %new : f32
  }} -> {types[-1]}
  return %r : {types[-1]}
}}"""


def combined(op, term="%x"):
    return f"%new = arith.{op} %total, {term} : f32"


DISTANCE = "%gap = arith.subf %x, %y : f32\n%size = math.absf %gap : f32\n"
GENERICS = {
    "rows": (["5 ?", "5"], ["i, j", "i"], "iJ", combined("addf")),
    "transposed": (["3 4 5", "5 1 3"], ["i, j, k", "k, 0, i"], "Jik", combined("maximumf")),
    "everything": (["? 7", ""], ["i, j", ""], "IJ", combined("minnumf")),
    "distance": (["6 9", "9", "6"], ["i, j", "j", "i"], "iJ", DISTANCE + combined("addf", "%size")),
    "windows": (
        ["2 12 3", "3", "2 4 3"],
        ["n, 2 * p + 2 * r, c", "r", "n, p, c"],
        "npcR",
        combined("minimumf"),
    ),
}


@pytest.mark.parametrize("name", GENERICS)
def test_a_generic_reduction_is_one_kernel(tools, name):
    mlir = generic(*GENERICS[name])
    assert_agrees(tools, mlir, unknown=6)
    assert len(kernels_of(tools, mlir)) == 1


def test_maxnumf_passes_over_nans(tools):
    mlir = generic(["2 3", "2"], ["i, j", "i"], "iJ", combined("maxnumf"))
    x = np.array([[1, np.nan, -2], [np.nan] * 3], np.float32)
    [y] = tools.run(mlir, [x, np.full(2, -7, np.float32)])
    assert y.tolist() == [1, -7]


@pytest.mark.parametrize(
    ("op", "image", "result"),
    [
        ("nhwc_sum", "2 9 9 4", "2 3 4 4"),
        ("nhwc_min", "? 10 9 4", "? 3 4 4"),
        ("nchw_max", "2 4 ? 9", "2 4 3 4"),
        ("ndhwc_max", "1 9 9 9 2", "1 4 4 4 2"),
        ("ncw_sum", "2 3 9", "2 3 4"),
    ],
)
def test_named_pools(tools, op, image, result):
    x, y = tensor(image.split()), tensor(result.split())
    count = len(image.split()) - 2
    window = tensor([3] * count)
    mlir = f"""
func.func @main(%x: {x}, %start: {y}) -> {y} {{
  %window = tensor.empty() : {window}
  %y = linalg.pooling_{op} {{strides = dense<2> : tensor<{count}xi64>}}
      ins(%x, %window : {x}, {window}) outs(%start : {y}) -> {y}
  return %y : {y}
}}"""
    assert_agrees(tools, mlir, unknown=9)


def test_linalg_softmax(tools):
    mlir = """
!t = tensor<3x?x4xf32>
func.func @main(%x: !t) -> !t {
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}"""
    x = torch.randn(3, 5, 4)
    np.testing.assert_allclose(tools.run(mlir, [x.numpy()])[0], x.softmax(1), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["4 5", "4"], ["i, j", "i"], "iJ", combined("mulf")), "no sum, maximum or minimum"),
        (
            (["4 9", "5 9", "4 5"], ["i, k", "j, k", "i, j"], "ijK", GENERICS["distance"][3]),
            "something other than products",
        ),
        ((["9", "3", "7"], ["p + r", "r", "p"], "pR", combined("addf")), "a pool needs a batch"),
    ],
)
def test_what_is_not_raised_says_why(tools, arguments, cause):
    assert cause in tools.refuse("conv-compile", tools.write(generic(*arguments)))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def centred_over_another_axis(x):
    gap = x - x.mean(2, keepdim=True)
    return gap * torch.rsqrt((gap * gap).mean(3, keepdim=True) + 0.1)


def transposed_maximum(x):
    weights = (x - x.amax(3, keepdim=True).transpose(2, 3)).exp()
    return weights / weights.sum(3, keepdim=True)


# Each layer, and the kernels that it must come to.
LAYERS = {
    "layer norm": (nn.LayerNorm(6), ["norm"]),
    "layer norm over two axes": (nn.LayerNorm([6, 6]), ["norm"]),
    "RMS norm": (nn.RMSNorm(6, eps=0.5), ["norm"]),
    "RMS norm with no epsilon": (nn.RMSNorm(6, eps=0), ["norm"]),
    "softmax": (nn.Softmax(1), ["softmax"]),
    "log-softmax": (nn.LogSoftmax(-1), ["softmax"]),
    "max pool": (nn.MaxPool2d(3, 2, 1), ["pool"]),
    "average pool": (nn.AvgPool2d(2), ["pool"]),
    "mean": (Apply(lambda x: x.mean((2, 3))), ["reduce"]),
    # These only look like a layer norm and a softmax.
    "other axes": (Apply(centred_over_another_axis), ["reduce", "norm"]),
    "other rows": (Apply(transposed_maximum), ["reduce", "elementwise", "reduce", "elementwise"]),
}


@pytest.mark.parametrize("dialect", [LINALG, TOSA])
@pytest.mark.parametrize("name", LAYERS)
def test_what_torch_mlir_writes(tools, name, dialect):
    layer, expected = LAYERS[name]
    for parameter in layer.parameters():
        nn.init.uniform_(parameter)
    x = torch.randn(2, 4, 6, 6)
    mlir = export([layer], x.shape, dialect)
    [y] = tools.run(mlir, [x.numpy()], "--check")
    np.testing.assert_allclose(y, layer(x).detach(), atol=1e-5)
    assert [kernel.split("_")[1] for kernel in kernels_of(tools, mlir)] == expected


def test_torch_mlirs_group_norm_is_right(tools):
    """It reshapes each channel's factor by a gather, with constant indices."""
    layer, x = nn.GroupNorm(2, 6), torch.randn(3, 6, 4, 5)
    for parameter in layer.parameters():
        nn.init.uniform_(parameter)
    [y] = tools.run(export([layer], x.shape, LINALG), [x.numpy()], "--check")
    np.testing.assert_allclose(y, layer(x).detach(), atol=1e-5)


def test_a_constant_gather_in_another_order_is_no_reshape(tools):
    mlir = """
#same = affine_map<(i) -> (i)>
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %places = arith.constant dense<[0, 2, 1]> : tensor<3xi64>
  %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%places : tensor<3xi64>) outs(%x : tensor<3xf32>) {
  ^bb0(%place: i64, %old: f32):
    %index = arith.index_cast %place : i64 to index
    %element = tensor.extract %x[%index] : tensor<3xf32>
    linalg.yield %element : f32
  } -> tensor<3xf32>
  return %y : tensor<3xf32>
}"""
    assert tools.run(mlir, [np.float32([5, 6, 7])])[0].tolist() == [5, 7, 6]
