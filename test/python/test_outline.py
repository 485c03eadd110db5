"""A host program, after --convopt-outline, through upstream's passes and linked to its library."""

import re
import signal

import numpy as np
import pytest

import upstream
from harness import EMULATOR, ROOT
from upstream import DRIVER

NETWORK = (ROOT / "examples/compiler/network.mlir").read_text()
T = "tensor<8x8xf32>"


def outline(tools, mlir, options=""):
    """Gives the host, and the outlined module."""
    host = tools.succeed("conv-opt", f"--convopt-outline=output=kernels.mlir {options}", stdin=mlir)
    tools.succeed("conv-compile", "kernels.mlir", "--emit=library", "-o", "kernels")
    return host, (tools.folder / "kernels.mlir").read_text()


def assert_same_when_outlined(tools, mlir, calls, unknown=0):
    host, kernels = outline(tools, mlir)
    assert host.count("call @main_convopt") == calls
    inputs = upstream.inputs_for(mlir, unknown)
    linked = upstream.run(tools, host, inputs, tools.folder / "libkernels.so", **DRIVER)
    assert linked.any()
    np.testing.assert_array_equal(linked, upstream.run(tools, mlir, inputs))
    return kernels


def program(*lines):
    body = "\n".join([f"%zero = arith.constant dense<0.0> : {T}", *lines])
    return f"func.func @main(%x: {T}, %w: {T}) -> {T} {{\n{body}\nreturn %out : {T}\n}}"


def matmul(name, a, b):
    return f"{name} = linalg.matmul ins({a}, {b} : {T}, {T}) outs(%zero : {T}) -> {T}"


def on_the_host(name, a):
    return f"{name} = arith.remf {a}, %three : {T}"


THREE = f"%three = arith.constant dense<3.0> : {T}"


def test_the_example(tools):
    assert_same_when_outlined(tools, tools.succeed("conv-opt", stdin=NETWORK), calls=1)


def test_the_manual_lowers_a_host_that_pads(tools):
    padding = """%wide = tensor.pad %phase low[0, 1, 1, 0] high[0, 1, 1, 0] {
      ^bb0(%n: index, %row: index, %column: index, %c: index):
        tensor.yield %zero : f32
      } : tensor<1x4x4x16xf32> to tensor<1x6x6x16xf32>
      return %wide : tensor<1x6x6x16xf32>"""
    mlir = re.sub("return .*", padding, NETWORK).replace("4x4x16xf32> {", "6x6x16xf32> {")
    mlir = tools.succeed("conv-opt", stdin=mlir)
    host, _ = outline(tools, mlir)
    assert "tensor.pad" in host
    inputs = upstream.inputs_for(mlir)
    tools.write(upstream.with_driver(host, inputs), "host.mlir")
    [commands] = re.findall(r"mlir-opt-22 host[^`]*", (ROOT / "docs/mlir.md").read_text())
    tools.succeed("sh", "-ec", commands)
    lowered = (tools.folder / "host.llvm.mlir").read_text()
    done = upstream.execute_lowered(tools, lowered, [tools.folder / "libkernels.so"], DRIVER)
    assert done.stdout == upstream.run(tools, mlir, inputs).tobytes()


def test_a_path_through_the_host_cuts_a_subgraph_in_two(tools):
    lines = THREE, matmul("%a", "%x", "%w"), on_the_host("%b", "%a"), matmul("%out", "%a", "%b")
    assert_same_when_outlined(tools, program(*lines), calls=2)


def test_branches_join_and_the_host_cuts_only_what_it_reads(tools):
    mlir = program(
        THREE,
        matmul("%a", "%x", "%w"),
        matmul("%b", "%w", "%x"),
        on_the_host("%c", "%b"),
        matmul("%d", "%c", "%x"),
        f"%out = arith.addf %a, %d : {T}",
    )
    kernels = assert_same_when_outlined(tools, mlir, calls=2)
    assert "arith.addf" in kernels


def test_several_results_and_a_slice_that_the_host_takes(tools):
    mlir = program(
        matmul("%a", "%x", "%w"),
        f"%row = tensor.extract_slice %a[3, 0] [1, 8] [1, 1] : {T} to tensor<8xf32>",
        f"%b = arith.negf %a : {T}",
        f"%out = tensor.insert_slice %row into %b[0, 5] [8, 1] [1, 1] : tensor<8xf32> into {T}",
    )
    kernels = assert_same_when_outlined(tools, mlir, calls=1)
    assert f"-> ({T}, {T})" in kernels
    assert "extract_slice" not in kernels


def test_a_loop_and_a_slice_at_its_index(tools):
    mlir = program(
        *(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 3)),
        f"%out = scf.for %i = %c0 to %c3 step %c1 iter_args(%sum = %zero) -> {T} {{",
        f"%a = tensor.extract_slice %x[0, %i] [8, 4] [1, 1] : {T} to tensor<8x4xf32>",
        f"%b = tensor.extract_slice %w[2, 0] [4, 8] [1, 1] : {T} to tensor<4x8xf32>",
        "%c = linalg.matmul ins(%a, %b : tensor<8x4xf32>, tensor<4x8xf32>)",
        f"outs(%sum : {T}) -> {T}",
        f"scf.yield %c : {T}",
        "}",
    )
    assert assert_same_when_outlined(tools, mlir, calls=1).count("extract_slice") == 1


def test_constants_that_reuse_their_values_take_no_exponential_time(tools):
    lines = [f"%k0 = arith.constant dense<0.5> : {T}"]
    for i in range(40):
        lines += [
            f"%n{i} = arith.negf %k{i} : {T}",
            f"%k{i + 1} = arith.maximumf %k{i}, %n{i} : {T}",
        ]
    _, kernels = outline(tools, program(*lines, matmul("%out", "%x", "%k40")))
    assert kernels.count("arith.negf") == 40


def test_an_unused_subgraph_that_reads_a_loop(tools):
    mlir = program(
        "%one = arith.constant 1 : index",
        matmul("%out", "%x", "%w"),
        f"%looped = scf.for %i = %one to %one step %one iter_args(%a = %x) -> {T} {{",
        matmul("%b", "%a", "%w"),
        f"scf.yield %b : {T}",
        "}",
        matmul("%c", "%looped", "%w"),
        f"%unused = arith.negf %c : {T}",
    )
    host = tools.succeed("conv-opt", "--convopt-outline=output=kernels.mlir", stdin=mlir)
    assert host.count("call @") == 2


ROWS = "tensor<?x8xf32>"
DYNAMIC = f"""func.func @main(%x: {ROWS}, %w: {T}, %init: {ROWS}) -> {ROWS} {{
  %y = linalg.matmul ins(%x, %w : {ROWS}, {T}) outs(%init : {ROWS}) -> {ROWS}
  return %y : {ROWS}
}}"""


def test_run_time_sizes(tools):
    assert_same_when_outlined(tools, DYNAMIC, calls=1, unknown=5)
    outline(tools, DYNAMIC.replace(f"%x: {ROWS}", f'%x: {ROWS} {{convopt.dims = ["n", ""]}}'))
    tools.succeed("conv-compile", "kernels.mlir", "--dim=n=1:64")


@pytest.mark.parametrize(
    ("rows", "env", "cause"),
    [(4, DRIVER, "its extents do not suit"), (5, {"LD_LIBRARY_PATH": ""}, "(driver|GPU|device)")],
)
def test_a_call_that_fails_says_why_and_stops_the_host(tools, rows, env, cause):
    host, _ = outline(tools, DYNAMIC)
    inputs = upstream.inputs_for(DYNAMIC, 5)
    inputs[0] = inputs[0][:rows]
    done = upstream.execute(tools, host, inputs, [tools.folder / "libkernels.so"], env)
    assert done.returncode == -signal.SIGABRT
    assert re.search(f"main_convopt_0: error: .*{cause}", done.stderr.decode())


def test_each_extent_of_a_call_is_checked(tools):
    a = "tensor<?x?x8xf32>"
    mlir = f"""func.func @main(%x: {a}, %w: {T}, %init: {a}) -> {a} {{
      %y = convopt.matmul %x, %w : ({a}, {T}) -> {a}
      %z = arith.addf %y, %init : {a}
      return %z : {a}
    }}"""
    host, _ = outline(tools, mlir)
    inputs = [np.ones(shape, np.float32) for shape in [(4, 6, 8), (8, 8), (6, 4, 8)]]
    done = upstream.execute(tools, host, inputs, [tools.folder / "libkernels.so"], DRIVER)
    assert b"argument 2: its extents do not suit" in done.stderr


def test_memrefs_on_the_gpu_are_used_in_place(tools):
    outline(tools, program(matmul("%out", "%x", "%w")))
    tools.write(
        r"""#include <stdint.h>
        #include <stdio.h>
        int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *),
            cuMemAlloc_v2(void **, size_t), cuMemcpy(void *, void *, size_t);
        typedef struct { void *allocated, *aligned; int64_t offset, sizes[2], strides[2]; } Memref;
        void _mlir_ciface_main_convopt_0(Memref *, Memref *, Memref *);
        int main(void) {
          void *context, *device;
          float host[64];
          for (int i = 0; i < 64; ++i) host[i] = 2;
          cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
          cuMemAlloc_v2(&device, sizeof host);
          Memref there = {0, device, 0, {8, 8}, {8, 1}}, here = {0, host, 0, {8, 8}, {8, 1}};
          _mlir_ciface_main_convopt_0(&here, &here, &there);
          _mlir_ciface_main_convopt_0(&there, &there, &here);
          printf("%g", host[63]);
        }""",
        "host.c",
    )
    tools.succeed("cc", "host.c", "libkernels.a", EMULATOR, "-o", "host")
    assert tools.succeed("./host", env=DRIVER) == "8192"


def test_names_are_ones_that_c_can_spell_and_the_host_does_not_have(tools):
    mlir = program(matmul("%out", "%x", "%w")).replace("@main", '@"a.b*/"')
    host, _ = outline(tools, mlir + "\nfunc.func private @a_b___convopt_0()")
    assert "call @a_b___convopt_1(" in host
    assert "call @mine_convopt_0(" in outline(tools, mlir, "prefix=mine_")[0]


def test_the_tools_take_the_module_from_within_its_host(tools):
    both = tools.succeed("conv-opt", "--convopt-outline", stdin=NETWORK)
    assert upstream.kernels_of(tools, both) == ["main_convopt_0_conv", "main_convopt_0_pool"]


def test_a_host_with_nothing_for_us_stays_as_it_is(tools):
    mlir = program(THREE, on_the_host("%out", "%x"))
    host = tools.succeed("conv-opt", "--convopt-outline=output=kernels.mlir", stdin=mlir)
    assert host == tools.succeed("conv-opt", stdin=mlir)


def test_an_output_that_cannot_be_written(tools):
    error = tools.refuse("conv-opt", "--convopt-outline=output=no/such.mlir", stdin=NETWORK)
    assert "no/such.mlir" in error
