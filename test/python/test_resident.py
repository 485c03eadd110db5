"""With `resident`, a block loads the filter once, and then loops over patches."""

import json
import re

import numpy as np
import pytest

from benchmarks.driver import DriverError, Kernel
from programs import Conv

CONV = Conv(4, 32, 32, (16, 16), (3, 3), pads=(1,) * 4)
TILE = "im2win=shared,resident=1,halo=32,tile_m=64,tile_n=32,tile_k=32,patch_w=8"
PIPELINES = {
    "one halo": "atom=mma,stages=1",
    "two halos": "atom=mma,stages=2",
    "wgmma": "atom=wgmma,producer=0,stages=2",
    "producer": "atom=wgmma,producer=1,stages=3",
}


def flags_of(pipeline):
    return "--target=sm_90a", f"--config={TILE},{PIPELINES[pipeline]}"


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_each_block_loads_the_filter_once(tools, pipeline):
    conv = Conv(32, 32, 32, (16, 16), (3, 3), pads=(1,) * 4)
    command = "conv-run", tools.write(conv.mlir()), "--stats=json", *flags_of(pipeline)
    done = tools.attempt(*command, env={"CONVOPT_EMULATOR_MULTIPROCESSORS": "1"})
    [launch] = json.loads(done.stdout)["launches"]
    loaded = {each["name"]: each["load_bytes"] for each in launch["allocations"]}
    assert launch["grid"][0] < 32 * 4 / 4
    assert loaded["argument 1"] == launch["grid"][0] * 32 * 9 * 32 * 2


def test_a_large_stem_is_resident_by_default(tools):
    conv = Conv(64, 3, 96, (227, 227), (11, 11), "f16", "nchw", "oihw", strides=(4, 4))
    *_, kernel = tools.explain(conv.mlir(), "--target=h100")["kernels"]
    assert "resident=1" in kernel["config"]


@pytest.mark.parametrize(
    ("conv", "pins", "message"),
    [
        (CONV, "im2win=off", "resident=1 needs im2win=shared"),
        (CONV, "split_k=2", "resident=1 needs split_k=1"),
        (CONV, "tile_n=16", "a tile_n of at least its 32 outputs"),
        (CONV, "producer=1,persistent=0", "resident=1 needs persistent=1"),
        (CONV, "halo=16,stages=2,producer=0", "stages=2 counts halos"),
        (
            Conv(4, 32, 32, (16, 16), (3, 3), groups=2),
            "merge_groups=1",
            "resident=1 needs one group",
        ),
        (Conv(4, 256, 64, (16, 16), (3, 3)), "", "keeps the filter's 294912 bytes on chip"),
        (Conv(4, 32, 32, (16, 16), (7, 7)), "tile_k=16", "unrolls at most 32 steps"),
    ],
)
def test_impossible_pins_are_explained(tools, conv, pins, message):
    flags = "--target=sm_90a", f"--config=resident=1,{pins}"
    done = tools.attempt("conv-compile", tools.write(conv.mlir()), *flags, "-o", "out.ptx")
    assert message in done.stderr


@pytest.mark.parametrize("pipeline", ["one halo", "two halos"])
def test_the_work_loop_needs_its_waits(tools, driver, pipeline):
    [described] = tools.explain(CONV.mlir(), *flags_of(pipeline))["kernels"]
    x, w = (array.astype(np.float16) for array in CONV.inputs(np.random.default_rng(0)))
    driver.play("sm_90a")

    def run(ptx):
        kernel = Kernel(
            ptx.encode(), described["name"], described["threads"], described["shared_bytes"]
        )
        result = np.full(x.shape, np.nan, np.float16)
        driver.run(kernel, [2], x, w, result)
        return result

    ptx = tools.ptx(CONV.mlir(), *flags_of(pipeline))
    np.testing.assert_array_equal(run(ptx), CONV.answer(x, w))
    # The loop's body is the one stretch from a label to a branch back to it.
    loop = re.search(r"(?s)(\$L__\w+):.*bra(?:\.uni)?\s+\1;", ptx)
    waits = list(re.finditer(r"bar\.sync\s+0;|cp\.async\.wait_group\s+\d;", loop[0]))
    assert len(waits) >= 2
    for wait in waits:
        mutant = ptx[: loop.start() + wait.start()] + ptx[loop.start() + wait.end() :]
        with pytest.raises(DriverError, match="kernel 'main_conv'"):
            run(mutant)


def test_groups_are_not_taken_for_the_chunks_of_a_broadcast_filter(tools):
    text = """func.func @main(%x: tensor<2x8x8x64xf16>, %w: tensor<32x3x3xf16>)
        -> tensor<2x6x6x32xf16> {
      %empty = tensor.empty() : tensor<32x3x3x32xf16>
      %wide = linalg.broadcast ins(%w : tensor<32x3x3xf16>)
          outs(%empty : tensor<32x3x3x32xf16>) dimensions = [3]
      %y = convopt.conv %x, %wide {layout = "nhwc", filter_layout = "ohwi", groups = 2}
          : (tensor<2x8x8x64xf16>, tensor<32x3x3x32xf16>) -> tensor<2x6x6x32xf16>
      return %y : tensor<2x6x6x32xf16>
    }"""
    pins = "--config=resident=1,halo=16,pack_filter=0,merge_groups=1"
    done = tools.attempt("conv-compile", tools.write(text), pins, "-o", "out.ptx")
    assert "resident=1 needs one group" in done.stderr
