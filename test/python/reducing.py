"""Reductions, pools, softmax and norms: their text, and what PyTorch makes of them in f64."""

from dataclasses import dataclass, field
from random import Random

import torch
from torch.nn import functional

from convopt import _mlir


@dataclass
class Layer:
    """One op. The input's axes in `dynamic` are `?`."""

    op: str
    shape: tuple[int, ...]
    attributes: dict
    # A norm's "scale" and "bias".
    affine: tuple[str, ...] = ()
    dtype: str = "f32"
    dynamic: set[int] = field(default_factory=set)
    # Of an adaptive pool.
    bins: tuple[int, ...] = ()
    keeps_axes: bool = False

    @property
    def axes(self):
        return sorted(axis % len(self.shape) for axis in self.attributes.get("axes", [-1]))

    @property
    def order(self):
        """Where an image has each of its logical axes."""
        letters = "nc" + "dhw"[5 - len(self.shape) :]
        return [self.attributes.get("layout", letters).index(letter) for letter in letters]

    @property
    def affine_axes(self):
        return [self.order[1]] if self.attributes["kind"] in {"group", "instance"} else self.axes

    def result_extents(self):
        extents = [None if axis in self.dynamic else n for axis, n in enumerate(self.shape)]
        if self.op == "reduce":
            kept = [1 if axis in self.axes else n for axis, n in enumerate(extents)]
            return [n for axis, n in enumerate(kept) if self.keeps_axes or axis not in self.axes]
        if self.op == "pool":
            known = self.expect(torch.zeros(self.shape, device="meta")).shape
            for axis in self.order[2:]:
                extents[axis] = known[axis] if self.bins or extents[axis] else None
        return extents

    def write(self, function, x):
        """Adds the op, and an argument for each of `affine`."""
        optional = {}
        for name in self.affine:
            extents = [None if a in self.dynamic else self.shape[a] for a in self.affine_axes]
            optional[name] = function.argument(_mlir.tensor_type(extents, self.dtype))
        text = _mlir.named_op(self.op, [x], self.attributes, optional)
        return function.op(text, _mlir.tensor_type(self.result_extents(), self.dtype))

    def input_type(self):
        extents = [None if axis in self.dynamic else n for axis, n in enumerate(self.shape)]
        return _mlir.tensor_type(extents, self.dtype)

    def mlir(self):
        function = _mlir.Function()
        return function.finish([self.write(function, function.argument(self.input_type()))])

    def operand_shapes(self):
        return [self.shape, *([self.shape[a] for a in self.affine_axes] for _ in self.affine)]

    def expect(self, x, *affine):
        return getattr(self, f"_{self.op}")(x.double(), *(each.double() for each in affine))

    def _reduce(self, x):
        kind = self.attributes["kind"]
        total = getattr(x, f"a{kind}" if kind in {"max", "min"} else kind)
        return total(self.axes, keepdim=self.keeps_axes)

    def _softmax(self, x):
        function = torch.log_softmax if self.attributes.get("log") else torch.softmax
        return function(x, self.attributes.get("axis", -1))

    def _pool(self, x):
        given, count = self.attributes, len(self.shape) - 2
        name = f"{'max' if given['kind'] == 'max' else 'avg'}_pool{count}d"
        x = x.permute(self.order)
        if self.bins:
            y = getattr(functional, f"adaptive_{name}")(x, self.bins)
        else:
            options = {"dilation": given.get("dilations") or 1}
            if given["kind"] == "average":
                options = {"count_include_pad": given.get("count_pads", False)}
            window = given["kernel"], given.get("strides", 1), given.get("pads", [0] * 3)[:count]
            y = getattr(functional, name)(
                x, *window, ceil_mode=given.get("ceil_mode", False), **options
            )
        return y.movedim(list(range(x.dim())), self.order)

    def _norm(self, x, *affine):
        kind, epsilon = self.attributes["kind"], self.attributes.get("epsilon", 1e-5)
        if kind in {"group", "instance"}:
            image = x.permute(self.order)
            rows = image.reshape(len(image), self.attributes.get("groups", image.shape[1]), -1)
            y = functional.layer_norm(rows, rows.shape[2:], eps=epsilon).view(image.shape)
            y = y.movedim(list(range(x.dim())), self.order)
        else:
            y = x if kind == "rms" else x - x.mean(self.axes, keepdim=True)
            y = y * torch.rsqrt(y.square().mean(self.axes, keepdim=True) + epsilon)
        spread = [n if axis in self.affine_axes else 1 for axis, n in enumerate(self.shape)]
        for name, operand in zip(self.affine, affine, strict=True):
            y = y * operand.view(spread) if name == "scale" else y + operand.view(spread)
        return y


def _shape(random, rank):
    """Mostly small, and at times with one axis that is too long for a block."""
    shape = [random.choice([1, 2, 3, 4, 7, 8, 16, 24]) for _ in range(rank)]
    if random.random() < 0.6:
        shape = [min(n, random.choice([2, 5, 16 // rank])) for n in shape]
        lengths = [49, 64, 197, 320, 768, 1000, 4096] + [20000, 70001] * (rank < 4)
        shape[random.randrange(rank)] = random.choice(lengths)
    return tuple(shape)


def _axes(random, rank):
    chosen = random.sample(range(rank), random.randint(1, rank))
    return [axis - random.choice([0, rank]) for axis in chosen]


def _layout(random, rank):
    spatial = "dhw"[5 - rank :]
    letters = f"nc{spatial}"
    return random.choice([letters, f"n{spatial}c"] * 2 + ["".join(random.sample(letters, rank))])


def _reduce(random):
    rank = random.randint(1, 4)
    attributes = {"kind": random.choice(["sum", "mean", "max", "min"]), "axes": _axes(random, rank)}
    return Layer("reduce", _shape(random, rank), attributes, keeps_axes=random.random() < 0.5)


def _softmax(random):
    rank = random.randint(1, 4)
    attributes = {"axis": random.randrange(-rank, rank), "log": random.random() < 0.3}
    return Layer("softmax", _shape(random, rank), attributes)


def _norm(random):
    kind = random.choice(["layer", "rms", "group", "group", "instance"])
    affine = random.choice([(), ("scale",), ("bias",), ("scale", "bias"), ("scale", "bias")])
    attributes = {"kind": kind, "epsilon": random.choice([1e-5, 0.25])}
    if kind in {"layer", "rms"}:
        rank = random.randint(1, 4)
        return Layer(
            "norm", _shape(random, rank), attributes | {"axes": _axes(random, rank)}, affine
        )
    rank, groups = random.randint(2, 5), random.choice([1, 2, 3, 8])
    layout = attributes["layout"] = _layout(random, rank)
    attributes |= {"groups": groups} if kind == "group" else {}
    sides = {3: [5, 64, 9001], 4: [3, 8, 37, 64], 5: [2, 5, 16]}.get(rank, [])
    extents = {"n": random.randint(1, 3), "c": groups * random.choice([1, 2, 4, 10])}
    shape = tuple(extents.get(letter) or random.choice(sides) for letter in layout)
    return Layer("norm", shape, attributes, affine)


def _pool(random):
    rank, kind = random.choice([3, 4, 4, 5]), random.choice(["max", "average"])
    layout, count = _layout(random, rank), rank - 2
    extents = {"n": random.randint(1, 2), "c": random.choice([1, 3, 8, 40])}
    longest = {1: 300, 2: 40, 3: 11}[count]
    shape = tuple(extents.get(letter) or random.randint(7, longest) for letter in layout)
    attributes = {"kind": kind, "layout": layout}
    if random.random() < 0.35:
        bins = tuple(random.choice([1, 1, 2, 3, 7, 9]) for _ in range(count))
        return Layer("pool", shape, attributes, bins=bins)
    kernel = [random.choice([1, 2, 3, 3, 4] + [7] * (count < 3)) for _ in range(count)]
    attributes |= {
        "kernel": kernel,
        "strides": random.choice([kernel, [random.randint(1, 3) for _ in kernel]]),
        "pads": [random.randint(0, taps // 2) for taps in kernel] * 2,
        "ceil_mode": random.random() < 0.4,
        "count_pads": kind == "average" and random.random() < 0.5,
        "dilations": [random.randint(1, 1 + (t < 7)) for t in kernel] if kind == "max" else None,
    }
    return Layer("pool", shape, attributes)


OPS = {"reduce": _reduce, "pool": _pool, "softmax": _softmax, "norm": _norm}


def random_layer(op, seed):
    random = Random(f"{op}{seed}")
    layer = OPS[op](random)
    layer.dtype = random.choice(["f32", "f16"])
    if random.random() < 0.4:
        fixed = [layer.order[1]] if "groups" in layer.attributes else []
        if layer.bins:
            fixed = [a for a, n in zip(layer.order[2:], layer.bins, strict=True) if n > 1]
        free = set(range(len(layer.shape))) - set(fixed)
        layer.dynamic = {axis for axis in sorted(free) if random.random() < 0.6}
    return layer
