"""Products that share an input, or that are added, become one."""

import numpy as np
import pytest

from programs import tensor

KINDS = {
    # The op, its attributes, and where the channels lie in an image and in a weight.
    "matmul": ("matmul", "", lambda c: ("?", 5, c), lambda c, k: (c, k)),
    "linear": ("matmul", "transpose_b", lambda c: ("?", c), lambda c, k: (k, c)),
    "nchw": ("conv", "pads = [1, 1, 1, 1]", lambda c: ("?", c, 4, 6), lambda c, k: (k, c, 3, 3)),
    "nhwc": (
        "conv",
        'layout = "nhwc", filter_layout = "hwio"',
        lambda c: ("?", 4, 6, c),
        lambda c, k: (1, 1, c, k),
    ),
}


class Network:
    """Writes a function whose weights are `convopt.weight` arguments, constants, or neither."""

    def __init__(self, kind, weights="weight"):
        self.op, self.attributes, self.image, self.filter = KINDS[kind]
        self.weights, self.random = weights, np.random.default_rng(0)
        self.arguments, self.lines, self.channels = [f"%x: {self.type(32)}"], [], {"%x": 32}

    def type(self, channels):
        return tensor(self.image(channels), "f16")

    def weight(self, shape):
        name, type_ = f"%w{len(self.lines) + len(self.arguments)}", tensor(shape, "f16")
        if self.weights == "constant":
            data = self.random.uniform(-1, 1, shape).astype(np.float16).tobytes().hex()
            self.lines.append(f'{name} = arith.constant dense<"0x{data}"> : {type_}')
        else:
            mark = " {convopt.weight}" * (self.weights == "weight")
            self.arguments.append(f"{name}: {type_}{mark}")
        return name, type_

    def define(self, channels, text):
        name = f"%v{len(self.lines)}"
        self.channels[name] = channels
        self.lines.append(f"{name} = {text}")
        return name

    def product(self, x, outputs, has_bias=True):
        w, w_type = self.weight(self.filter(self.channels[x], outputs))
        bias = "bias({} : {})".format(*self.weight([outputs])) if has_bias else ""
        types = f"({self.type(self.channels[x])}, {w_type}) -> {self.type(outputs)}"
        op = f"convopt.{self.op} {x}, {w} {bias} {{{self.attributes}}}"
        return self.define(outputs, f"{op} : {types}")

    def apply(self, op, *operands):
        channels = self.channels[operands[0]]
        return self.define(channels, f"{op} {', '.join(operands)} : {self.type(channels)}")

    def mlir(self, *results):
        types = ", ".join(self.type(self.channels[result]) for result in results)
        head = f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{"
        return "\n".join([head, *self.lines, f"return {', '.join(results)} : {types}", "}"])


def siblings(network, functions=(None, None, None), widths=(32, 64, 32)):
    """Each feeds a product that merges with nothing."""
    results = []
    for number, (function, width) in enumerate(zip(functions, widths, strict=True)):
        y = network.product("%x", width, has_bias=number != 1)
        results.append(network.product(network.apply(function, y) if function else y, 264))
    return network.mlir(*results)


def added(network, returns_part=False):
    a, b = (network.apply(function, "%x") for function in ("math.tanh", "math.absf"))
    total = network.apply("arith.addf", network.product(a, 40), network.product(b, 40))
    return network.mlir(network.apply("math.absf", total), *[a] * returns_part)


BATCH = "--dim=arg0_0=2:3"


def products_in(tools, mlir, *flags):
    program = tools.explain(mlir, BATCH, *flags)
    tuned = {kernel["name"] for kernel in program["kernels"] if kernel["origin"] != "fixed"}
    launches = [launch["kernel"] for launch in program["functions"][0]["launches"]]
    assert not any("copy" in name for name in launches)
    return sum(name in tuned for name in launches)


@pytest.mark.parametrize("weights", ["weight", "constant"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("function", [None, "math.tanh"])
def test_siblings_are_one_kernel(tools, kind, weights, function):
    mlir = siblings(Network(kind, weights), [function] * 3)
    assert products_in(tools, mlir) == 1 + 3
    assert "check passed" in tools.check(mlir, BATCH, "--size=arg0_0=3")


@pytest.mark.parametrize("weights", ["weight", "constant"])
@pytest.mark.parametrize("kind", KINDS)
def test_products_that_are_added_are_one_kernel(tools, kind, weights):
    mlir = added(Network(kind, weights))
    assert products_in(tools, mlir) == 1
    assert "check passed" in tools.check(mlir, BATCH, "--size=arg0_0=3")


def test_the_weights_of_equal_epilogues_are_concatenated_too(tools):
    network, results = Network("linear"), []
    for width in 32, 64:
        y, type_ = network.product("%x", width, has_bias=False), network.type(width)
        scale, scale_type = network.weight([width])
        scaling = f"""linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
            affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]}}
            ins({scale} : {scale_type}) outs({y} : {type_}) {{
          ^bb0(%factor: f16, %element: f16):
            %scaled = arith.mulf %element, %factor : f16
            linalg.yield %scaled : f16
          }} -> {type_}"""
        results.append(network.product(network.define(width, scaling), 264))
    mlir = network.mlir(*results)
    assert products_in(tools, mlir) == 1 + 2
    assert "check passed" in tools.check(mlir, BATCH, "--size=arg0_0=3")


def test_epilogues_differ_if_the_product_is_another_of_their_operands(tools):
    network, results = Network("linear"), []
    for order in 1, -1:
        y, (offset, _) = network.product("%x", 32, has_bias=False), network.weight([1, 32])
        difference = f"arith.subf {', '.join([y, offset][::order])} : {network.type(32)}"
        results.append(network.product(network.define(32, difference), 264))
    assert "check passed" in tools.check(network.mlir(*results).replace("?", "1"))


def test_constants_are_concatenated_when_compiling(tools):
    program = tools.explain(siblings(Network("linear", "constant")), BATCH)
    weights = 2 * 128 * (32 + 264)
    assert program["setup"] == []
    assert weights < program["constant_bytes"] < weights + 4096


def test_variants_share_the_concatenated_weights(tools):
    mlir, dim = siblings(Network("linear")), "--dim=arg0_0=1:1:3"
    one, two = (tools.explain(mlir, flag)["functions"][0]["prepare"] for flag in (BATCH, dim))
    assert one["packed_bytes"] == two["packed_bytes"]
    sizes = "--size=arg0_0=1", "--then", "--size=arg0_0=3"
    assert tools.check(mlir, dim, *sizes).count("check passed") == 2


def returned(network):
    return network.mlir(*(network.product("%x", 32) for _ in range(2)))


@pytest.mark.parametrize(
    ("mlir", "flags", "count"),
    [
        (siblings(Network("linear", "argument")), [], 6),
        (siblings(Network("linear")), ["--config=stages=2"], 6),
        (siblings(Network("linear"), [None, "math.tanh", "math.absf"]), [], 6),
        (siblings(Network("linear"), widths=(32, 24, 32)), [], 5),
        (returned(Network("linear")), [], 2),
        (added(Network("linear"), returns_part=True), [], 2),
    ],
    ids=["changing weights", "pins", "unlike epilogues", "narrow", "results", "input returned"],
)
def test_products_stay_apart_where_merging_would_cost(tools, mlir, flags, count):
    assert products_in(tools, mlir, *flags) == count


def projected(layout, image, strides, is_first):
    """A residual's strided projection, added to a 1x1 convolution of the smaller image."""

    def type_(channels, steps=(1, 1)):
        pixels = [-(-extent // step) for extent, step in zip(image, steps, strict=True)]
        return tensor(
            ("?", channels, *pixels) if layout == "nchw" else ("?", *pixels, channels), "f16"
        )

    x, h, y = type_(32), type_(64, strides), type_(40, strides)
    weights = {"u": (64, 32, 3, 3), "v": (40, 64, 1, 1), "w": (40, 32, 1, 1)}
    u, v, w = (tensor(shape, "f16") for shape in weights.values())
    plain = f'layout = "{layout}", filter_layout = "oihw"'
    strided = f"{plain}, strides = {list(strides)}"
    return f"""
    func.func @main(%x: {x}, %u: {u} {{convopt.weight}}, %v: {v} {{convopt.weight}},
                    %w: {w} {{convopt.weight}}) -> {y} {{
      %a = math.tanh %x : {x}
      %h = convopt.conv %a, %u {{{strided}, pads = [1, 1, 1, 1]}} : ({x}, {u}) -> {h}
      %p = convopt.conv %h, %v {{{plain}}} : ({h}, {v}) -> {y}
      %q = convopt.conv %a, %w {{{strided}}} : ({x}, {w}) -> {y}
      %y = arith.addf {"%q, %p" if is_first else "%p, %q"} : {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("target", ["a100", "h100"])
@pytest.mark.parametrize(
    ("image", "strides", "is_first", "is_merged"),
    [
        ((8, 12), (2, 2), False, True),
        ((6, 8), (3, 1), True, True),
        ((5, 8), (1, 4), False, True),
        ((7, 8), (2, 2), True, False),
    ],
)
def test_a_strided_projection_joins_the_product_that_it_is_added_to(
    tools, layout, target, image, strides, is_first, is_merged
):
    mlir = projected(layout, image, strides, is_first)
    merged = tools.succeed(
        "conv-opt", "--convopt-bind-sizes", "--convopt-merge-products", stdin=mlir
    )
    assert merged.count("convopt.conv ") == (2 if is_merged else 3)
    assert products_in(tools, mlir, f"--target={target}") <= (2 if is_merged else 3)
    for text in mlir, merged:
        assert "check passed" in tools.check(text, "--size=arg0_0=3", f"--target={target}")
