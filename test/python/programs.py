"""Programs of one op, as MLIR text and as NumPy's answer. No index code is the compiler's."""

import functools
import itertools
import json
from dataclasses import dataclass, field

import numpy as np


def tensor(shape, dtype):
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{dtype}>"


def attributes(**values):
    """True is a unit attribute. None and False are left out."""

    def entry(name, value):
        if value is True:
            return name
        if isinstance(value, float):
            return f"{name} = {value:e} : f32"
        return f"{name} = {json.dumps(value)}"

    given = [entry(k, v) for k, v in values.items() if v is not None and v is not False]
    return "{" + ", ".join(given) + "}"


def program(op, operands, result, extras=None, **values):
    """`operands` are types, and `extras` those of the named ones, such as bias."""
    extras = {name: type_ for name, type_ in (extras or {}).items() if type_}
    names = [f"%in{index}" for index in range(len(operands))]
    arguments = [*zip(names, operands, strict=True), *((f"%{k}", v) for k, v in extras.items())]
    named = "".join(f" {name}(%{name} : {type_})" for name, type_ in extras.items())
    return f"""\
func.func @main({", ".join(f"{name}: {type_}" for name, type_ in arguments)}) -> {result} {{
  %out = convopt.{op} {", ".join(names)}{named} {attributes(**values)}
      : ({", ".join(operands)}) -> {result}
  return %out : {result}
}}
"""


def rounded(values, dtype):
    """To the nearest value of `dtype`, ties to even."""
    if dtype != "bf16":
        return values.astype({"f16": np.float16, "f32": np.float32}[dtype])
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def integers(random, shape):
    """So small that every sum is exact in f32, whatever its order."""
    return random.integers(-2, 3, shape).astype(np.float32)


def reorder(array, source, target):
    return np.ascontiguousarray(np.einsum(f"{source}->{target}", array))


@dataclass
class Conv:
    batch: int
    channels: int
    outputs: int
    image: tuple
    kernel: tuple
    dtype: str = "f16"
    layout: str = "nhwc"
    filter_layout: str = "ohwi"
    result_layout: str | None = None
    result_dtype: str | None = None
    strides: tuple | None = None
    dilations: tuple | None = None
    pads: tuple | None = None
    groups: int = 1
    bias: bool = False
    precision: str | None = None
    finite_inputs: bool = False

    def __post_init__(self):
        self.rank = len(self.image)
        self.axes = "dhw"[-self.rank :]
        self.strides = self.strides or (1,) * self.rank
        self.dilations = self.dilations or (1,) * self.rank
        self.pads = self.pads or (0,) * 2 * self.rank
        self.result_layout = self.result_layout or self.layout
        self.result_dtype = self.result_dtype or self.dtype

    @property
    def padded(self):
        return [n + self.pads[i] + self.pads[self.rank + i] for i, n in enumerate(self.image)]

    @property
    def positions(self):
        axes = zip(self.padded, self.kernel, self.dilations, self.strides, strict=True)
        return [(n - (taps - 1) * d - 1) // u + 1 for n, taps, d, u in axes]

    def shape(self, layout, first, second, spatial):
        extents = dict(zip(self.axes, spatial, strict=True), n=first, o=first, c=second, i=second)
        return [extents[letter] for letter in layout]

    @property
    def shapes(self):
        """Of the input, the filter and the result."""
        return (
            self.shape(self.layout, self.batch, self.channels, self.image),
            self.shape(self.filter_layout, self.outputs, self.channels // self.groups, self.kernel),
            self.shape(self.result_layout, self.batch, self.outputs, self.positions),
        )

    def window_attributes(self):
        names = "layout filter_layout result_layout strides dilations pads groups precision"
        return {name: getattr(self, name) for name in [*names.split(), "finite_inputs"]}

    def mlir(self):
        x, w, y = self.shapes
        return program(
            "conv",
            [tensor(x, self.dtype), tensor(w, self.dtype)],
            tensor(y, self.result_dtype),
            {"bias": self.bias and tensor([self.outputs], self.result_dtype)},
            **self.window_attributes(),
        )

    def inputs(self, random):
        shapes = [*self.shapes[:2], *[[self.outputs]] * self.bias]
        return [integers(random, shape) for shape in shapes]

    def taps(self):
        """For each tap, the positions whose window has it inside the image, and where it lies."""
        for tap in itertools.product(*map(range, self.kernel)):
            positions, pixels = [], []
            for axis, count in enumerate(self.positions):
                at = np.arange(count) * self.strides[axis] + tap[axis] * self.dilations[axis]
                at -= self.pads[axis]
                inside = (at >= 0) & (at < self.image[axis])
                positions.append(np.flatnonzero(inside))
                pixels.append(at[inside])
            yield (..., *tap), (..., *np.ix_(*positions)), (..., *np.ix_(*pixels))

    def grouped(self, image, layout):
        """As batch, group, channel and the spatial axes."""
        image = reorder(image, layout, "nc" + self.axes)
        return image.reshape(self.batch, self.groups, -1, *image.shape[2:])

    def grouped_filter(self, w):
        w = reorder(w, self.filter_layout, "oi" + self.axes)
        return w.reshape(self.groups, -1, *w.shape[1:])

    def finish(self, y, layout, bias=None):
        y = reorder(y.reshape(self.batch, -1, *y.shape[3:]), "nc" + self.axes, f"n{self.axes}c")
        y = y if bias is None else y + bias
        return rounded(reorder(y, f"n{self.axes}c", layout), self.result_dtype)

    def answer(self, x, w, bias=None):
        x, w = self.grouped(x, self.layout), self.grouped_filter(w)
        y = np.zeros((self.batch, self.groups, self.outputs // self.groups, *self.positions))
        for tap, positions, pixels in self.taps():
            y[positions] += np.einsum("ngi...,goi->ngo...", x[pixels], w[tap])
        return self.finish(y, self.result_layout, bias)


@dataclass
class Transposed:
    """The gradient of `conv` by its input. What `conv` leaves unread is output padding."""

    conv: Conv

    def __post_init__(self):
        x, w, y = self.conv.shapes
        self.shapes = [y, w, *[[self.conv.channels]] * self.conv.bias]
        self.result = x

    def mlir(self):
        conv = self.conv
        swapped = {
            "layout": conv.result_layout,
            "result_layout": conv.layout,
            "filter_layout": conv.filter_layout.translate(str.maketrans("oi", "io")),
        }
        return program(
            "conv_transpose",
            [tensor(shape, conv.dtype) for shape in self.shapes[:2]],
            tensor(self.result, conv.result_dtype),
            {"bias": conv.bias and tensor([conv.channels], conv.result_dtype)},
            **conv.window_attributes() | swapped,
        )

    def inputs(self, random):
        return [integers(random, shape) for shape in self.shapes]

    def answer(self, y, w, bias=None):
        conv = self.conv
        y, w = conv.grouped(y, conv.result_layout), conv.grouped_filter(w)
        x = np.zeros((conv.batch, conv.groups, conv.channels // conv.groups, *conv.image))
        for tap, positions, pixels in conv.taps():
            x[pixels] += np.einsum("ngo...,goi->ngi...", y[positions], w[tap])
        return conv.finish(x, conv.layout, bias)


@dataclass
class FilterGrad:
    """The gradient of `conv` by its filter."""

    conv: Conv

    def mlir(self):
        x, w, y = self.conv.shapes
        operands = [tensor(shape, self.conv.dtype) for shape in (x, y)]
        result = tensor(w, self.conv.result_dtype)
        return program("conv_filter_grad", operands, result, **self.conv.window_attributes())

    def inputs(self, random):
        return [integers(random, shape) for shape in self.conv.shapes[::2]]

    def answer(self, x, y):
        conv, axes = self.conv, self.conv.axes
        x, y = conv.grouped(x, conv.layout), conv.grouped(y, conv.result_layout)
        w = np.zeros((conv.groups, y.shape[2], x.shape[2], *conv.kernel))
        for tap, positions, pixels in conv.taps():
            w[tap] = np.einsum(f"ngi{axes},ngo{axes}->goi", x[pixels], y[positions])
        w = w.reshape(conv.outputs, *w.shape[2:])
        return rounded(reorder(w, "oi" + axes, conv.filter_layout), conv.result_dtype)


@dataclass
class Matmul:
    m: int
    n: int
    k: int
    dtype: str = "f16"
    a_batch: tuple = ()
    b_batch: tuple = ()
    transpose_a: bool = False
    transpose_b: bool = False
    bias: bool = False
    precision: str | None = None
    # Which of "mnk" are `?`, each with what it is promised to be a multiple of.
    unknown: dict = field(default_factory=dict)

    def shapes_of(self, m, n, k):
        a = (k, m) if self.transpose_a else (m, k)
        b = (n, k) if self.transpose_b else (k, n)
        batch = np.broadcast_shapes(self.a_batch, self.b_batch)
        return (*self.a_batch, *a), (*self.b_batch, *b), (*batch, m, n)

    @property
    def shapes(self):
        return self.shapes_of(self.m, self.n, self.k)

    def mlir(self):
        m, n, k = ("?" if name in self.unknown else getattr(self, name) for name in "mnk")
        a, b, c = (tensor(shape, self.dtype) for shape in self.shapes_of(m, n, k))
        text = program(
            "matmul",
            [a, b],
            c,
            {"bias": self.bias and tensor([n], self.dtype)},
            transpose_a=self.transpose_a,
            transpose_b=self.transpose_b,
            precision=self.precision,
        )
        if not self.unknown:
            return text
        names = {
            name: f"arg{argument}_{axis}"
            for argument, shape in enumerate(self.shapes_of(*"mnk")[:2])
            for axis, name in enumerate(shape)
        }
        multiples = attributes(**{names[name]: each for name, each in self.unknown.items()})
        return text.replace(" {\n", f" attributes {{convopt.multiples = {multiples}}} {{\n", 1)

    def inputs(self, random):
        return [integers(random, shape) for shape in [*self.shapes[:2], *[[self.n]] * self.bias]]

    def answer(self, a, b, bias=0):
        a = a.swapaxes(-1, -2) if self.transpose_a else a
        b = b.swapaxes(-1, -2) if self.transpose_b else b
        return rounded(a @ b + bias, self.dtype)


@dataclass
class Gated:
    """`layer` times `count` further arguments of its result's shape.

    Those hold 0, 1 or 2, with a sign, so it does not matter where the product is rounded.
    """

    layer: object
    count: int = 1

    @property
    def type(self):
        return self.layer.mlir().rpartition("return %out : ")[2].split()[0]

    def mlir(self):
        gates = range(self.count)
        arguments = "".join(f", %gate{n}: {self.type}" for n in gates)
        values = ["%out", *(f"%gated{n}" for n in gates)]
        body = "".join(
            f"{values[n + 1]} = arith.mulf {values[n]}, %gate{n} : {self.type}\n  " for n in gates
        )
        text = self.layer.mlir().replace(") ->", f"{arguments}) ->", 1)
        return text.replace("return %out", f"{body}return {values[-1]}")

    def inputs(self, random):
        shape = [int(extent) for extent in self.type.removeprefix("tensor<").split("x")[:-1]]
        return [*self.layer.inputs(random), *(integers(random, shape) for _ in range(self.count))]

    def answer(self, *inputs):
        result = self.layer.answer(*inputs[: -self.count])
        return result * np.prod(inputs[-self.count :], axis=0).astype(result.dtype)


def neighbors(extent, kernel, dilation):
    """By query and key: the `kernel` nearest on the query's grid, and of two the earlier."""
    distance = np.r_[:extent] - np.c_[:extent]
    rank = np.where(distance % dilation == 0, abs(distance + 0.25), np.inf)
    return rank <= np.sort(rank)[:, kernel - 1 : kernel]


@dataclass
class Attention:
    batch: int
    heads: tuple
    lengths: tuple
    widths: tuple
    dtype: str = "f16"
    layout: str = "bhld"
    scale: float | None = None
    softcap: float | None = None
    causal: str | None = None
    window: tuple | None = None
    mask: str | None = None  # Its element type.
    mask_shape: tuple | None = None
    kv_lengths: tuple | None = None
    precision: str | None = None
    image: tuple | None = None
    kernel_size: tuple | None = None
    dilations: tuple | None = None

    @property
    def options(self):
        names = ["layout", "scale", "softcap", "causal", "window", "precision"]
        names += ["image", "kernel_size", "dilations"]
        return {name: getattr(self, name) for name in names}

    @property
    def shapes(self):
        """Of Q, K, V and the result."""
        (hq, hk), (lq, lk), (d, e) = self.heads, self.lengths, self.widths
        logical = [(hq, lq, d), (hk, lk, d), (hk, lk, e), (hq, lq, e)]
        swap = self.layout == "blhd"
        return [(self.batch, n, h, w) if swap else (self.batch, h, n, w) for h, n, w in logical]

    def mlir(self):
        *operands, result = (tensor(shape, self.dtype) for shape in self.shapes)
        extras = {
            "mask": self.mask and tensor(self.mask_shape, self.mask),
            "kv_lengths": self.kv_lengths and tensor([self.batch], "i32"),
        }
        return program("attention", operands, result, extras, **self.options)

    def inputs(self, random):
        """Values that every type holds exactly, and NaN where nothing may be read."""
        arrays = [rounded(random.normal(size=shape), "bf16") for shape in self.shapes[:3]]
        arrays = [np.where(abs(array) < 1e-3, 0, array) for array in arrays]
        if self.mask == "i1":
            arrays.append(random.random(self.mask_shape) < 0.7)
        elif self.mask:
            arrays.append(random.choice([0.0, 1.5, -2.0, -np.inf], self.mask_shape))
        if self.kv_lengths:
            for array in arrays[1:3]:
                for entry, length in zip(array, self.kv_lengths, strict=True):
                    np.moveaxis(entry, self.layout.index("l") - 1, 0)[max(length, 0) :] = np.nan
            arrays.append(np.array(self.kv_lengths, np.int32))
        return arrays

    def visible(self):
        """By batch entry, query and key, before any mask."""
        if self.image:
            steps = self.dilations or [1] * len(self.image)
            return functools.reduce(np.kron, map(neighbors, self.image, self.kernel_size, steps))[
                None
            ]
        queries, keys = self.lengths
        ends = np.clip(self.kv_lengths or [keys] * self.batch, 0, keys).reshape(-1, 1, 1)
        diagonal = np.arange(queries)[:, None] + (ends - queries) * (self.causal == "bottom_right")
        distance = np.arange(keys) - diagonal
        left, right = self.window or (np.inf, np.inf)
        right = 0 if self.causal else right
        return (np.arange(keys) < ends) & (-left <= distance) & (distance <= right)

    def check(self, got, q, k, v, *extras, sinks=-np.inf, lse=None):
        group = self.heads[0] // self.heads[1]
        q, k, v = (np.nan_to_num(reorder(x, self.layout, "bhld"), nan=0) for x in (q, k, v))
        k, v = (x.astype(np.float64).repeat(group, axis=1) for x in (k, v))
        scores = (
            q @ k.swapaxes(2, 3) * (self.widths[0] ** -0.5 if self.scale is None else self.scale)
        )
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        if self.mask:
            scores = (
                np.where(extras[0], scores, -np.inf) if self.mask == "i1" else scores + extras[0]
            )
        scores = np.where(self.visible()[:, None], scores, -np.inf)
        sinks = np.broadcast_to(np.reshape(sinks, (-1, 1, 1)), (*scores.shape[:3], 1))
        scores = np.concatenate([scores, sinks], axis=3)
        weights = np.exp(scores - scores.max(axis=3, keepdims=True, initial=np.finfo(float).min))
        weights = weights[..., :-1] / np.maximum(weights.sum(axis=3, keepdims=True), 1e-300)
        # The weights are rounded to the operands' type, and so is the result.
        unit = {"f16": 2**-10, "bf16": 2**-7, "f32": 2**-10 if self.precision else 2**-17}[
            self.dtype
        ]
        error = abs(reorder(got, self.layout, "bhld") - weights @ v)
        np.testing.assert_array_less(error, unit * (weights @ abs(v)) + 2e-7)
        if lse is not None:
            np.testing.assert_allclose(
                lse, np.logaddexp.reduce(scores, axis=3), rtol=unit, atol=unit
            )
