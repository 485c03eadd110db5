"""TOSA as input: right by upstream's own lowering, and fused."""

import numpy as np
import pytest

from upstream import assert_agrees, inputs_for, kernels_of, tensor


class Graph:
    """Writes @main, one op at a time. A value is its name and its type."""

    def __init__(self, element="f32"):
        self.element, self.arguments, self.lines = element, [], []

    def argument(self, *shape):
        self.arguments.append((f"%a{len(self.arguments)}", tensor(shape, self.element)))
        return self.arguments[-1]

    def line(self, text, type_):
        self.lines.append(f"%v{len(self.lines)} = {text} -> {type_}")
        return f"%v{len(self.lines) - 1}", type_

    def op(self, name, operands, shape, attributes="", element=None):
        names, types = map(", ".join, zip(*operands, strict=True))
        result = tensor(shape, element or self.element)
        return self.line(f"tosa.{name} {names} {{{attributes}}} : ({types})", result)

    def constant(self, value, shape=(1,), element=None):
        type_ = tensor(shape, element or self.element)
        return self.line(f'"tosa.const"() <{{values = dense<{value}> : {type_}}}> : ()', type_)

    def shape(self, *values):
        attribute = f"dense<{list(values)}> : tensor<{len(values)}xindex>"
        return self.line(
            f"tosa.const_shape {{values = {attribute}}} : ()", f"!tosa.shape<{len(values)}>"
        )

    def sum(self, name, operands, shape, element=None, **lists):
        attributes = [f"{key} = array<i64: {str(each)[1:-1]}>" for key, each in lists.items()]
        attributes += ["acc_type = f32"] * (name != "matmul")
        zero = self.constant(0.0)
        return self.op(name, [*operands, zero, zero], shape, ", ".join(attributes), element)

    def transpose(self, value, order, shape):
        return self.op("transpose", [value], shape, f"perms = array<i32: {str(order)[1:-1]}>")

    def relu(self, value, shape):
        bounds = f"min_val = 0.0 : {self.element}, max_val = 60000.0 : {self.element}"
        return self.op("clamp", [value], shape, bounds)

    def returning(self, value):
        arguments = ", ".join(map(": ".join, self.arguments))
        body = "\n  ".join([*self.lines, f"return {value[0]} : {value[1]}"])
        return f"func.func @main({arguments}) -> {value[1]} {{\n  {body}\n}}"


SUMS = {
    "conv2d": ([(2, 8, 7, 4), (5, 3, 2, 4), (5,)], (2, 4, 3, 5),
               {"pad": [1, 0, 2, 0], "stride": [2, 3], "dilation": [1, 2]}),
    "conv3d": ([(2, 4, 5, 6, 4), (3, 2, 3, 2, 4), (3,)], (2, 4, 3, 5, 3),
               {"pad": [0, 1, 1, 1, 1, 0], "stride": [1, 2, 1], "dilation": [1, 1, 2]}),
    "depthwise_conv2d": ([(2, 7, 6, 4), (3, 2, 4, 3), (12,)], (2, 4, 5, 12),
                         {"pad": [2, 0, 0, 1], "stride": [2, 1], "dilation": [1, 2]}),
    "transpose_conv2d": ([(2, 4, 3, 4), (5, 3, 4, 4), (5,)], (2, 9, 9, 5),
                         {"out_pad": [-1, 1, 1, -2], "stride": [2, 3]}),
    "matmul": ([(2, 7, 6), (2, 6, 5)], (2, 7, 5), {}),
}  # fmt: skip


@pytest.mark.parametrize("element", ["f32", "f16"])
@pytest.mark.parametrize("name", SUMS)
def test_every_sum(tools, name, element):
    operands, shape, lists = SUMS[name]
    graph = Graph(element)
    y = graph.sum(name, [graph.argument(*each) for each in operands], shape, **lists)
    assert_agrees(tools, graph.returning(y))


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_a_bias_of_one_value_and_a_run_time_batch(tools, name):
    (image, filter_, _), (_, *shape), lists = SUMS[name]
    graph = Graph()
    operands = [graph.argument("?", *image[1:]), graph.argument(*filter_), graph.argument(1)]
    y = graph.relu(graph.sum(name, operands, ["?", *shape], **lists), ["?", *shape])
    assert_agrees(tools, graph.returning(y), unknown=3)


@pytest.mark.parametrize("element", ["f32", "f16"])
def test_transposes_padding_bias_and_relu_cost_no_kernel(tools, element):
    graph, shape = Graph(element), (2, 5, 6, 6)
    x, w, bias = graph.argument(2, 8, 6, 6), graph.argument(5, 8, 3, 3), graph.argument(5)
    x = graph.op("pad", [x, graph.shape(0, 0, 0, 0, 1, 0, 0, 1), graph.constant(0.0)], (2, 8, 7, 7))
    x, w = (
        graph.transpose(x, [0, 2, 3, 1], (2, 7, 7, 8)),
        graph.transpose(w, [0, 2, 3, 1], (5, 3, 3, 8)),
    )
    y = graph.sum(
        "conv2d", [x, w, bias], (2, 6, 6, 5), pad=[0, 1, 1, 0], stride=[1, 1], dilation=[1, 1]
    )
    mlir = graph.returning(graph.relu(graph.transpose(y, [0, 3, 1, 2], shape), shape))
    assert_agrees(tools, mlir)
    x, w, y = graph.arguments[0][1], graph.arguments[1][1], tensor(shape, element)
    bare = f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %y = convopt.conv %x, %w {{pads = [1, 1, 1, 1]}} : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    assert kernels_of(tools, mlir) == kernels_of(tools, bare)


def test_every_elementwise_op_in_one_kernel(tools):
    graph, shape = Graph(), (3, 5, 4)
    x, row, column = graph.argument(*shape), graph.argument(1, 1, 4), graph.argument(3, 5, 1)

    def op(name, *operands, element=None):
        return graph.op(name, operands, shape, element=element)

    zero, positive = graph.constant(0.0), op("exp", x)
    greater, equal = op("greater", x, row, element="i1"), op("equal", x, column, element="i1")
    masks = [
        op("greater_equal", x, row, element="i1"),
        op("logical_not", op("logical_xor", greater, equal, element="i1"), element="i1"),
    ]
    masks += [op(f"logical_{name}", *masks[:2], element="i1") for name in ("and", "or")]
    terms = [
        *(op(name, x) for name in ("abs", "ceil", "cos", "erf", "floor", "sigmoid", "sin", "tanh")),
        *(op(name, positive) for name in ("log", "reciprocal", "rsqrt", "identity")),
        *(op(name, x, row) for name in ("maximum", "sub")),
        op("minimum", column, x),
        op("mul", x, column, graph.constant(0, element="i8")),
        op("negate", x, zero, zero),
        op("pow", positive, row),
        op("cast", op("cast", x, element="f16")),
        op("select", masks.pop(), x, row),
        *(op("cast", mask) for mask in masks),
    ]
    total = terms.pop()
    for term in terms:
        total = op("add", total, term)
    assert_agrees(tools, graph.returning(total), tolerance=1e-5)
    assert kernels_of(tools, graph.returning(total)) == ["main_elementwise"]


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
@pytest.mark.parametrize("name", ["maximum", "minimum", "clamp"])
def test_nan_modes(tools, name, mode):
    graph = Graph()
    bounds = ", min_val = -0.5 : f32, max_val = 0.5 : f32" * (name == "clamp")
    operands = [graph.argument(8) for _ in range(1 if bounds else 2)]
    mlir = graph.returning(graph.op(name, operands, [8], f"nan_mode = {mode}{bounds}"))
    inputs = inputs_for(mlir)
    inputs[0][::2] = np.nan
    assert_agrees(tools, mlir, inputs=inputs)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((2, 8, 1, 6), (2, 4, 2, 3, 2)),
        ((4, 6, 5), (6, 4, 5, 1)),
        ((1, 1), (1,)),
        (("?", 5, 8), ("?", 8)),
        (("?", 6), (1, "?", 3)),
        (("?", 6, 2), ("?", 3, 4)),
    ],
)
def test_reshapes(tools, before, after):
    graph = Graph()
    shape = graph.shape(*(-1 if extent == "?" else extent for extent in after))
    y = graph.op("reshape", [graph.argument(*before), shape], after)
    assert_agrees(tools, graph.returning(graph.op("abs", [y], after)), unknown=3)


def test_slices_and_tiles_are_views(tools):
    graph = Graph()
    a = graph.op(
        "slice", [graph.argument(4, 9, 8), graph.shape(1, 2, 0), graph.shape(3, 7, 8)], (3, 7, 8)
    )
    b = graph.op("tile", [graph.argument(1, 8, 4), graph.shape(3, 1, 1)], (3, 8, 4))
    mlir = graph.returning(graph.sum("matmul", [a, b], (3, 7, 4)))
    assert_agrees(tools, mlir)
    assert kernels_of(tools, mlir) == ["main_matmul"]


def test_a_constant_that_no_tosa_op_reads(tools):
    graph = Graph()
    [got] = tools.run(graph.returning(graph.constant([1.0, 2.0], [2])), [])
    assert got.tolist() == [1, 2]


def test_concatenation_padding_and_reversal(tools):
    graph = Graph()
    a = graph.op("reverse", [graph.argument(3, 5)], (3, 5), "axis = 1 : i32")
    b = graph.op(
        "pad", [graph.argument(1, 2), graph.shape(2, 0, 1, 1), graph.constant(7.0)], (3, 4)
    )
    assert_agrees(tools, graph.returning(graph.op("concat", [a, b], (3, 9), "axis = 1 : i32")))


@pytest.mark.parametrize("mode", ["NEAREST_NEIGHBOR", "BILINEAR"])
@pytest.mark.parametrize(("scale", "offset", "extent"), [((4, 2), -1, 10), ((7, 4), 0, 8)])
def test_resizing(tools, mode, scale, offset, extent):
    graph = Graph()
    shapes = [
        graph.shape(*scale, *scale),
        graph.shape(offset, offset),
        graph.shape(-offset, -offset),
    ]
    y = graph.op(
        "resize", [graph.argument(2, 5, 5, 3), *shapes], (2, extent, extent, 3), f"mode = {mode}"
    )
    assert_agrees(tools, graph.returning(y), tolerance=1e-6)


def test_a_gather_by_computed_indices(tools):
    graph = Graph()
    given = graph.constant([[4, -3, 0], [1, 2, -9]], (2, 3), "i32")
    indices = graph.op("abs", [given], (2, 3), element="i32")
    indices = graph.op(
        "minimum", [indices, graph.constant(5, (1, 1), "i32")], (2, 3), element="i32"
    )
    assert_agrees(
        tools, graph.returning(graph.op("gather", [graph.argument(2, 6, 8), indices], (2, 3, 8)))
    )


def unsupported():
    graph = Graph()
    total = graph.op("reduce_product", [graph.argument(4, 8)], (4, 1), "axis = 1 : i32")
    yield graph.returning(total), "'tosa.reduce_product': there is no kernel for it"
    graph = Graph()
    padded = graph.op("pad", [graph.argument(4), graph.shape(1, 1), graph.argument(1)], [6])
    yield graph.returning(padded), "'tosa.pad': padding must add a constant"
    graph = Graph("i8")
    zero = graph.constant(0)
    operands = [graph.argument(1, 4, 8), graph.argument(1, 8, 4), zero, zero]
    product = graph.op("matmul", operands, (1, 4, 4), element="i32")
    yield graph.returning(product), "'tosa.matmul': element type i8 is not supported"


@pytest.mark.parametrize(("mlir", "cause"), list(unsupported()), ids=["product", "pad", "i8"])
def test_what_cannot_be_compiled_is_named_by_the_tools_and_left_by_raising(tools, mlir, cause):
    error = tools.refuse("conv-compile", tools.write(mlir).name)
    assert error.startswith(
        f"input.mlir:{mlir.count(chr(10)) - 1}:9: error: cannot compile {cause}"
    )
    kept = tools.succeed("conv-opt", "--convopt-raise-tosa", stdin=mlir)
    assert kept == tools.succeed("conv-opt", stdin=mlir)
