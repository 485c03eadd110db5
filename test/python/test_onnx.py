"""The ONNX importer: files, errors, shapes, and what it recognises."""

import json
import re

import numpy as np
import onnx
import pytest

import convopt
from harness import ROOT
from onnx_harness import (
    OPS,
    assert_same,
    by_onnxruntime,
    check,
    launches,
    model_of,
    normal,
    run,
    save,
)

CLASSIFIER = """
(float[batch, 3, height, width] image) => (float[batch, 10] scores) {
  [stem] a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, w1)
  b = BatchNormalization(a, gamma, beta, mean, variance)
  c = Relu(b)
  d = Conv<pads = [1, 1, 1, 1]>(c, w2)
  e = Add(d, c)
  f = GlobalAveragePool(e)
  g = Flatten(f)
  scores = Gemm<transB = 1>(g, w3, bias)
}"""


def classifier(**changes):
    statistics = {name: normal(16, seed=len(name)) for name in ("gamma", "beta", "mean")}
    weights = {
        "w1": normal(16, 3, 3, 3),
        "w2": normal(16, 16, 3, 3, scale=0.1),
        "w3": normal(10, 16),
    }
    others = {"variance": normal(16) ** 2 + 0.5, "bias": normal(10)}
    return model_of(CLASSIFIER, **statistics | weights | others | changes)


def save_apart(tools, name="model.onnx"):
    (tools.folder / name).parent.mkdir(parents=True, exist_ok=True)
    keywords = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    return save(tools, classifier(), name, **keywords)


IMAGE = normal(2, 3, 9, 12)


@pytest.fixture
def scores(tools):
    return by_onnxruntime(save(tools, classifier(), "whole.onnx"), [IMAGE])


def test_the_manual_lists_every_op():
    table = (ROOT / "docs/onnx.md").read_text().partition("## Ops")[2].split("\n\n")[1]
    listed = [re.findall(r"`(\w+)`", row.split("|")[2]) for row in table.splitlines()]
    assert {op for row in listed for op in row} == OPS


def test_a_dim_param_is_a_named_size(tools):
    path = check(tools, classifier(), IMAGE)
    text = tools.succeed("conv-compile", path, "--explain=json", "--dim=batch=1:8")
    [function] = json.loads(text)["functions"]
    assert [size["name"] for size in function["sizes"]] == ["batch", "height", "width"]
    assert "elementwise" not in launches(tools, path)


def test_every_tool_takes_onnx(tools, scores):
    path = save(tools, classifier())
    assert tools.succeed("conv-tune", path, "--list-ops").count("conv") >= 2
    assert ".entry" in tools.succeed("conv-compile", path, "--emit=ptx")
    # What conv-opt prints is the whole model.
    assert_same(tools.run(tools.succeed("conv-opt", path), [IMAGE]), scores)


def test_python_and_the_c_api_take_onnx_and_see_new_weights(tools, scores):
    path, cache = save_apart(tools), tools.folder / "kernels"
    assert_same([convopt.compile(path, kernel_cache=cache, device="emulator")(IMAGE)], scores)
    data = tools.folder / "weights.bin"
    data.write_bytes(bytes(data.stat().st_size))
    assert not convopt.compile(path, kernel_cache=cache, device="emulator")(IMAGE).any()


@pytest.mark.parametrize(
    ("precision", "tolerance", "instruction"),
    [("tf32", 2e-3, "tf32.tf32"), ("f16", 2e-3, "f16.f16"), ("bf16", 2e-2, "bf16.bf16")],
)
def test_precision_keeps_the_inputs_and_outputs(tools, precision, tolerance, instruction):
    flags = f"--precision={precision}", "--target=a100"
    path = check(tools, classifier(), IMAGE, flags=(*flags, "--check"), tolerance=tolerance)
    assert instruction in tools.succeed("conv-compile", path, *flags)
    assert "elementwise" not in launches(tools, path, *flags)[1:]


def test_an_unknown_precision_is_refused(tools):
    error = tools.refuse("conv-compile", save(tools, classifier()), "--precision=f8")
    assert "--precision: 'f8' is not one of f32, tf32, f16, bf16" in error


def test_nodes_may_be_unsorted_and_unneeded(tools, scores):
    model = classifier()
    model.graph.node.reverse()
    model.graph.node.append(onnx.helper.make_node("NonZero", ["image"], ["unused"]))
    assert_same(run(tools, save(tools, model), [IMAGE]), scores)


def test_weights_may_be_typed_lists_and_among_the_inputs(tools, scores):
    model = classifier()
    for tensor in model.graph.initializer:
        tensor.float_data.extend(onnx.numpy_helper.to_array(tensor).flat)
        tensor.ClearField("raw_data")
        model.graph.input.insert(0, onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    assert_same(run(tools, save(tools, model, "no suffix"), [IMAGE]), scores)


# ---------------------------------------------------------------------------------------------
# External data
# ---------------------------------------------------------------------------------------------


def test_external_data_lies_beside_the_model(tools, scores):
    assert_same(run(tools, save_apart(tools, "models/a/model.onnx"), [IMAGE]), scores)


def test_a_hugging_face_cache_is_links_into_one_folder(tools, scores):
    path, blobs = save_apart(tools, "hub/snapshots/1/onnx/model.onnx"), tools.folder / "hub/blobs"
    blobs.mkdir()
    for number, file in enumerate(sorted(path.parent.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    assert_same(run(tools, path, [IMAGE]), scores)


@pytest.mark.parametrize(
    "location", ["../weights.bin", "a/../../weights.bin", "{}", "link", "up/weights.bin"]
)
def test_external_data_must_not_leave_the_folder(tools, location):
    path, outside = save_apart(tools, "inner/model.onnx"), tools.folder / "weights.bin"
    (path.parent / "weights.bin").rename(outside)
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to("..")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(outside)
    path.write_bytes(model.SerializeToString())
    error = tools.refuse("conv-compile", path)
    assert "node 'stem' (Conv): the data of 'w1' is in" in error
    assert "outside the model's folder" in error


def test_external_data_that_is_cut_or_missing(tools):
    path, data = save_apart(tools), tools.folder / "weights.bin"
    data.write_bytes(data.read_bytes()[:200])
    assert "of 'weights.bin', but that has only 200" in tools.refuse("conv-compile", path)
    data.unlink()
    assert "there is no such file" in tools.refuse("conv-compile", path)


def test_weights_are_copied_once(tools):
    def peak(columns):
        text = f"(float[1, 4096] x) => (float[1, {columns}] y) {{ y = Gemm<transB = 1>(x, w) }}"
        path = save(tools, model_of(text, w=np.ones((columns, 4096), "f4")))
        script = (
            "import os, sys; print(os.wait4(os.spawnvp(1, sys.argv[1], sys.argv[1:]), 0)[2][2])"
        )
        command = "conv-compile", path, "--emit=ptx", "-o", "out.ptx"
        return int(tools.succeed("python", "-c", script, *command)) * 1024

    # The file's own pages, and the program's copy.
    assert peak(8192) - peak(8) < 2.2 * 8192 * 4096 * 4


# ---------------------------------------------------------------------------------------------
# Errors
# ---------------------------------------------------------------------------------------------


def test_a_file_that_is_cut_anywhere_gets_one_error(tools):
    whole = classifier().SerializeToString()
    for length in [0, 1, 2, 40, 500, len(whole) // 2, len(whole) - 20]:
        (tools.folder / "cut.onnx").write_bytes(whole[:length])
        assert "cut.onnx: error: this is no whole ONNX" in tools.refuse("conv-compile", "cut.onnx")


def test_a_damaged_file_never_crashes(tools):
    small = {"w2": normal(16, 16, 3, 3)}
    whole, random = classifier(**small).SerializeToString(), np.random.default_rng(0)
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[random.choice([*range(420), *range(-130, 0)])] = random.integers(256)
        (tools.folder / "damaged.onnx").write_bytes(damaged)
        done = tools.attempt("conv-opt", "damaged.onnx", "-o", "/dev/null")
        assert (done.returncode, done.stderr.count("error: ")) in {(0, 0), (1, 1)}, done.stderr


def test_all_unsupported_ops_are_listed_at_once(tools):
    text = """(float[4] x) => (float[4] y) {
      [first] a = Hardmax(x)
      b = Hardmax(a)
      [second] c = com.microsoft.FastGelu(b)
      y = Det(c)
    }"""
    done = tools.attempt("conv-compile", save(tools, model_of(text)).name)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "model.onnx: error: 3 ops are not supported; export the model without them, "
        "or cut it there:",
        "  node 'first' (Hardmax), and 1 more",
        "  node 'second' (com.microsoft.FastGelu)",
        "  the Det node that gives 'y'",
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[n] y = Add(x, z)", "(Add): it needs 'z', but no node, input or initializer has"),
        ("[n] y = Relu(a) a = Relu(y)", "(Relu) depends on its own output"),
        ("[n] y = Add(x, w)", "(Add): the shapes [N, 4, 5, 5] and [8, 3, 3, 3] do not broadcast"),
        ("[n] y = Add(x, i)", "(Add): its inputs are f32 and i64, but must have one type"),
        ("[n] y = Conv(x, w)", "(Conv): the input has 4 channels, but the filter takes 3"),
        (
            "[n] y = Conv<strides = [0, 1]>(x, w)",
            "(Conv): strides is [0, 1], but must be 2 numbers",
        ),
        ("[n] y = Reshape(x, i)", "(Reshape): input 1 decides a shape, but is known only when"),
        ('[n] y = Einsum<equation = "abcc">(x)', "(Einsum): the term 'abcc' must be distinct"),
        ('[n] y = Einsum<equation = "abc">(x)', "(Einsum): the term 'abc' does not fit the shape"),
        ('[n] y = Einsum<equation = "a...->z">(x)', "(Einsum): the equation 'a...->z' needs"),
        ("[n] y = Softmax<axis = 4>(x)", "(Softmax): there is no axis 4 among 4"),
        ("[n] y = Transpose<perm = [0, 0, 1, 2]>(x)", "(Transpose): axis 0 is named twice"),
        (
            '[n] y = Resize<mode = "cubic">(x)',
            "(Resize): mode 'cubic' is not supported; use one of",
        ),
        ("a = Exp(x) [n] b = Exp(i) y = CastLike(b, a)", "(Exp): it does not take i64"),
    ],
)
def test_an_error_names_the_node(tools, body, words):
    text = f"(float[N, 4, 5, 5] x, int64[1] i) => (float[] y) {{ {body} }}"
    path = save(tools, model_of(text, w=normal(8, 3, 3, 3)))
    assert f"model.onnx: error: node 'n' {words}" in tools.refuse("conv-compile", path)


def test_a_weight_of_the_wrong_length(tools):
    model = classifier()
    [w1] = (tensor for tensor in model.graph.initializer if tensor.name == "w1")
    w1.raw_data = w1.raw_data[:-4]
    error = tools.refuse("conv-compile", save(tools, model))
    assert "node 'stem' (Conv): 'w1' has 432 elements of float, which take 1728 bytes" in error


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("model.pt2", "PK\3\4", 'convopt.export(torch.export.load("model.pt2"), "model.mlir")'),
        ("model.onnx", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_other_files_are_told_what_to_do(tools, name, start, words):
    for tool in ("conv-compile", "conv-opt", "conv-run", "conv-tune"):
        assert words in tools.refuse(tool, tools.write(start, name).name)


# ---------------------------------------------------------------------------------------------
# Shapes
# ---------------------------------------------------------------------------------------------


def test_shape_arithmetic_leaves_no_kernel(tools):
    text = """(float[B, L, 24] x) => (float[B, M, 8] y) {
      shape = Shape(x)
      batch = Gather(shape, zero)
      length = Slice(shape, one, two)
      width = Gather(shape, two)
      third = Div(width, three)
      rows = Mul(length, three)
      first = Unsqueeze(batch, origin)
      parts = Concat<axis = 0>(open, rows, third)
      isOpen = Equal(parts, open)
      chosen = Where(isOpen, first, parts)
      a = MatMul(x, w)
      y = Reshape(a, chosen)
    }"""
    numbers = {"zero": 0, "origin": [0], "one": [1], "two": [2], "three": [3], "open": [-1]}
    path = check(tools, model_of(text, w=normal(24, 24), **numbers), normal(2, 5, 24))
    assert launches(tools, path) == ["matmul"]


def test_a_size_may_be_a_value(tools):
    text = """(float[N, L] x) => (float[N, L] y, int64[2] shape, int64[L] places) {
      shape = Shape(x)
      length = Gather(shape, one)
      real = Cast<to = 1>(length)
      root = Sqrt(real)
      y = Div(x, root)
      start = Neg(length)
      places = Range(start, zero, one)
    }"""
    check(tools, model_of(text, zero=0, one=1), normal(3, 7))


def test_a_bound_of_one_value_makes_a_constant(tools):
    text = """(float[1, 3, H, 8] x) => (float[] y) {
      y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)
    }"""
    model = model_of(text, w=normal(4, 3, 3, 3))
    assert "fix that with --dim=NAME=SIZE" in tools.refuse("conv-compile", save(tools, model))
    check(tools, model, normal(1, 3, 6, 8), flags=["--dim=H=6:6"])


def test_functions_and_known_branches_are_inlined(tools):
    text = """(float[N, 4] x) => (float[N, 4] y) {
      a = local.leak<slope = 0.25>(x)
      width = Shape<start = 1>(x)
      isWide = Greater(width, two)
      y = If<then_branch = yes () => (float[N, 4] b) { b = local.leak<slope = 3.0>(a) },
             else_branch = no () => (float[N, 4] c) { c = Hardmax(a) }>(isWide)
    }
    <domain: "local", opset_import: ["" : 18]>
    leak<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    check(tools, model_of(text, two=[2]), normal(3, 4))


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = Resize(x, , s)", {"s": np.float32([1, 1, 2, 1.5])}),
        ('y = Resize<mode = "linear">(x, , s)', {"s": np.float32([1, 1, 0.5, 3])}),
        ('y = Pad<mode = "reflect">(x, p)', {"p": [0, 0, 1, 2, 0, 0, 3, 0]}),
        ('y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', {}),
        ("y = SpaceToDepth<blocksize = 2>(x)", {}),
        ("a, b = Split<axis = 3, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)", {}),
        (
            "y = Slice(x, a, b, c, d)",
            {"a": [-1, 1], "b": [-(2**63), -1], "c": [2, 3], "d": [-2, 1]},
        ),
        ("y = Tile(x, r)", {"r": [2, 1, 1, 3]}),
        ("y = Trilu<upper = 0>(x, k)", {"k": 1}),
        ("y = Gather<axis = 2>(x, i)", {"i": [[0, -1], [2, 2]]}),
        ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)", {}),
        (
            "y = ConvTranspose<strides = [2, 2], output_padding = [1, 0]>(x, w)",
            {"w": normal(8, 3, 3, 3)},
        ),
    ],
    ids=lambda each: each.partition("(")[0].split("= ", 1)[1] if isinstance(each, str) else "",
)
def test_ops_take_run_time_sizes(tools, body, constants):
    text = f"(float[N, 8, H, W] x) => (float[] y) {{ {body} }}"
    check(tools, model_of(text, **constants), normal(2, 8, 6, 10))


# ---------------------------------------------------------------------------------------------
# What exporters spell out
# ---------------------------------------------------------------------------------------------

SCORES = {
    "divided": "p = MatMul(q, t) s = Div(p, four) m = Add(s, mask)",
    "on the factors": "a = Mul(q, half) b = Mul(t, half) s = MatMul(a, b) m = Add(mask, s)",
    "chosen": "s = MatMul(q, t) seen = Greater(mask, half) m = Where(seen, s, lowest)",
}


@pytest.mark.parametrize("scores", SCORES.values(), ids=SCORES)
def test_attention_is_recognised(tools, scores):
    text = f"""(float[B, 2, M, 16] q, float[B, 2, N, 16] k, float[B, 2, N, 8] v,
        float[B, 1, 1, N] mask) => (float[B, 2, M, 8] y) {{
      t = Transpose<perm = [0, 1, 3, 2]>(k)
      {scores}
      w = Softmax(m)
      isLost = IsNaN(w)
      kept = Where(isLost, zero, w)
      y = MatMul(kept, v)
    }}"""
    numbers = {"zero": 0, "half": 0.5, "four": 4, "lowest": np.finfo("f4").min}
    model = model_of(text, **{name: np.float32(n) for name, n in numbers.items()})
    shapes = (3, 2, 5, 16), (3, 2, 9, 16), (3, 2, 9, 8), (3, 1, 1, 9)
    kernels = launches(tools, check(tools, model, *(normal(*shape) for shape in shapes)))
    assert "attention" in kernels
    assert not {"matmul", "softmax"} & {*kernels}


def test_a_layer_norm_and_gelu_take_one_kernel(tools):
    text = """(float[N, 48] x) => (float[N, 48] y) {
      mean = ReduceMean<axes = [-1]>(x)
      centred = Sub(x, mean)
      squares = Pow(centred, two)
      variance = ReduceMean<axes = [-1]>(squares)
      safe = Add(variance, epsilon)
      deviation = Sqrt(safe)
      normal = Div(centred, deviation)
      scaled = Mul(normal, gamma)
      a = Div(scaled, root)
      b = Erf(a)
      c = Add(b, one)
      d = Mul(scaled, c)
      y = Div(d, two)
    }"""
    numbers = {"one": 1, "two": 2, "root": 2**0.5, "epsilon": 1e-5}
    model = model_of(text, 11, gamma=normal(48), **{k: np.float32(n) for k, n in numbers.items()})
    [kernel] = launches(tools, check(tools, model, normal(5, 48) + 3))
    assert "norm" in kernel


@pytest.mark.parametrize(
    "equation",
    [
        "bid,bjd->bij",
        "bhwc,hkc->bhwk",
        "bchw,bkc->bkhw",
        "...d,...d",
        "...ij,jk",
        "ij,jk,kc->ci",
        "bi,bj->bji",
        "bij,k->jb",
        "k,k",
        "bdc",
    ],
)
def test_einsum(tools, equation):
    extents = {"b": 2, "h": 3, "w": 4, "i": 5, "j": 6, "k": 7, "c": 8, "d": 16}
    terms = equation.partition("->")[0].replace("...", "bh").split(",")
    inputs = [normal(*map(extents.get, term), seed=seed) for seed, term in enumerate(terms)]
    names = ["x", "z", "w"][: len(terms)]
    declared = [
        f"float[{', '.join(n if n in 'bi' else str(extents[n]) for n in term)}] {name}"
        for term, name in zip(terms, names, strict=True)
    ]
    text = f"""({", ".join(declared)}) => (float[] y) {{
      y = Einsum<equation = "{equation}">({", ".join(names)})
    }}"""
    ours = run(tools, save(tools, model_of(text)), inputs, "--check")
    assert_same(ours, [np.einsum(equation, *inputs)], 2e-5)


@pytest.mark.parametrize("precision", [[], ["--precision=bf16"]])
def test_counts_and_places_are_exact_in_any_precision(tools, precision):
    text = """(float[B, 700] x) => (int64[B, 700] counts, int64[B] place, float[B, 8] y) {
      y = MatMul(x, zeros)
      isPositive = Greater(x, zero)
      ones = Cast<to = 7>(isPositive)
      counts = CumSum(ones, one)
      place = ArgMax<axis = 1, keepdims = 0>(x)
    }"""
    x = np.sign(normal(2, 700))
    x[0, 601] = x[1, 333] = 2.001
    model = model_of(text, zero=np.float32(0), one=np.int64(1), zeros=np.zeros((700, 8), "f"))
    check(tools, model, x, flags=precision, tolerance=0)


@pytest.mark.parametrize("extents", ["3, 7", "H, W"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_pytorch_half_pixel_takes_a_single_output_from_the_start(tools, extents, mode):
    text = f"""(float[1, 2, {extents}] x) => (float[] y) {{
      y = Resize<mode = "{mode}", coordinate_transformation_mode = "pytorch_half_pixel">
          (x, , scales)
    }}"""
    check(tools, model_of(text, scales=np.float32([1, 1, 0.5, 0.5])), normal(1, 2, 3, 7))


def test_a_tensor_is_copied_into_each_of_two_equal_concatenations(tools):
    text = """(float[1, 16, 8, 8] x) => (float[] y, float[] z) {
      a = Tanh(x)
      b = Relu(x)
      xa = Concat<axis = 1>(x, a)
      xb = Concat<axis = 1>(x, b)
      y = Conv(xa, w)
      z = Conv(xb, w)
    }"""
    check(tools, model_of(text, w=normal(8, 32, 1, 1)), normal(1, 16, 8, 8))


GEGLU = """p = MatMul(x, w) q = Add(b, p) v, g = Split<axis=-1, num_outputs=2>(q)
           r = Relu(g) gated = Mul(v, r)"""


def test_a_bias_of_its_own_does_not_hide_a_gate(tools):
    text = f"(float[N,20,64] x) => (float[N,20,96] gated) {{ {GEGLU} }}"
    model = model_of(text, w=normal(64, 192), b=normal(192))
    path = check(tools, model, normal(2, 20, 64), flags=["--precision=f16"], tolerance=4e-3)
    # The first converts the input.
    assert launches(tools, path, "--precision=f16", "--dim=N=2") == ["elementwise", "matmul"]


def test_the_work_after_a_gate_is_not_a_prologue_too(tools):
    text = f"""(float[1,64,64] x) => (float[1,32,8,8] y) {{ {GEGLU}
      t = Transpose<perm=[0,2,1]>(gated) image = Reshape(t, shape) a = Add(image, c) h = Relu(a)
      y = Conv<pads=[1,1,1,1]>(h, f) }}"""
    weights = {"w": normal(64, 128), "b": normal(128), "c": normal(64, 1, 1)}
    model = model_of(text, **weights, f=normal(32, 64, 3, 3), shape=[1, 64, 8, 8])
    flags = ["--precision=f16", "--target=h100"]
    check(tools, model, normal(1, 64, 64), flags=flags, tolerance=4e-3)


def test_a_gate_keeps_a_depthwise_layer_from_its_pair(tools):
    text = f"""(float[1,1024,64] x, float[1,32,32,32] z) => (float[1,32,32,32] y) {{
      d = Conv<group=32, pads=[1,1,1,1]>(z, taps) {GEGLU}
      t = Transpose<perm=[0,2,1]>(gated) image = Reshape(t, shape) a = Add(d, image)
      y = Conv(a, f) }}"""
    weights = {"w": normal(64, 64), "b": normal(64), "taps": normal(32, 1, 3, 3)}
    model = model_of(text, **weights, f=normal(32, 32, 1, 1), shape=[1, 32, 32, 32])
    flags = ["--precision=f16", "--target=h100"]
    check(tools, model, normal(1, 1024, 64), normal(1, 32, 32, 32), flags=flags, tolerance=4e-3)
