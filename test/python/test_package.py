"""The Python package on NumPy arrays, with the emulator as device."""

import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convopt
from convopt import _library
from harness import ROOT
from layers import DYNAMIC, answer, conv, operands


@pytest.fixture(autouse=True)
def private_cache(tools, monkeypatch):
    monkeypatch.setenv("CONVOPT_CACHE", str(tools.cache))


def emulated(text, **options):
    return convopt.compile(text, **{"device": "emulator", "target": "sm_80"} | options)


def identity(tensor, attributes=""):
    return f"func.func @main(%x: {tensor} {{{attributes}}}) -> {tensor} {{ return %x : {tensor} }}"


@pytest.mark.parametrize(
    ("dtype", "seen"), [("f16", np.float16), ("f32", np.float32), ("bf16", np.float32)]
)
def test_computes_a_convolution(dtype, seen):
    x, w = (array.astype(seen) for array in operands())
    y = emulated(conv(dtype=dtype))(x, w)
    assert y.dtype == seen
    np.testing.assert_array_equal(y, answer(x, w))


def test_counts_every_kernel_that_it_launches():
    function = emulated(conv(), config={"im2win": "global", "split_k": 1})
    launches = function.explain()["functions"][0]["launches"]
    before = convopt.stats()["launches"]
    np.testing.assert_array_equal(function(*operands()), answer(*operands()))
    assert convopt.stats()["launches"] - before == len(launches) > 1


def test_one_function_serves_many_sizes():
    function = emulated(DYNAMIC)
    for image in [(1, 9, 5, 16), (3, 9, 12, 16), (1, 9, 5, 16)]:
        x, w = operands(image)
        np.testing.assert_array_equal(function(x, w), answer(x, w))


def test_an_empty_batch_launches_nothing():
    function, before = emulated(DYNAMIC), convopt.stats()["launches"]
    assert function(*operands((0, 9, 5, 16))).shape == (0, 9, 5, 32)
    assert convopt.stats()["launches"] == before


def test_takes_any_memory_order_and_byte_order():
    x, w = operands()
    y = emulated(conv())(np.asfortranarray(x)[::-1], w.astype(">f2"))
    np.testing.assert_array_equal(y, answer(x[::-1], w))


def test_lays_out_strided_arguments_and_results():
    text = conv(
        input_attributes="convopt.strides = [2592, 288, 32, 1]",
        result_attributes="convopt.strides = [5184, 576, 64, 1]",
    )
    np.testing.assert_array_equal(emulated(text)(*operands()), answer(*operands()))


def test_a_broadcast_argument_must_repeat():
    function = emulated(conv(input_attributes="convopt.strides = [0, 144, 16, 1]"))
    x, w = operands()
    repeated = np.broadcast_to(x[:1], x.shape)
    np.testing.assert_array_equal(function(repeated, w), answer(repeated, w))
    with pytest.raises(ValueError, match="argument 0 has different values"):
        function(x, w)


def test_rounds_to_the_nearest_bf16_and_ties_to_even():
    step, greatest = 2.0**-7, np.finfo(np.float32).max
    nan_with_low_bits = np.uint32(0x7F800001).view(np.float32)
    given = [1 + step / 2, 1 + 1.5 * step, -1 - 0.51 * step, greatest, -np.inf, nan_with_low_bits]
    rounded = emulated(identity("tensor<6xbf16>"))(np.array(given, np.float32))
    np.testing.assert_array_equal(rounded, [1, 1 + 2 * step, -1 - step, np.inf, -np.inf, np.nan])


def test_gives_several_results_as_a_tuple():
    types = "tensor<2xf32>, tensor<3xf16>"
    text = f"""func.func @swap(%a: tensor<3xf16>, %b: tensor<2xf32>) -> ({types}) {{
      return %b, %a : {types}
    }}"""
    results = emulated(text)(np.arange(3, dtype=np.float16), np.ones(2, np.float32))
    assert isinstance(results, tuple)
    assert [result.tolist() for result in results] == [[1, 1], [0, 1, 2]]


def test_finds_a_function_by_name():
    text = conv(name="wide") + conv(name="narrow", outputs=8)
    assert emulated(text, function="narrow")(*operands(outputs=8)).shape == (2, 9, 9, 8)
    with pytest.raises(ValueError, match="missing"):
        emulated(text, function="missing")


def test_threads_share_a_function():
    function, cases = emulated(DYNAMIC), [operands((1, 9, width, 16)) for width in range(3, 11)]
    with ThreadPoolExecutor(4) as pool:
        for y, (x, w) in zip(pool.map(lambda case: function(*case), cases), cases, strict=True):
            np.testing.assert_array_equal(y, answer(x, w))


def test_shows_what_it_compiled(tools):
    function = emulated(conv(), target="sm_86", config="tile_m=64")
    assert function.device == "emulator"
    assert function.ptx() == tools.ptx(conv(), "--target=sm_86", "--config=tile_m=64")
    assert function.cubin().startswith(b"\x7fELF")
    assert function.explain() == tools.explain(conv(), "--target=sm_86", "--config=tile_m=64")
    assert convopt.version() in tools.succeed("conv-run", "--version")


X, W = operands()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ([X], TypeError, "@main takes 2 argument(s), but got 1"),
        ([X, W.tolist()], TypeError, "all PyTorch tensors, but are ndarray, list"),
        ([X, W.astype(float)], TypeError, "argument 1 is float64, but @main takes f16"),
        ([X[0], W], ValueError, "has shape (9, 9, 16), but @main takes (n, 9, w, 16)"),
        ([X[:, :8], W], ValueError, "has shape (2, 8, 9, 16), but @main takes (2, 9, 9, 16)"),
        ([X[:, :, :3], W], ValueError, "the size 'w' is 3, but must be at least 4"),
    ],
)
def test_refuses_wrong_arguments(arguments, kind, message):
    function, before = emulated(DYNAMIC, dims={"w": (4, 64)}), convopt.stats()["launches"]
    with pytest.raises(kind, match=re.escape(message)):
        function(*arguments)
    assert convopt.stats()["launches"] == before


@pytest.mark.parametrize(
    ("text", "options", "kind", "message"),
    [
        ("func.func @", {}, convopt.CompileError, r":1:\d+: error: "),
        (conv().encode(), {}, TypeError, "or a file's Path, not bytes"),
        (conv(), {"target": "sm_1"}, ValueError, "unknown target 'sm_1'"),
        (conv(), {"config": {"tiles": 2}}, ValueError, "unknown configuration key 'tiles'"),
        (conv(dtype="f32"), {"config": "atom=mma"}, convopt.CompileError, "TF32"),
        (conv(), {"require_tuned": True}, convopt.CompileError, "not measured"),
        (conv(), {"device": "gpu"}, ValueError, "'gpu' is not one of auto, cuda"),
        (conv(), {"device": "cuda:99"}, convopt.DeviceError, "no device 99|driver"),
    ],
    ids=["syntax", "bytes", "target", "key", "pin", "untuned", "device", "ordinal"],
)
def test_refuses_to_compile(text, options, kind, message):
    with pytest.raises(kind, match=message):
        emulated(text, **options)


def test_a_broken_cache_is_a_warning(tools):
    broken = tools.write("not a database" * 100, "broken.sqlite")
    with pytest.warns(UserWarning, match="compiling without it"):
        function = emulated(conv(), cache=broken)
    np.testing.assert_array_equal(function(X, W), answer(X, W))


def test_declares_functions_as_the_header_does():
    header = (ROOT / "include/convopt-c/ConvOpt.h").read_text()
    assert f"#define CONVOPT_API_VERSION {_library.API_VERSION}\n" in header
    for name, (result, parameters) in _library._SIGNATURES.items():
        returned, listed = re.search(rf"^(.*)convopt{name}\(([^)]*)\);", header, re.M).groups()
        assert ("ConvOptStatus" in returned) == (result is _library._Status), name
        declared = [] if listed == "void" else listed.split(",")
        pointers = [bool(re.search("^LP_|_p$", kind.__name__)) for kind in parameters]
        assert pointers == ["*" in parameter for parameter in declared], name


def test_says_where_it_looked_for_the_library(tools):
    # Other workers may be writing into a __pycache__.
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "python/convopt", tools.folder / "python/convopt", ignore=ignored)
    settings = {"PYTHONPATH": "python", "CONVOPT_BUILD_DIR": "elsewhere"}
    done = tools.attempt(sys.executable, "-c", "import convopt; convopt.stats()", env=settings)
    assert re.search(r"no lib/libconvopt.so in .*elsewhere; run scripts/build", done.stderr)


def test_the_example_in_the_docs_runs_without_pytorch(tools):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    script = tools.write(f"{example}\nimport sys\nassert 'torch' not in sys.modules", "example.py")
    printed = tools.succeed(sys.executable, script, env={"PYTHONPATH": str(ROOT / "python")})
    assert printed.strip() == example.rpartition("# ")[2].strip()
