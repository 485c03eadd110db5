"""Slices, reshapes, transposes and the im2win op, run on the emulator."""

import numpy as np
import pytest

from programs import Conv, integers, program, tensor


def launches(tools, mlir):
    return [launch["kernel"] for launch in tools.explain(mlir)["functions"][0]["launches"]]


def test_view_ops_fold_into_the_kernel(tools):
    mlir = """
func.func @main(%x: tensor<2x10x96xf16>, %w: tensor<16x24xf16>) -> tensor<2x3x10x24xf16> {
  %part = tensor.extract_slice %x[0, 0, 48] [2, 10, 48] [1, 1, 1]
      : tensor<2x10x96xf16> to tensor<2x10x48xf16>
  %heads = tensor.expand_shape %part [[0], [1], [2, 3]] output_shape [2, 10, 3, 16]
      : tensor<2x10x48xf16> into tensor<2x10x3x16xf16>
  %empty = tensor.empty() : tensor<2x3x10x16xf16>
  %a = linalg.transpose ins(%heads : tensor<2x10x3x16xf16>) outs(%empty : tensor<2x3x10x16xf16>)
      permutation = [0, 2, 1, 3]
  %y = convopt.matmul %a, %w : (tensor<2x3x10x16xf16>, tensor<16x24xf16>) -> tensor<2x3x10x24xf16>
  return %y : tensor<2x3x10x24xf16>
}"""
    random = np.random.default_rng(0)
    x, w = integers(random, (2, 10, 96)), integers(random, (16, 24))
    [got] = tools.run(mlir, [x, w])
    np.testing.assert_array_equal(got, x[..., 48:].reshape(2, 10, 3, 16).swapaxes(1, 2) @ w)
    assert launches(tools, mlir) == ["main_matmul"]


def test_what_no_view_expresses_is_copied(tools):
    mlir = """
func.func @main(%x: tensor<?x7xf32>) -> (tensor<?xf32>, tensor<?x7xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x7xf32>
  %empty = tensor.empty(%n) : tensor<7x?xf32>
  %t = linalg.transpose ins(%x : tensor<?x7xf32>) outs(%empty : tensor<7x?xf32>)
      permutation = [1, 0]
  %flat = tensor.collapse_shape %t [[0, 1]] : tensor<7x?xf32> into tensor<?xf32>
  return %flat, %x : tensor<?xf32>, tensor<?x7xf32>
}"""
    x = np.arange(45 * 7, dtype=np.float32).reshape(45, 7)
    flat, same = tools.run(mlir, [x], results=2)
    np.testing.assert_array_equal(flat, x.T.ravel())
    np.testing.assert_array_equal(same, x)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_im2win_follows_its_formula(tools, layout):
    x = np.arange(2 * 3 * 7 * 5, dtype=np.float32).reshape(2, 3, 7, 5)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)])
    rows = [padded[:, :, 2 * p : 2 * p + 3].swapaxes(2, 3).reshape(2, 3, -1) for p in range(4)]
    want = np.stack(rows, axis=2)
    if layout == "nhwc":
        x, want = x.transpose(0, 2, 3, 1), want.transpose(0, 2, 3, 1)
    mlir = program(
        "im2win",
        [tensor(x.shape, "f32")],
        tensor(want.shape, "f32"),
        kernel=[3, 2],
        layout=layout,
        strides=[2, 1],
        pads=[1, 2, 1, 0],
    )
    np.testing.assert_array_equal(tools.run(mlir, [x])[0], want)


@pytest.mark.parametrize("placement", ["off", "global"])
@pytest.mark.parametrize(("batch", "height", "width"), [(1, 3, 4), (3, 12, 17)])
def test_run_time_sizes(tools, placement, batch, height, width):
    conv = Conv(
        batch,
        6,
        10,
        (height, width),
        (3, 3),
        "f16",
        "nchw",
        "oihw",
        strides=(2, 2),
        pads=(1, 0, 1, 0),
    )
    mlir = program(
        "conv",
        ["tensor<?x6x?x?xf16>", "tensor<10x6x3x3xf16>"],
        "tensor<?x10x?x?xf16>",
        **conv.window_attributes(),
    )
    inputs = conv.inputs(np.random.default_rng(0))
    [got] = tools.run(mlir, inputs, f"--config=im2win={placement}")
    np.testing.assert_array_equal(got, conv.answer(*inputs))


@pytest.mark.parametrize(
    "pins", ["im2win=off", "im2win=global,column_align=8", "column_align=4,im2win=off"]
)
def test_nan_reaches_only_its_windows(tools, pins):
    conv = Conv(1, 3, 16, (21, 21), (7, 7), strides=(2, 2), pads=(3, 3, 3, 3))
    x, w = conv.inputs(np.random.default_rng(0))
    x[0, 10, 10, 0] = np.nan
    [got] = tools.run(conv.mlir(), [x, w], f"--config={pins}")
    np.testing.assert_array_equal(got, conv.answer(x, w))
    assert np.isnan(got).sum() == 3 * 3 * 16


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_slice_runs_backwards(tools, target):
    def product(start):
        return f"""
func.func @main(%x: tensor<64x128xf16>, %w: tensor<64x64xf16>) -> tensor<64x64xf16> {{
  %a = tensor.extract_slice %x[63, 127] [64, 64] [-1, -2] : tensor<64x128xf16> to tensor<64x64xf16>
  %start = arith.constant {start} : index
  %b = tensor.extract_slice %w[%start, 0] [64, 64] [-1, 1] : tensor<64x64xf16> to tensor<64x64xf16>
  %y = convopt.matmul %a, %b : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf16>
  return %y : tensor<64x64xf16>
}}"""

    random = np.random.default_rng(0)
    x, w = integers(random, (64, 128)), integers(random, (64, 64))
    [got] = tools.run(product(63), [x, w], f"--target={target}")
    np.testing.assert_array_equal(got, x[::-1, ::-2] @ w[::-1])
    for start, complaint in (
        (62, "the last index of a slice is -1"),
        (64, "room left after a slice"),
    ):
        assert complaint in tools.refuse("conv-compile", "-", stdin=product(start))


def elementwise(shape, order):
    """A sum, which is then transposed."""
    given, wanted = tensor(shape, "f16"), tensor([shape[axis] for axis in order], "f16")
    return f"""
func.func @main(%a: {given}, %b: {given}) -> {wanted} {{
  %sum = arith.addf %a, %b : {given}
  %empty = tensor.empty() : {wanted}
  %y = linalg.transpose ins(%sum : {given}) outs(%empty : {wanted}) permutation = {list(order)}
  return %y : {wanted}
}}"""


@pytest.mark.parametrize(
    ("shape", "order", "ways"),
    [
        ((3, 45, 45), (0, 1, 2), {"load": 0.95, "store": 0.95}),
        ((2, 64, 7, 7), (0, 1, 2, 3), {"load": 0.95, "store": 0.95}),
        # A warp moves eight pixels of three channels, which are a sector and a half.
        ((2, 3, 32, 32), (0, 2, 3, 1), {"load": 0.95, "store": 0.74}),
        ((2, 32, 32, 3), (0, 3, 1, 2), {"load": 0.74, "store": 0.95}),
        ((2, 32, 32, 4), (0, 3, 1, 2), {"load": 0.95, "store": 0.95}),
        ((2, 4, 40, 32), (0, 3, 1, 2), {"load": 0.95, "store": 0.95}),
    ],
)
def test_maps_of_odd_shapes_use_whole_sectors(tools, shape, order, ways):
    mlir, random = elementwise(shape, order), np.random.default_rng(0)
    a, b = integers(random, shape), integers(random, shape)
    np.testing.assert_array_equal(tools.run(mlir, [a, b])[0], (a + b).transpose(order))
    for launch in tools.stats(mlir):
        for way, share in ways.items():
            assert (
                launch["global"][f"{way}_bytes"] > share * 32 * launch["global"][f"{way}_sectors"]
            )
