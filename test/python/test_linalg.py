"""linalg as input: right by upstream's own lowering, and with its neighbours folded in."""

import random
import re

import pytest

from upstream import MLIR_OPT, assert_agrees, inputs_for, kernels_of, tensor

# An image's z, y, x slide over the result's d, h, w with the filter's t, r, s.
SLIDES = {"z": "dt", "y": "hr", "x": "ws"}
EXTENTS = dict(
    zip("ngcfmdhwtrskbiju", [2, 3, 4, 5, 2, 2, 4, 3, 2, 3, 2, 6, 2, 7, 3, 1], strict=True)
)
CONVOLUTIONS = {
    "conv_1d": "x s w",
    "conv_2d": "yx rs hw",
    "conv_3d": "zyx trs dhw",
    "conv_1d_nwc_wcf": "nxc scf nwf",
    "conv_1d_ncw_fcw": "ncx fcs nfw",
    "conv_2d_nhwc_hwcf": "nyxc rscf nhwf",
    "conv_2d_nhwc_fhwc": "nyxc frsc nhwf",
    "conv_2d_nchw_fchw": "ncyx fcrs nfhw",
    "conv_2d_ngchw_fgchw": "ngcyx fgcrs ngfhw",
    "conv_2d_ngchw_gfchw": "ngcyx gfcrs ngfhw",
    "conv_2d_nhwgc_gfhwc": "nyxgc gfrsc nhwgf",
    "conv_3d_ndhwc_dhwcf": "nzyxc trscf ndhwf",
    "conv_3d_ncdhw_fcdhw": "nczyx fctrs nfdhw",
    "depthwise_conv_1d_nwc_wc": "nxc sc nwc",
    "depthwise_conv_1d_ncw_cw": "ncx cs ncw",
    "depthwise_conv_1d_nwc_wcm": "nxc scm nwcm",
    "depthwise_conv_2d_nhwc_hwc": "nyxc rsc nhwc",
    "depthwise_conv_2d_nchw_chw": "ncyx crs nchw",
    "depthwise_conv_2d_nhwc_hwcm": "nyxc rscm nhwcm",
    "depthwise_conv_3d_ndhwc_dhwc": "nzyxc trsc ndhwc",
    "depthwise_conv_3d_ncdhw_cdhw": "nczyx ctrs ncdhw",
    "depthwise_conv_3d_ndhwc_dhwcm": "nzyxc trscm ndhwcm",
}
PRODUCTS = {
    "matmul": "ik kj ij",
    "batch_matmul": "bik bkj bij",
    "batch_reduce_matmul": "bik bkj ij",
    "matvec": "ik k i",
    "vecmat": "k kj j",
    "batch_matvec": "bik bk bi",
    "batch_vecmat": "bk bkj bj",
    "dot": "k k ",
    "mmt4d": "ikmc jkgc ijmg",
}
RELU = """
  %none = arith.constant dense<0.0> : {0}
  %out = arith.maximumf %y, %none : {0}"""


def layer(name, axes, *, steps=(), pad=0, spare=0, start="bias", types="f32 f32", unknown="",
          after=""):  # fmt: skip
    """The op `name` over three operands' `axes`. `steps` has each stride and dilation."""
    image, filter_, result = axes.split(" ")
    element, sum_ = types.split()
    slid = [axis for axis in SLIDES if axis in image]
    steps = dict(zip(slid, [*steps, *[(1, 1)] * 3], strict=False))
    extents, indices = dict(EXTENTS), {}
    for axis, (stride, dilation) in steps.items():
        position, tap = SLIDES[axis]
        extents[axis] = (extents[position] - 1) * stride + (extents[tap] - 1) * dilation + 1 + spare
        indices[axis] = f"{position} * {stride} + {tap} * {dilation}"
    extents |= dict.fromkeys(unknown, "?")
    padded, w = (tensor([extents[a] for a in each], element) for each in (image, filter_))
    x = tensor([extents[a] - pad * (a in slid) if pad and extents[a] != "?" else extents[a]
                for a in image], element)  # fmt: skip
    y = tensor([extents[a] for a in result], sum_)

    arguments, lines = [f"%x: {x}", f"%w: {w}"], []
    if pad:
        low, high = ([n * (axis in slid) for axis in image] for n in (1, pad - 1))
        lines.append(f"""%zero = arith.constant 0.0 : {element}
  %padded = tensor.pad %x low{low} high{high} {{
  ^bb0({", ".join(f"%at{axis}: index" for axis in image)}):
    tensor.yield %zero : {element}
  }} : {x} to {padded}""")
    for axis in (axis for axis in result if axis in unknown):
        lines.append(f"""%axis{axis} = arith.constant {image.index(axis)} : index
  %{axis} = tensor.dim %x, %axis{axis} : {x}""")
    sizes = ", ".join(f"%{axis}" for axis in result if axis in unknown)
    lines.append(f"%empty = tensor.empty({sizes}) : {y}")
    if start == "bias":
        kept = [a for a in result if a in filter_ and a != "b" and a not in unknown]
        bias = tensor([extents[axis] for axis in kept], sum_)
        added = [place for place, axis in enumerate(result) if axis not in kept]
        arguments.append(f"%bias: {bias}")
        lines.append(
            f"%init = linalg.broadcast ins(%bias : {bias}) outs(%empty : {y}) dimensions = {added}"
        )
    elif start == "tensor":
        arguments.append(f"%init: {y}")
    else:
        lines.append(f"""%start = arith.constant {start} : {sum_}
  %init = linalg.fill ins(%start : {sum_}) outs(%empty : {y}) -> {y}""")

    loops = sorted(set(result + filter_ + image) - set(SLIDES))
    maps = ", ".join(
        f"affine_map<({', '.join(loops)}) -> ({', '.join(indices.get(a, a) for a in each)})>"
        for each in (image, filter_, result)
    )
    attributes = body = ""
    if name == "generic":
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        attributes = f"{{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        body = f"""{{
  ^bb0(%p: {element}, %q: {element}, %sum: {sum_}):
    %product = arith.mulf %q, %p : {element}
    %next = arith.addf %product, %sum : {sum_}
    linalg.yield %next : {sum_}
  }}"""
    elif name == "contract":
        attributes = f"indexing_maps = [{maps}]"
    elif "n" in image and slid:
        vector = tensor([len(slid)], "i64")
        strides, dilations = map(list, zip(*steps.values(), strict=True))
        attributes = (
            f"{{strides = dense<{strides}> : {vector}, dilations = dense<{dilations}> : {vector}}}"
        )
    lines.append(
        f"%y = linalg.{name} {attributes} ins({'%padded' if pad else '%x'}, %w : {padded}, {w})"
        f" outs(%init : {y}) {body} -> {y}{after.format(y)}"
    )
    lines.append(f"return {'%out' if after else '%y'} : {y}")
    return f"func.func @main({', '.join(arguments)}) -> {y} {{\n  " + "\n  ".join(lines) + "\n}"


def raised(tools, mlir):
    return tools.succeed("conv-opt", "--convopt-raise-linalg", stdin=mlir)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_every_named_convolution(tools, name):
    steps = [(2, 1), (1, 2), (3, 2)] if "n" in CONVOLUTIONS[name] else []
    mlir = layer(name, CONVOLUTIONS[name], steps=steps, pad=1)
    assert not re.search(r"tensor.pad|linalg.(broadcast|generic|.*conv)", raised(tools, mlir))
    assert_agrees(tools, mlir)


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_named_product(tools, name):
    assert_agrees(tools, layer(name, PRODUCTS[name], start="tensor"))


@pytest.mark.parametrize("axes", ["ki jk ji", "bik kj bij", "ibkc cjkb jbi", "nik kjf fnji"])
def test_contract(tools, axes):
    assert_agrees(tools, layer("contract", axes))


@pytest.mark.parametrize("seed", range(12))
def test_a_generic_with_its_axes_in_any_order(tools, seed):
    chance = random.Random(seed)
    usual = [*CONVOLUTIONS.values(), *PRODUCTS.values(), "nixc scf niwf", "ngyxcu fgrsmcu nmghwf"]
    operands = [chance.sample(axes, len(axes)) for axes in usual[seed * 11 % len(usual)].split(" ")]
    mlir = layer(
        "generic",
        " ".join(map("".join, operands)),
        steps=[(chance.randint(1, 3), chance.randint(1, 2)) for _ in range(3)],
        pad=chance.randint(0, 1),
        spare=chance.choice([0, 1, 4]),
        start=chance.choice(["bias", "tensor", "0.0", "1.5"]),
    )
    assert_agrees(tools, mlir)


@pytest.mark.parametrize("types", ["f16 f16", "f16 f32"])
@pytest.mark.parametrize("start", ["0.0", "-2.5", "bias", "tensor"])
def test_padding_initial_value_and_relu_cost_no_kernel(tools, start, types):
    name = "conv_2d_nhwc_fhwc"
    mlir = layer(name, CONVOLUTIONS[name], pad=2, start=start, types=types, after=RELU)
    assert_agrees(tools, mlir)
    element, sum_ = types.split()
    x, w = tensor([2, 4, 2, 4], element), tensor([5, 3, 2, 4], element)
    y = tensor([2, 4, 3, 5], sum_)
    bare = f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %y = convopt.conv %x, %w {{layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1]}}
          : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    assert kernels_of(tools, mlir) == kernels_of(tools, bare)


@pytest.mark.parametrize("name", ["conv_2d_nhwgc_gfhwc", "depthwise_conv_2d_nchw_chw"])
def test_a_run_time_batch(tools, name):
    mlir = layer(name, CONVOLUTIONS[name], pad=2, unknown="n")
    assert_agrees(tools, mlir, unknown=3)
    assert len(kernels_of(tools, mlir)) == len(kernels_of(tools, layer(name, CONVOLUTIONS[name])))


@pytest.mark.parametrize(("axes", "unknown"), [("bik bkj bij", "bi"), ("kj ik ij", "j")])
def test_run_time_rows_on_either_side(tools, axes, unknown):
    assert_agrees(tools, layer("contract", axes, unknown=unknown, start="0.0"), unknown=5)


@pytest.mark.parametrize(("less", "kernels"), [(2, 1), (4, 2)])
def test_the_initial_value_says_how_many_run_time_positions_there_are(tools, less, kernels):
    mlir = f"""
    func.func @main(%x: tensor<1x?x4xf32>, %w: tensor<3x4x4xf32> {{convopt.weight}})
        -> tensor<1x?x4xf32> {{
      %one = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %width = tensor.dim %x, %one : tensor<1x?x4xf32>
      %positions = affine.apply affine_map<(w) -> ((w - {less} - 1) floordiv 2 + 1)>(%width)
      %empty = tensor.empty(%positions) : tensor<1x?x4xf32>
      %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<1x?x4xf32>) -> tensor<1x?x4xf32>
      %y = linalg.conv_1d_nwc_wcf {{strides = dense<2> : tensor<1xi64>}}
          ins(%x, %w : tensor<1x?x4xf32>, tensor<3x4x4xf32>)
          outs(%init : tensor<1x?x4xf32>) -> tensor<1x?x4xf32>
      return %y : tensor<1x?x4xf32>
    }}"""
    assert_agrees(tools, mlir.replace("{convopt.weight}", ""), unknown=12)
    assert len(kernels_of(tools, mlir)) == kernels


@pytest.mark.parametrize(("width", "positions"), [(6, 4), (9, 4)])
@pytest.mark.parametrize("result", ["4", "?"])
def test_a_run_time_image_may_be_larger_than_the_result_needs(tools, result, width, positions):
    y = tensor([result])
    mlir = f"""func.func @main(%x: tensor<?xf32>, %w: tensor<3xf32>, %init: {y}) -> {y} {{
      %y = linalg.conv_1d ins(%x, %w : tensor<?xf32>, tensor<3xf32>) outs(%init : {y}) -> {y}
      return %y : {y}
    }}"""
    image = inputs_for(mlir, width)[0]
    assert_agrees(tools, mlir, inputs=[image, *inputs_for(mlir, positions)[1:]])


@pytest.mark.parametrize(
    ("step", "image"),
    [("tensor.cast", "tensor<2x5x4xf16>"), ("arith.extf", "tensor<?x5x4xf32>")],
)
def test_zeros_fold_from_before_a_cast(tools, step, image):
    w = tensor([3, 4, 4], image[-4:-1])
    y = tensor([2, 3, 4])
    mlir = f"""func.func @main(%x: tensor<?x3x4xf16>, %w: {w}, %init: {y}) -> {y} {{
      %zero = arith.constant 0.0 : f16
      %padded = tensor.pad %x low[0, 1, 0] high[0, 1, 0] {{
      ^bb0(%n: index, %i: index, %c: index):
        tensor.yield %zero : f16
      }} : tensor<?x3x4xf16> to tensor<?x5x4xf16>
      %image = {step} %padded : tensor<?x5x4xf16> to {image}
      %y = linalg.conv_1d_nwc_wcf ins(%image, %w : {image}, {w}) outs(%init : {y}) -> {y}
      return %y : {y}
    }}"""
    assert "tensor.pad" not in raised(tools, mlir)
    assert_agrees(tools, mlir, unknown=2)


@pytest.mark.parametrize("shape", [(3, 4, 5), ("?", 4, "?")])
def test_zeros_that_no_convolution_takes(tools, shape):
    x = tensor(shape)
    y = tensor([n if n == "?" else n + more for n, more in zip(shape, (1, 0, 5), strict=True)])
    mlir = f"""func.func @main(%x: {x}) -> {y} {{
      %zero = arith.constant 0.0 : f32
      %y = tensor.pad %x low[1, 0, 2] high[0, 0, 3] {{
      ^bb0(%i: index, %j: index, %k: index):
        tensor.yield %zero : f32
      }} : {x} to {y}
      return %y : {y}
    }}"""
    assert_agrees(tools, mlir, unknown=3)


SPREAD = """func.func @main(%x: tensor<2x4x3xf32>, %w: tensor<3x3x5xf32>) -> tensor<2x8x5xf32> {
  %zero = arith.constant 0.0 : f32
  %0 = tensor.empty() : tensor<3x3x5xf32>
  %reversed = linalg.generic {iterator_types = ["parallel", "parallel", "parallel"],
      indexing_maps = [affine_map<(r, i, o) -> (2 - r, i, o)>, affine_map<(r, i, o) -> (r, i, o)>]}
      ins(%w : tensor<3x3x5xf32>) outs(%0 : tensor<3x3x5xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<3x3x5xf32>
  %1 = tensor.empty() : tensor<2x10x3xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%1 : tensor<2x10x3xf32>) -> tensor<2x10x3xf32>
  %spread = tensor.insert_slice %x into %zeros[0, 1, 0] [2, 4, 3] [1, 2, 1]
      : tensor<2x4x3xf32> into tensor<2x10x3xf32>
  %2 = tensor.empty() : tensor<2x8x5xf32>
  %init = linalg.fill ins(%zero : f32) outs(%2 : tensor<2x8x5xf32>) -> tensor<2x8x5xf32>
  %y = linalg.conv_1d_nwc_wcf ins(%spread, %reversed : tensor<2x10x3xf32>, tensor<3x3x5xf32>)
      outs(%init : tensor<2x8x5xf32>) -> tensor<2x8x5xf32>
  return %y : tensor<2x8x5xf32>
}"""


@pytest.mark.parametrize("passes", ["--cse", "--linalg-generalize-named-ops"])
def test_a_spread_image_and_a_reversed_filter_are_a_transposed_convolution(tools, passes):
    mlir = tools.succeed(MLIR_OPT, passes, stdin=SPREAD)
    assert re.findall(r"= (\w+\.\w+)", raised(tools, mlir)) == ["convopt.conv_transpose"]
    assert_agrees(tools, mlir)


def test_calls_are_inlined(tools):
    mlir = layer("matmul", PRODUCTS["matmul"], after="\n%out = call @twice(%y) : ({0}) -> {0}")
    callees = """
    func.func private @twice(%x: !t) -> !t {
      %y = call @sum(%x, %x) : (!t, !t) -> !t
      return %y : !t
    }
    func.func private @sum(%x: !t, %y: !t) -> !t {
      %z = arith.addf %x, %y : !t
      return %z : !t
    }""".replace("!t", tensor([7, 3]))
    assert_agrees(tools, mlir + callees)
    assert kernels_of(tools, mlir + callees) == ["main_matmul"]
    endless = callees.replace("@sum(%x, %x) : (tensor<7x3xf32>, ", "@twice(%x) : (")
    assert "no recursion" in tools.refuse("conv-compile", tools.write(mlir + endless))


def test_zeros_around_a_crop_do_not_give_way_to_what_it_cut_off(tools):
    def padded(name, source, before):
        return f"""{name} = tensor.pad {source} low[2] high[1] {{
        ^bb0(%i: index):
          tensor.yield %zero : f32
        }} : tensor<{before}xf32> to tensor<{before + 3}xf32>"""

    assert_agrees(
        tools,
        f"""func.func @main(%x: tensor<9xf32>, %w: tensor<3xf32>, %init: tensor<6xf32>)
            -> tensor<6xf32> {{
          %zero = arith.constant 0.0 : f32
          %cut = tensor.extract_slice %x[3] [5] [1] : tensor<9xf32> to tensor<5xf32>
          {padded("%padded", "%cut", 5)}
          %y = linalg.conv_1d ins(%padded, %w : tensor<8xf32>, tensor<3xf32>)
              outs(%init : tensor<6xf32>) -> tensor<6xf32>
          return %y : tensor<6xf32>
        }}""",
    )


def test_named_elementwise_ops_fuse_and_are_checked(tools):
    after = """
  %a = linalg.elementwise kind=#linalg.elementwise_kind<abs> ins(%y : {0}) outs(%empty : {0}) -> {0}
  %s = linalg.add ins(%a, %y : {0}, {0}) outs(%empty : {0}) -> {0}
  %out = linalg.map {{ arith.mulf }} ins(%s, %y : {0}, {0}) outs(%empty : {0})"""
    mlir = layer("matmul", PRODUCTS["matmul"], after=after)
    assert_agrees(tools, mlir)
    assert kernels_of(tools, mlir) == ["main_matmul"]


NHWC = "conv_2d_nhwc_hwcf", CONVOLUTIONS["conv_2d_nhwc_hwcf"]
MATMUL = "generic", PRODUCTS["matmul"]


@pytest.mark.parametrize(
    ("mlir", "cause"),
    [
        (layer(*NHWC, types="f64 f64", pad=1), "element type f64 is not supported"),
        (layer(*NHWC, types="i8 i32"), "element type i8 is not supported"),
        (layer(*NHWC, steps=[(2**21, 1)], pad=1), "strides holds 2097152, but each must be"),
        (layer(*NHWC, unknown="c", pad=1), "channel count cannot be '?'"),
        (layer("matmul", MATMUL[1], types="f32 f16"), "its result is narrower than its input"),
        (layer(*MATMUL).replace("addf", "maximumf"), "something other than products"),
        (layer("generic", "ikc kj ij"), "loop d0 is no axis of a convolution or a matmul"),
        (layer("generic", "x s w").replace("s * 1", "s floordiv 2"), "is not stride * position"),
    ],
)
def test_what_cannot_be_compiled_is_named_by_the_tools_and_left_by_raising(tools, mlir, cause):
    line = mlir[: mlir.index("%y = ")].count("\n") + 1
    error = tools.refuse("conv-compile", tools.write(mlir).name)
    assert error.startswith(f"input.mlir:{line}:8: error: cannot compile 'linalg.")
    assert cause in error
    assert raised(tools, mlir) == tools.succeed("conv-opt", stdin=mlir)


def test_padding_that_is_not_zero_takes_a_kernel(tools):
    mlir = layer(*NHWC, pad=2).replace("constant 0.0", "constant 1.0")
    assert_agrees(tools, mlir)
    assert kernels_of(tools, mlir)[0] == "main_elementwise"


def test_every_tool_takes_linalg(tools):
    path = tools.write(layer(*NHWC, pad=2, after=RELU))
    assert "nvvm." in tools.succeed("conv-opt", path, "--convopt-pipeline")
    tools.succeed("conv-tune", path, "--trials=2")
    assert "predicted" in tools.succeed("conv-compile", path, "--explain")
    assert "run --convopt-import first" in tools.refuse("conv-opt", path, "--convopt-tile")
    assert "tile.launch" in tools.succeed("conv-opt", path, "--convopt-import", "--convopt-tile")
