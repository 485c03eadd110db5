"""Concatenation, padding, resizing, gathers and integers, against NumPy and PyTorch.

CONVOPT_SEEDS=first:last runs other seeds than the usual ones.
"""

import os
from random import Random

import numpy as np
import pytest
import torch
from torch.nn import functional

from convopt import _mlir

SEEDS = range(*map(int, os.environ.get("CONVOPT_SEEDS", "0:16").split(":")))
DTYPES = {"f32": "f4", "f16": "f2", "i32": "i4", "i64": "i8", "i1": "?"}


class Case:
    """A function that is written an op at a time, with the inputs that it is to get."""

    def __init__(self, seed, *types):
        self.random, self.generator = Random(seed), np.random.default_rng(seed)
        self.function, self.inputs = _mlir.Function(), []
        self.element = self.random.choice(types)
        self.target = f"--target={['sm_75', 'a100', 'h100'][seed % 3]}"
        self.dynamic = set()

    def shape(self, rank):
        """Also chooses the axes that are `?`."""
        if self.random.random() < 0.5:
            self.dynamic = {axis for axis in range(rank) if self.random.random() < 0.6}
        return [self.random.choice([1, 2, 3, 5, 8, 16, 40 // rank * 2]) for _ in range(rank)]

    def type(self, shape, element=None, static=()):
        extents = [None if a in self.dynamic - set(static) else n for a, n in enumerate(shape)]
        return _mlir.tensor_type(extents, element or self.element)

    def data(self, shape):
        if self.element == "i1":
            return self.generator.random(shape) < 0.5
        scale = {"i32": 2**28, "i64": 2**50}.get(self.element, 1)
        return (scale * self.generator.standard_normal(shape)).astype(DTYPES[self.element])

    def argument(self, array, element=None, static=()):
        self.inputs.append(array)
        return self.function.argument(self.type(array.shape, element, static))

    def run(self, tools, *results):
        text = self.function.finish(results)
        return tools.run(text, self.inputs, "--check", self.target, results=len(results))


def launches(tools, mlir, *flags):
    [function] = tools.explain(mlir, *flags)["functions"]
    return [launch["kernel"].split("_")[1] for launch in function["launches"]]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pads(tools, seed):
    case = Case(seed, *DTYPES)
    random, x = case.random, case.data(case.shape(case.random.randint(1, 4)))
    mode = random.choice(["constant", "reflect", "replicate", "circular"])
    value = {"i1": "true"}.get(
        case.element, f"{-3 if 'i' in case.element else -3.0} : {case.element}"
    )
    wanted, pads = x, [0] * (2 * x.ndim)
    for axis, extent in enumerate(x.shape):
        crops = [random.choice([0, 0, 0, 1]) * (extent > 2) for _ in range(2)]
        most = extent - sum(crops) - (mode == "reflect") if mode in {"reflect", "circular"} else 9
        added = [0 if crop else random.choice([0, random.randint(0, most)]) for crop in crops]
        pads[axis :: x.ndim] = np.subtract(added, crops).tolist()
        widths = [added if other == axis else (0, 0) for other in range(x.ndim)]
        wanted = wanted.take(range(crops[0], extent - crops[1]), axis)
        if mode == "constant":
            wanted = np.pad(wanted, widths, constant_values=-3)
        else:
            wanted = np.pad(
                wanted, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
            )
    attributes = {"pads": pads, "mode": mode, "value": _mlir.Verbatim(value)}
    text = _mlir.named_op("pad", [case.argument(x)], attributes)
    [y] = case.run(tools, case.function.op(text, case.type(wanted.shape)))
    np.testing.assert_array_equal(y, wanted, strict=True)


RESIZES = {
    "nearest": {"coordinates": "asymmetric", "rounding": "floor"},
    "nearest-exact": {},
    "linear": {"mode": "linear"},
    "corners": {"mode": "linear", "coordinates": "align_corners"},
}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_resizes(tools, seed):
    case = Case(seed, "f32", "f16")
    random, count = case.random, case.random.randint(1, 3)
    x, kind = case.data(case.shape(2 + count)), random.choice(list(RESIZES))
    is_last = random.random() < 0.5
    axes = [axis - is_last for axis in range(2, 2 + count)]
    sizes = [random.choice([1, 2 * x.shape[axis], random.randint(1, 20)]) for axis in axes]
    image = torch.from_numpy(x).double().movedim(-1 if is_last else 1, 1)
    if kind.startswith("nearest"):
        # PyTorch's own positions are floats, which may round the other way at a tie.
        for axis, size in enumerate(sizes, 2):
            halves = 2 * torch.arange(size) + (kind == "nearest-exact")
            image = image.index_select(axis, halves * image.shape[axis] // (2 * size))
    else:
        mode = ["linear", "bilinear", "trilinear"][count - 1]
        image = functional.interpolate(image, sizes, mode=mode, align_corners=kind == "corners")
    wanted = image.movedim(1, -1 if is_last else 1).numpy()

    source, like = case.argument(x), case.argument(np.zeros(wanted.shape, x.dtype))
    extents = [
        case.function.write(
            f"tensor.dim {like.name}, {case.function.write(f'arith.constant {axis} : index')}"
            f" : {like.type}"
        )
        for axis in axes
        if axis in case.dynamic
    ]
    text = _mlir.named_op("resize", [source], {"axes": axes, **RESIZES[kind]})
    if extents:
        text = text.replace(source.name, f"{source.name} to({', '.join(extents)})", 1)
    [y] = case.run(tools, case.function.op(text, like.type))
    np.testing.assert_allclose(y, wanted, rtol=0, atol=3e-3 if case.element == "f16" else 2e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_gathers_give_zero_out_of_range(tools, seed):
    """The emulator stops at any access outside a tensor."""
    case = Case(seed, *DTYPES)
    random, x = case.random, case.data(case.shape(case.random.randint(1, 4)))
    axes = random.sample(range(x.ndim), random.randint(1, min(x.ndim, 2)))
    shape = [random.choice([1, 7, 33]) if a in axes else n for a, n in enumerate(x.shape)]
    places, is_valid = list(np.indices(shape, sparse=True)), np.ones(shape, bool)
    source, operands = case.argument(x), []
    for axis in axes:
        element = random.choice(["i32", "i64"])
        ones = [a for a in range(x.ndim) if a != axis and random.random() < 0.7]
        limits, extent = np.iinfo(DTYPES[element]), x.shape[axis]
        choices = [*range(-extent, extent)] * 3 + [extent, -extent - 1, limits.min, limits.max]
        choices += [2**32, 1 - 2**32] * (element == "i64")
        own = [1 if a in ones else n for a, n in enumerate(shape)]
        indices = case.generator.choice(choices, own).astype(DTYPES[element])
        operands.append(case.argument(indices, element, static=ones))
        is_valid &= (indices >= -extent) & (indices < extent)
        places[axis] = indices % extent
    wanted = np.where(is_valid, x[tuple(places)], 0).astype(x.dtype)
    text = f"convopt.gather {source.name}[{_mlir.names(operands)}] {{axes = {axes}}}"
    text += f" : ({_mlir.types([source, *operands])}) ->"
    [y] = case.run(tools, case.function.op(text, case.type(shape)))
    np.testing.assert_array_equal(y, wanted, strict=True)


def random_network(case):
    """Convolutions, pools, slices and concatenations that read each other. Gives some tensors."""
    random, function, size = case.random, case.function, case.random.choice([5, 8])
    case.dynamic = random.choice([set(), set(), {0}, {0, 2, 3}])
    x = case.data([2, random.choice([3, 8, 16]), size, size])
    tensors = [(case.argument(x), torch.from_numpy(x).double())]

    def add(text, expected):
        tensors.append((function.op(text, case.type(expected.shape)), expected))

    for step in range(8):
        value, image = random.choice(tensors[-3:])
        kind, channels = (
            random.choice(["conv", "conv", "pool", "split", "join", "join"]),
            image.shape[1],
        )
        if kind == "conv" and step < 7:
            taps = random.choice([1, 3])
            w = case.data([random.choice([1, 5, 8, 16, 32]), channels, taps, taps])
            w /= w[0].size ** 0.5
            operands = [value, case.argument(w, static=range(4))]
            expected = functional.conv2d(image, torch.from_numpy(w).double(), padding=taps // 2)
            add(_mlir.named_op("conv", operands, {"pads": [taps // 2] * 4}), expected)
        elif kind == "pool" and step < 7:
            attributes = {"kind": "max", "kernel": [3, 3], "pads": [1] * 4}
            add(_mlir.named_op("pool", [value], attributes), functional.max_pool2d(image, 3, 1, 1))
        elif kind == "split" and channels > 1 and not case.dynamic and step < 7:
            for start, count in ((0, channels // 2), (channels // 2, channels - channels // 2)):
                text = f"tensor.extract_slice {value.name}[0, {start}, 0, 0]"
                text += f" [2, {count}, {size}, {size}] [1, 1, 1, 1] : {value.type} to"
                add(text, image[:, start : start + count])
        else:
            parts = random.choice([tensors[-3:], random.choices(tensors, k=random.randint(1, 3))])
            values, images = zip(*parts, strict=True)
            add(_mlir.named_op("concat", values, {"axis": 1}), torch.cat(images, 1))
    value, image = tensors[-1]
    w = case.data([8, image.shape[1], 1, 1]) / image.shape[1] ** 0.5
    expected = functional.conv2d(image, torch.from_numpy(w).double())
    add(_mlir.named_op("conv", [value, case.argument(w, static=range(4))], {}), expected)
    return [tensors[-1], *random.sample(tensors[:-1], random.randint(0, 2))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_of_concatenations(tools, seed):
    case = Case(seed, "f32", "f16")
    values, wanted = zip(*random_network(case), strict=True)
    for ours, theirs in zip(case.run(tools, *values), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-2 if case.element == "f16" else 2e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_concatenations_of_products(tools, seed):
    case = Case(seed, "f32", "f16")
    random, axis = case.random, case.random.randrange(3)
    case.dynamic = random.choice([set(), {0}, {1}, {0, 1}])
    parts, wanted = [], []
    for _ in range(random.randint(2, 3)):
        shape = [2, 64, 64]
        shape[axis] = random.choice([1, 3] + [8, 64, 72] * (axis > 0))
        a, b = case.data([*shape[:2], 32]), case.data([32, shape[2]])
        operands = [case.argument(a), case.argument(b, static=range(2))]
        parts.append(case.function.op(_mlir.named_op("matmul", operands, {}), case.type(shape)))
        wanted.append(a.astype("f8") @ b)
    whole = np.concatenate(wanted, axis)
    y = case.function.op(_mlir.named_op("concat", parts, {"axis": axis}), case.type(whole.shape))
    np.testing.assert_allclose(case.run(tools, y)[0], whole, atol=2e-2)
    assert "copy" not in launches(tools, case.function.finish([y]), case.target)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_convolution_takes_over_zeros_and_upsampling(tools, seed):
    case = Case(seed, "f32", "f16")
    random, function = case.random, case.function
    case.dynamic = random.choice([set(), {0, 2, 3}])
    taps, factors = [random.randint(1, 4) for _ in "hw"], [random.randint(1, 3) for _ in "hw"]
    pads = [random.randint(0, 2) for _ in range(4)]
    x, w = case.data([2, 8, 5, 4]), case.data([16, 8, *taps]) / 4
    image = x.repeat(factors[0], 2).repeat(factors[1], 3)
    padded = np.pad(image, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    wanted = functional.conv2d(*(torch.from_numpy(each).double() for each in (padded, w)))

    source, extents = case.argument(x), []
    for axis, factor in enumerate(factors * bool(case.dynamic), 2):
        index, times = (function.write(f"arith.constant {n} : index") for n in (axis, factor))
        extent = function.write(f"tensor.dim {source.name}, {index} : {source.type}")
        extents.append(function.write(f"arith.muli {extent}, {times} : index"))
    attributes = {"axes": [2, 3], "scales": [[factor, 1] for factor in factors]}
    text = _mlir.named_op("resize", [source], attributes)
    if extents:
        text = text.replace(source.name, f"{source.name} to({', '.join(extents)})", 1)
    y = function.op(text, case.type(image.shape))
    text = _mlir.named_op("pad", [y], {"pads": [0, 0, *pads[:2], 0, 0, *pads[2:]]})
    y = function.op(text, case.type(padded.shape))
    case.inputs.append(w)
    weight = function.argument(case.type(w.shape, static=range(4)), {"convopt.weight": True})
    y = function.op(_mlir.named_op("conv", [y, weight], {}), case.type(wanted.shape))
    [got] = case.run(tools, y)
    np.testing.assert_allclose(got, wanted, atol=2e-2 if case.element == "f16" else 2e-5)
    assert not {"copy", "elementwise"} & {*launches(tools, function.finish([y]), case.target)}


EMBEDDING = """
func.func @main(%table: tensor<1000x256xf16>, %ids: tensor<?x1xi64>) -> tensor<?x256xf16> {
  %y = convopt.gather %table[%ids] {axes = [0]}
      : (tensor<1000x256xf16>, tensor<?x1xi64>) -> tensor<?x256xf16>
  return %y : tensor<?x256xf16>
}"""
UPSAMPLING = """
func.func @main(%x: tensor<1x16x16x64xf16>) -> tensor<1x32x32x64xf16> {
  %y = convopt.resize %x {axes = [1, 2], mode = "linear"}
      : (tensor<1x16x16x64xf16>) -> tensor<1x32x32x64xf16>
  return %y : tensor<1x32x32x64xf16>
}"""


@pytest.mark.parametrize("mlir", [EMBEDDING, UPSAMPLING], ids=["embedding", "upsampling"])
def test_rows_are_gathered_as_whole_vectors(tools, mlir):
    ptx = tools.ptx(mlir, "--target=a100")
    assert "ld.global.nc.v4.b32" in ptx
    assert "ld.global.nc.b16" not in ptx


def test_a_layer_that_writes_a_part_is_tuned_as_it_lies(tools):
    """The tuner runs the product with the gaps and the alignment of its place."""
    mlir = """
    func.func @main(%a: tensor<?x64xf16>, %b: tensor<64x64xf16>, %c: tensor<?x3xf16>)
        -> tensor<?x67xf16> {
      %p = convopt.matmul %a, %b : (tensor<?x64xf16>, tensor<64x64xf16>) -> tensor<?x64xf16>
      %y = convopt.concat %c, %p {axis = 1}
          : (tensor<?x3xf16>, tensor<?x64xf16>) -> tensor<?x67xf16>
      return %y : tensor<?x67xf16>
    }"""
    flags = "--target=h100", "--dim=arg0_0=1:256"
    tools.succeed("conv-tune", tools.write(mlir), "--trials=6", *flags)
    assert "predicted" in {kernel["origin"] for kernel in tools.explain(mlir, *flags)["kernels"]}
    tools.check(mlir, *flags, "--size=arg0_0=200")


def test_a_reflection_checks_its_run_time_extent(tools):
    mlir = """
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = convopt.pad %x {pads = [3, 0], mode = "reflect"} : (tensor<?xf32>) -> tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    error = tools.refuse("conv-run", tools.write(mlir), *tools.save(np.zeros(3, "f4")))
    assert "reflect pads of 3 and 0 need an axis of at least 4 elements" in error


@pytest.mark.parametrize("rows", ["70", "?"])
def test_a_mask_by_position_is_an_epilogue(tools, rows):
    mlir = f"""
    func.func @main(%a: tensor<{rows}x8xf32>, %b: tensor<8x40xf32>) -> tensor<{rows}x40xf32> {{
      %c = convopt.matmul %a, %b : (tensor<{rows}x8xf32>, tensor<8x40xf32>) -> tensor<{rows}x40xf32>
      %y = linalg.map ins(%c : tensor<{rows}x40xf32>) outs(%c : tensor<{rows}x40xf32>)
          (%score: f32, %unused: f32) {{
        %row = linalg.index 0 : index
        %column = linalg.index 1 : index
        %low = arith.constant 0xFF800000 : f32
        %seen = arith.cmpi sge, %row, %column : index
        %kept = arith.select %seen, %score, %low : f32
        linalg.yield %kept : f32
      }}
      return %y : tensor<{rows}x40xf32>
    }}"""
    a, b = (np.random.default_rng(0).standard_normal(s, "f4") for s in ((70, 8), (8, 40)))
    [y] = tools.run(mlir, [a, b], "--check")
    np.testing.assert_allclose(y, np.where(np.tri(70, 40), a @ b, -np.inf), atol=1e-5)
    assert launches(tools, mlir) == ["matmul"]


def test_linalg_gathers_by_indices_and_sizes(tools):
    mlir = """
    func.func @main(%x: tensor<?x?xf16>, %like: tensor<?x?xf16>) -> tensor<?x?xf16> {
      %zero = arith.constant 0 : index
      %rows = tensor.dim %x, %zero : tensor<?x?xf16>
      %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
                           iterator_types = ["parallel", "parallel"]}
          outs(%like : tensor<?x?xf16>) {
      ^bb0(%unused: f16):
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %row = affine.apply affine_map<(i)[n] -> ((n - 2 * i) mod 3 + i floordiv 4)>(%i)[%rows]
        %element = tensor.extract %x[%row, %j] : tensor<?x?xf16>
        linalg.yield %element : f16
      } -> tensor<?x?xf16>
      return %y : tensor<?x?xf16>
    }"""
    x, i = np.arange(7 * 12, dtype="f2").reshape(7, 12), np.arange(15)
    [y] = tools.run(mlir, [x, np.zeros((15, 9), "f2")], "--check")
    np.testing.assert_array_equal(y, x[(7 - 2 * i) % 3 + i // 4, :9])


def test_integers_of_64_bits_keep_every_bit(tools):
    mlir = """
    func.func @main(%a: tensor<40x?xi64>, %b: tensor<?x40xi64>) -> tensor<?x40xi64> {
      %t = linalg.transpose ins(%a : tensor<40x?xi64>) outs(%b : tensor<?x40xi64>)
          permutation = [1, 0]
      %y = arith.xori %t, %b : tensor<?x40xi64>
      return %y : tensor<?x40xi64>
    }"""
    a, b = (np.random.default_rng(0).integers(-(2**63), 2**63, s) for s in ((40, 70), (70, 40)))
    np.testing.assert_array_equal(tools.run(mlir, [a, b], "--check")[0], a.T ^ b, strict=True)
