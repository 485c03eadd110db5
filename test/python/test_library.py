"""conv-compile --emit=library: what it writes, and what it refuses."""

import ctypes
import json
import re
from pathlib import Path

import pytest

from benchmarks.suites import SUITES
from harness import BUILD, EMULATOR, ROOT, Tools
from test_weights import PRODUCTS

LAYER = """!x = tensor<?x4x4x4xf32>
!w = tensor<8x4x3x3xf32>
!y = tensor<?x8x2x2xf32>
func.func @main(%x: !x {convopt.dims = ["n", "", "", ""]}, %w: !w {convopt.weight},
                %b: tensor<8xf32> {convopt.weight}) -> !y {
  %y = convopt.conv %x, %w bias(%b : tensor<8xf32>) : (!x, !w) -> !y
  return %y : !y
}"""
CONSTANTS = """!m = tensor<16x16xf32>
func.func @main(%x: !m) -> !m {
  %c = arith.constant dense<0.25> : !m
  %ones = convopt.matmul %c, %c : (!m, !m) -> !m
  %y = convopt.matmul %x, %ones : (!m, !m) -> !m
  return %y : !m
}
func.func @copy(%x: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> { return %x : tensor<?x?x?xf32> }"""
FILES = ["libmodel.a", "libmodel.so", "model.h", "modelConfig.cmake"]
SANITIZERS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
ON_EMULATOR = {"LD_LIBRARY_PATH": str(EMULATOR.parent)}


def generate(tools, mlir, *flags, path="out/model", env=None):
    command = ["conv-compile", "-", "--emit=library", "-o", path, *flags]
    return tools.succeed(*command, stdin=mlir, env=env)


def identity(name, size="n"):
    x = "tensor<?xf32>"
    return f"""func.func @"{name}"(%x: {x} {{convopt.dims = ["{size}"]}}) -> {x} {{
      return %x : {x}
    }}"""


@pytest.fixture(scope="module")
def embedding(tmp_path_factory):
    tools = Tools(tmp_path_factory.mktemp("embedding"))
    env = {"CFLAGS": f"{SANITIZERS} -O0 -Wall -Wextra -Werror"}
    targets = "--target=l4,rtx4090,sm_80,a30,h100,h100pcie,sm_103a,sm_110"
    flags = [targets, "--dim=n=0:2:16", "--config=im2win=global,split_k=1"]
    generate(tools, LAYER, *flags, path="first", env=env)
    generate(tools, CONSTANTS, "--target=sm_75,sm_80", "--config=split_k=1", path="second", env=env)
    source, wraps = Path(__file__).parent / "c/embedding.c", "-Wl,--wrap=dlopen,--wrap=dlsym"
    # Where the kernel randomises 32 bits of an address, a PIE may land in ASan's shadow memory.
    libraries = ["libfirst.a", "libsecond.a", "-pthread", "-ldl", "-no-pie"]
    tools.succeed("cc", *env["CFLAGS"].split(), "-I.", source, *libraries, wraps, "-o", "embedding")
    return tools


@pytest.mark.parametrize(
    "test", ["threads", "contexts", "libraries", "creation-errors", "call-errors", "picking"]
)
def test_embedded_under_sanitizers(embedding, test):
    assert embedding.succeed("./embedding", test, env=ON_EMULATOR) == f"{test} passed\n"


def test_needs_only_libc_and_exports_only_its_interface(tools):
    generate(tools, LAYER)
    assert sorted(path.name for path in (tools.folder / "out").iterdir()) == FILES
    needed = re.findall(r"NEEDED.*\[(\w+)", tools.succeed("readelf", "-d", "out/libmodel.so"))
    assert set(needed) <= {"libc", "libdl", "ld"}
    names = "create destroy target status_string last_error main main_workspace_size main_prepare"
    interface = {f"model_{name}" for name in [*names.split(), "main_packed_size"]}
    for library in ("out/libmodel.a", "out/libmodel.so"):
        symbols = tools.succeed("nm", "--extern-only", "--defined-only", "-j", library)
        assert set(symbols.split()) == interface
    used = tools.succeed("nm", "--undefined-only", "-j", "out/libmodel.a").split()
    libc = {"calloc", "free", "dlopen", "dlsym", "snprintf", "memcpy", "memset"}
    assert {name for name in used if not name.startswith("_")} <= libc


@pytest.mark.parametrize("compiler", ["cc", "clang-22"])
def test_the_same_inputs_give_the_same_bytes(tools, compiler):
    (tools.folder / "other, tmp").mkdir()
    flags = ["--target=sm_80,h100", "--dim=n=0:1:8"]
    generate(tools, LAYER, *flags, env={"CC": compiler})
    env = {"CC": compiler, "TMPDIR": str(tools.folder / "other, tmp")}
    generate(tools, LAYER, *flags, path="else/where/model", env=env)
    for name in FILES:
        assert (tools.folder / "out" / name).read_bytes() == (
            tools.folder / "else/where" / name
        ).read_bytes()


def test_the_header_is_c99_and_cxx_and_says_what_a_caller_needs(tools):
    strided = LAYER.replace(
        "%w: !w {", "%w: !w {convopt.strides = [40, 9, 3, 1], convopt.align = 4, "
    )
    generate(tools, strided, "--target=sm_80,sm_90a", "--dim=n=1:32")
    for language in (["-xc", "-std=c99"], ["-xc++", "-std=c++11"]):
        tools.succeed(
            "cc", *language, "-pedantic", "-Wall", "-Werror", "-fsyntax-only", "out/model.h"
        )
    header = " ".join((tools.folder / "out/model.h").read_text().split())
    for sentence in (
        "sm_80 driver 495 (CUDA 11.5) or later; 0 of 1 kernels tuned",
        "sm_90a driver 525 (CUDA 12.0) or later",
        "#define MODEL_MIN_CUDA_VERSION 11050",
        "arg0 f32 [dim_n, 4, 4, 4], nchw, dense row-major, aligned to 16 bytes",
        "arg1 f32 [8, 4, 3, 3], oihw, with strides [40, 9, 3, 1] in elements, aligned to 4 bytes",
        "aligned to 4 bytes; a weight",
        "dim_n from 1 to 32",
        "int model_main(model_context *context, const void *arg0, const void *packed, "
        "void *result0, int64_t dim_n, void *workspace, void *stream);",
    ):
        assert sentence in header


def test_the_header_states_what_calls_require_beyond_the_ranges(tools):
    x, w, y = "tensor<1x4x?x4xf32>", "tensor<8x4x3x3xf32>", "tensor<1x8x?x2xf32>"
    mlir = f"""func.func @main(%x: {x} {{convopt.dims = ["", "", "h", ""]}}, %w: {w}) -> {y} {{
      %y = convopt.conv %x, %w : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    generate(tools, mlir, "--dim=h=0:8:20", "--target=sm_80,sm_86")
    header = " ".join((tools.folder / "out/model.h").read_text().split())
    assert "dim_h from 0 to 20" in header
    assert header.count('dim_h, "the padded input height", is at least 3 ') == 1

    generate(tools, mlir, "--dim=h=3:20")
    assert "may be refused" not in (tools.folder / "out/model.h").read_text()


def test_cmake_hands_on_its_c_flags_and_sysroot(tools):
    tools.write(identity("main"))
    tools.write('#!/bin/sh\necho "$@" >>"$0.log"\nexec cc "$@"', "logging-cc").chmod(0o755)
    (tools.folder / "a root").symlink_to("/")
    tools.write(
        f"""cmake_minimum_required(VERSION 3.20)
        project(user C)
        add_executable(ConvOpt::conv-compile IMPORTED)
        set_target_properties(ConvOpt::conv-compile PROPERTIES
          IMPORTED_LOCATION "{BUILD}/bin/conv-compile")
        include("{ROOT}/cmake/ConvOptAddLibrary.cmake")
        convopt_add_library(model input.mlir)""",
        "CMakeLists.txt",
    )
    compiler, root = tools.folder / "logging-cc", tools.folder / "a root"
    settings = f"C_COMPILER={compiler}", "C_FLAGS=-DONE -DTWO", f"SYSROOT={root}"
    tools.succeed("cmake", "-GNinja", "-B", "b", *(f"-DCMAKE_{each}" for each in settings))
    tools.succeed("cmake", "--build", "b")
    *_, compiling, linking = (tools.folder / "logging-cc.log").read_text().splitlines()
    assert "library.c" in compiling
    assert all(f"-DONE -DTWO --sysroot={root} " in line for line in (compiling, linking))


@pytest.mark.parametrize(("name", "shared"), [("model", "shared"), ("shared", "dynamic")])
def test_the_package_file_gives_both_libraries(tools, name, shared):
    generate(tools, identity("main"), path=f"out/{name}")
    tools.write(f"#include <{name}.h>\nint main() {{ return !*{name}_status_string(0); }}", "a.c")
    tools.write(
        f"""cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package({name} REQUIRED)
        foreach(kind {name} {shared})
          add_executable(with_${{kind}} a.c)
          target_link_libraries(with_${{kind}} {name}::${{kind}})
        endforeach()""",
        "CMakeLists.txt",
    )
    (tools.folder / "out").rename(tools.folder / "moved")
    tools.succeed("cmake", "-GNinja", "-B", "b", f"-DCMAKE_PREFIX_PATH={tools.folder}/moved")
    tools.succeed("cmake", "--build", "b")
    tools.succeed(f"b/with_{name}")
    tools.succeed(f"b/with_{shared}")


def test_names_stay_text(tools, driver):
    size = r"*/ \22??/\0A%s"
    generate(tools, identity("a.b */ #error é", size) + identity("int"), path="my-model")
    library = ctypes.CDLL(str(tools.folder / "libmy-model.so"))
    assert library.my_model_int
    context = ctypes.c_void_p()
    assert library.my_model_create(ctypes.byref(context)) == 0
    assert library.my_model_a_b_____error____workspace_size(context, ctypes.c_int64(-1)) == 0
    library.my_model_last_error.restype = ctypes.c_char_p
    assert library.my_model_last_error().startswith(b"the size '*/ \"??/\n%s' is -1")
    library.my_model_destroy(context)


def test_names_that_are_not_utf8_are_mended_in_json(tools):
    mlir = identity(r"f\FF", r"n\C3")
    for flags in [], ["--emit=library", "-o", "model", "--target=sm_80,sm_86"]:
        explained = tools.explain(mlir, *flags)
        [function] = explained.get("targets", [explained])[0]["functions"]
        assert function["name"] == "f\ufffd"
        assert function["results"][0]["shape"] == [function["sizes"][0]["name"]] == ["n\ufffd"]


def kernels_in(tools):
    return (tools.folder / "out/libmodel.so").read_bytes().count(b".visible .entry")


def test_identical_kernels_and_constants_are_stored_once(tools):
    generate(tools, PRODUCTS, "--target=a100,sm_80", "--config=split_k=1")
    # Of eight, and two only because the product of %c and %c takes a pointer less.
    assert kernels_in(tools) == 2
    quarters = b"\x00\x00\x80\x3e" * 256
    assert (tools.folder / "out/libmodel.so").read_bytes().count(quarters) == 1


LARGE_TILES = "--config=im2win=off,atom=fma,tile_m=128,tile_n=128,tile_k=32,stages=4"


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        (["--target=sm_80,sm_90a", "--config=stages=2"], ["sm_80", "sm_90a"]),
        (["--target=sm_90a"], ["sm_90a", "fallback"]),
        (["--target=sm_90a", "--no-fallback"], ["sm_90a"]),
        (["--target=sm_80", LARGE_TILES], ["sm_80", "fallback"]),
    ],
)
def test_a_fallback_is_added_where_no_target_is_portable(tools, driver, flags, targets):
    explained = json.loads(generate(tools, LAYER, "--explain=json", *flags))["targets"]
    assert ["fallback" if t["fallback"] else t["target"] for t in explained] == targets
    assert ["registers" in t["kernels"][-1] for t in explained] == [
        t != "fallback" for t in targets
    ]

    library, context = ctypes.CDLL(str(tools.folder / "out/libmodel.so")), ctypes.c_void_p()
    library.model_target.restype = ctypes.c_char_p
    driver.play("sm_120")
    library.model_create(ctypes.byref(context))
    portable = [name for name in targets if name != "sm_90a"]
    assert library.model_target(context).decode() == (portable[-1] if portable else "")
    library.model_destroy(context)


def test_require_tuned_lets_no_untuned_kernel_ship(tools):
    source, flags = tools.write(LAYER), ["--target=sm_90a", "--dim=n=0:1:8"]
    command = [
        "conv-compile",
        source,
        "--emit=library",
        "-o",
        "out/model",
        "--require-tuned",
        *flags,
    ]
    assert "not measured" in tools.refuse(*command)

    tools.succeed("conv-tune", source, "--trials=1", "--device=emulator", *flags)
    entries = [json.loads(line) for line in tools.succeed("conv-tune", "--export=-").splitlines()]
    assert len(entries) == 2
    measured = [json.dumps(entry | {"origin": "measured"}) for entry in entries]
    tools.succeed("conv-tune", "--import=-", stdin=measured[0])
    assert "not measured" in tools.refuse(*command)
    tools.succeed("conv-tune", "--import=-", stdin=measured[1])
    done = tools.attempt(*command)
    assert (done.returncode, "fallback is left out" in done.stderr) == (0, True)
    assert "fallback" not in (tools.folder / "out/model.h").read_text()


@pytest.mark.parametrize(
    ("mlir", "flags", "env", "message"),
    [
        (identity("create"), [], {}, "needs the C name model_create, but so does the library"),
        (identity("a.b") + identity("a_b"), [], {}, 'but so does the function "a.b"'),
        (identity("f") + identity("f_workspace_size"), [], {}, "model_f_workspace_size"),
        (identity("SUCCESS"), ["-o", "NET"], {}, "name NET_SUCCESS, but so does the library"),
        (identity("CONVOPT_H"), [], {}, "name model_CONVOPT_H, but so does the library"),
        (identity("cast"), ["-o", "static"], {}, "name static_cast, but so does C or C++"),
        (identity("t"), ["-o", "size"], {}, "name size_t, but so does a header"),
        (identity("t"), ["-o", "size"], {"CC": "clang-22"}, "name size_t, but so does a header"),
        (identity("MAX"), ["-o", "INT32"], {}, "name INT32_MAX, but so does a header"),
        (identity("f"), ["-o", "exit"], {}, "name EXIT_SUCCESS, but so does a header"),
        (identity("f"), ["-o", "stdint"], {}, "would hide the system's <stdint.h>"),
        (identity("f"), ["-o", "-"], {}, "needs -o FOLDER/NAME"),
        (identity("f"), ["-o", "out/"], {}, "needs -o FOLDER/NAME"),
        (identity("f"), ["-o", "libmodel.so"], {}, "with no extension"),
        (identity("f"), ["-o", "/dev/null/model"], {}, "cannot write '/dev/null/model.h'"),
        (identity("f"), ["--target=a100,A100"], {}, "listed twice"),
        (identity("f"), ["--target=sm_80,sm_86", "--emit=ptx"], {}, "only a library can have"),
        (identity("f"), [], {"CC": "absent-cc"}, "there is no 'absent-cc'"),
        (identity("f"), [], {"CFLAGS": "--nonsense"}, "check CC and CFLAGS"),
    ],
)
def test_refusals(tools, mlir, flags, env, message):
    command = ["conv-compile", "-", "--emit=library", "-o", "model", *flags]
    assert message in tools.refuse(*command, stdin=mlir, env=env)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_resnet50_takes_under_five_megabytes(tools, target):
    shapes = SUITES["resnet50"]
    assert len(shapes) == 23
    module = "\n".join(shape.mlir().replace("@main", f"@{shape.name}") for shape in shapes)
    generate(tools, module, f"--target={target}")
    assert kernels_in(tools) >= 23
    assert max((tools.folder / "out" / name).stat().st_size for name in FILES) < 5e6


WITH_WEIGHTS = """
#include "driver.h"
#include "out/model.h"
int main(int count, char **paths) {
  float x[256] = {1}, y[256];
  void *stream = openGpu(), *in = gpuAllocate(sizeof x), *out = gpuAllocate(sizeof y);
  for (int i = 1; i < count; ++i) {
    model_context *context;
    int status = model_create(&context, paths[i]);
    if (status) {
      printf("%d %s\\n", status == MODEL_BAD_WEIGHTS && !context, model_last_error());
      continue;
    }
    gpuUpload(in, x, sizeof x);
    model_main(context, in, out, gpuAllocate(model_main_workspace_size(context)), stream);
    gpuDownload(y, out, sizeof y);
    printf("%g\\n", y[3]);
    model_destroy(context);
  }
}"""


def test_constants_may_lie_in_a_file_beside_the_library(tools):
    flags, env = ["--weights-file", "--target=sm_75,sm_80"], {"CFLAGS": "-Wall -Wextra -Werror"}
    generate(tools, CONSTANTS, *flags, env=env)
    generate(tools, CONSTANTS.replace("0.25", "0.5"), *flags, path="other")
    weights = (tools.folder / "out/model.weights").read_bytes()
    assert weights[-500:] not in (tools.folder / "out/libmodel.so").read_bytes()
    (tools.folder / "cut").write_bytes(weights[:-1])
    source = tools.write(WITH_WEIGHTS, "main.c")
    tools.succeed("cc", source, f"-I{ROOT}/examples/library", "out/libmodel.a", "-o", "main")
    printed = tools.succeed(
        "./main", "out/model.weights", "none", "cut", "other.weights", env=ON_EMULATOR
    )
    refusal = "1 the file of weights cannot be used (it "
    assert printed.splitlines() == [
        "1",
        f"{refusal}cannot be opened)",
        *[f"{refusal}is cut short, or was made for another library)"] * 2,
    ]


def test_a_long_compilation_shows_progress(tools):
    done = tools.attempt(
        "conv-compile", "-", "--emit=library", "-o", "a", "--progress=0.002", stdin=LAYER
    )
    assert re.search(r"^conv-compile: \d+ s: running ptxas, \d of \d$", done.stderr, re.M)
