"""A time in the tuning cache holds only for the code that was timed.

So when a configuration comes to mean other code, `kCodeGeneratorVersion` must rise. The record has
the digest of some programs' PTX under that version. It also has each one's complete configuration,
which leaves the cost model no say. Running this file writes the record.
"""

import argparse
import hashlib
import json
import re
import sys
import tempfile
from pathlib import Path

import pytest

import layers
from harness import Tools
from programs import program
from tuning import VERSION

RECORD = Path(__file__).with_name("generated_code.json")
REMEDY = (
    "raise kCodeGeneratorVersion in include/convopt/Cache/Cache.h, and run: "
    "build/venv/bin/python test/python/test_generated_code.py "
    "(or, if no release has this version yet, leave it and add --unreleased)"
)


def op(name, dtype, *shapes, **attributes):
    """The last of the shapes is the result's."""
    *operands, result = (f"tensor<{shape}x{dtype}>" for shape in shapes)
    return program(name, operands, result, **attributes)


def matmul(dtype, **attributes):
    return op("matmul", dtype, "200x256", "256x96", "200x96", **attributes)


def attention(dtype, queries=200, **attributes):
    query, key = f"2x4x{queries}x64", "2x2x512x64"
    return op("attention", dtype, query, key, key, query, **attributes)


CONV = layers.conv("2x14x14x64", outputs=64)
F32_CONV = layers.conv("2x14x14x64", "f32", outputs=64)
STEM = op("conv", "f16", "2x3x32x32", "32x3x7x7", "2x32x13x13", strides=[2, 2])
DEPTHWISE = op("conv", "f16", "2x32x16x16", "32x1x3x3", "2x32x14x14", groups=32)
BANDED = DEPTHWISE.replace("groups", "finite_inputs, groups")
TRANSPOSED = op("conv_transpose", "f16", "1x32x8x8", "32x16x4x4", "1x16x18x18", strides=[2, 2])
GRADIENT = op("conv_filter_grad", "f16", "4x16x14x14", "4x32x12x12", "32x16x3x3")
# Functions that come from libdevice are left out: their code is that of the CUDA release at hand.
FUSED = """
!y = tensor<256x128xf16>
func.func @main(%a: tensor<256x256xf16>, %b: tensor<128x256xf16>, %bias: tensor<128xf16>, %r: !y)
    -> !y {
  %y = convopt.matmul %a, %b bias(%bias : tensor<128xf16>) {transpose_b}
      : (tensor<256x256xf16>, tensor<128x256xf16>) -> !y
  %erf = math.erf %y : !y
  %tanh = math.tanh %erf : !y
  %exp = math.exp %tanh : !y
  %sum = arith.addf %exp, %r : !y
  return %sum : !y
}
"""
PAIR = """
!t = tensor<256x128xf16>
!w = tensor<128x128xf16>
func.func @main(%a: !t, %b: !w, %c: !w, %r: !t) -> (!t, !t) {
  %p = convopt.matmul %a, %b : (!t, !w) -> !t
  %h = arith.addf %p, %r : !t
  %y = convopt.matmul %h, %c {convopt.back_to_back = true} : (!t, !w) -> !t
  return %y, %h : !t, !t
}
"""

# The target, the text, and the pins that make it a kernel of that kind.
PROGRAMS = {
    "conv without cp.async": ("sm_75", CONV, "im2win=off,atom=mma,stages=2"),
    "matmul on FMA": ("sm_75", matmul("f32"), "atom=fma,stages=2"),
    "attention without cp.async": ("sm_75", attention("f16"), "atom=mma,hoist=0,split_k=1"),
    "implicit GEMM": ("sm_80", CONV, "im2win=off,atom=mma,stages=3,unroll=2,split_k=1"),
    "im2win": ("sm_80", STEM, "im2win=global,column_align=8"),
    "packed operands": ("sm_80", STEM, "im2win=off,pack_input=1,pack_filter=1"),
    "halo": ("sm_80", CONV, "im2win=shared,halo=32"),
    "window rows": ("sm_80", STEM, "im2win=shared,halo=0"),
    "tap blocks": ("sm_80", STEM, "im2win=shared,planar=1,halo=0"),
    "resident filter": ("sm_80", CONV, "resident=1,halo=64,atom=mma,stages=2"),
    "stencil": ("sm_80", DEPTHWISE, "im2win=shared,atom=fma"),
    "banded": ("sm_80", BANDED, "band=16,atom=mma"),
    "Winograd in the workspace": ("sm_80", F32_CONV, "winograd=global"),
    "Winograd on chip": ("sm_80", F32_CONV, "winograd=shared"),
    "transposed": ("sm_80", TRANSPOSED, "im2win=off"),
    "merged phases": ("sm_80", TRANSPOSED, "merge_phases=1"),
    "split tail": ("sm_80", FUSED, "tile_m=64,tile_n=64,split_k=2,split_tiles=3"),
    "sliced-K": ("sm_80", CONV, "im2win=off,warps_k=4,split_k=1"),
    "filter gradient": ("sm_80", GRADIENT, "split_k=4"),
    "run-time sizes": ("sm_80", layers.DYNAMIC, "im2win=off,tile_m=64"),
    "TF32 on mma": ("sm_80", matmul("f32", precision="tf32"), "atom=mma"),
    "epilogue": ("sm_80", FUSED, "split_k=1"),
    "causal attention": ("sm_80", attention("bf16", causal="top_left"), "hoist=1,split_k=1"),
    "decoding": ("sm_80", attention("f16", queries=1), "split_k=4"),
    "conv by TMA": ("sm_90a", CONV, "im2win=off,atom=wgmma,producer=1,persistent=1,cluster=2"),
    "halo by TMA": ("sm_90a", CONV, "im2win=shared,halo=64,producer=1,persistent=1"),
    "wgmma without TMA": ("sm_90a", matmul("bf16"), "atom=wgmma,producer=0"),
    "TF32 on wgmma": ("sm_90a", matmul("f32", precision="tf32"), "atom=wgmma,split_k=1"),
    "staged residual": ("sm_90a", FUSED, "atom=wgmma,producer=1,residual_stages=2"),
    "sum in a cluster": ("sm_90a", FUSED, "atom=wgmma,producer=1,split_k=3,cluster_sum=1"),
    "ping-pong consumers": ("sm_90a", FUSED, "ping_pong=1,store_stages=2"),
    "back to back": ("sm_80", PAIR, "atom=mma,stages=2"),
    "back to back by TMA": ("sm_90a", PAIR, "persistent=1,prefetch=1"),
    "ping-pong attention": ("sm_90a", attention("f16"), "atom=wgmma,producer=1,turns=1"),
    "turns at exponentials": ("sm_90a", attention("f16"), "persistent=1,prefetch=1,turns=2"),
}


def digest_of(ptx):
    """Comments, spaces, and the numbers that LLVM gives registers and labels do not count."""
    code = re.sub(r"//.*|\.reg .*", "", ptx)
    numbers = {}
    code = re.sub(
        r"(%[a-z]+|\$L__BB)\d[\d_]*",
        lambda name: f"{name[1]}{numbers.setdefault(name[0], len(numbers))}",
        code,
    )
    return hashlib.sha256(" ".join(code.split()).encode()).hexdigest()[:16]


def generate(tools, name, pins):
    target, text, _ = PROGRAMS[name]
    # Without ptxas, --explain does not stop to count registers.
    tools.env["CONVOPT_PTXAS"] = "absent"
    kernels = tools.explain(text, f"--target={target}", f"--config={pins}", "-o", "out.ptx")
    [config] = {kernel["config"] for kernel in kernels["kernels"] if kernel["origin"] != "fixed"}
    return {"config": config, "digest": digest_of((tools.folder / "out.ptx").read_text())}


def test_the_record_is_of_this_version_and_these_programs():
    record = json.loads(RECORD.read_text())
    assert (record["version"], list(record["programs"])) == (VERSION, list(PROGRAMS)), (
        "run: build/venv/bin/python test/python/test_generated_code.py"
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_configuration_means_the_same_code(tools, name):
    recorded = json.loads(RECORD.read_text())["programs"][name]
    assert generate(tools, name, recorded["config"]) == recorded, f"the code has changed; {REMEDY}"


def test_the_digest_follows_the_instructions_and_nothing_else():
    ptx = "// LLVM 22.1.0\n.reg .b32 %r<3>;\nadd.s32 %r1, %r2, %r2;\nbra $L__BB0_1;"
    renamed = "// LLVM 22.1.1\n.reg .b32 %r<9>;\nadd.s32\t%r8, %r5, %r5;\nbra $L__BB0_4;"
    assert digest_of(ptx) == digest_of(renamed)
    for change in (("add", "sub"), ("%r2;", "%r1;"), ("%r2;", "2;")):
        assert digest_of(ptx) != digest_of(ptx.replace(*change))


def main():
    parser = argparse.ArgumentParser(description=f"Writes {RECORD.name}.")
    parser.add_argument(
        "--unreleased", action="store_true", help="no release has this version, so it may change"
    )
    is_unreleased, record = parser.parse_args().unreleased, json.loads(RECORD.read_text())
    fixed = record["programs"] if record["version"] == VERSION and not is_unreleased else {}
    with tempfile.TemporaryDirectory() as folder:
        programs = {
            name: generate(
                Tools(Path(folder)), name, fixed[name]["config"] if name in fixed else pins
            )
            for name, (_, _, pins) in PROGRAMS.items()
        }
    if changed := [name for name in programs if fixed.get(name, programs[name]) != programs[name]]:
        sys.exit(f"the code of version {VERSION} has changed ({', '.join(changed)}); {REMEDY}")
    RECORD.write_text(json.dumps({"version": VERSION, "programs": programs}, indent=2) + "\n")


if __name__ == "__main__":
    main()
