"""The work that on-chip windows, depthwise kernels and gradients do, as the emulator counts it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT
from programs import Conv, FilterGrad, Matmul, Transposed, program


def launches(tools, mlir, *flags):
    return tools.stats(mlir, "--target=sm_80", *flags)


def input_bytes(launch):
    return sum(each["load_bytes"] for each in launch["allocations"] if each["name"] == "argument 0")


@pytest.mark.parametrize(("layout", "filter_layout"), [("nhwc", "ohwi"), ("nchw", "oihw")])
@pytest.mark.parametrize("pins", [[], ["--config=im2win=shared"]], ids=["default", "shared"])
def test_stem_packs_its_reduction(tools, layout, filter_layout, pins):
    conv = Conv(
        2, 3, 64, (224, 224), (7, 7), "f16", layout, filter_layout, strides=(2, 2), pads=(3,) * 4
    )
    done = sum(launch["mma_multiply_adds"] for launch in launches(tools, conv.mlir(), *pins))
    assert 1 <= done / (2 * 112 * 112 * 64 * 147) <= 1.35


@pytest.mark.parametrize(("layout", "filter_layout"), [("nhwc", "ohwi"), ("nchw", "oihw")])
def test_a_stem_in_planes_is_fetched_by_wide_copies(tools, layout, filter_layout):
    conv = Conv(
        1, 3, 64, (64, 64), (7, 7), "f16", layout, filter_layout, strides=(2, 2), pads=(3,) * 4
    )
    *_, launch = launches(tools, conv.mlir(), "--config=planar=1,halo=0")
    assert "ld.global" not in launch["instructions"]


@pytest.mark.parametrize(("layout", "filter_layout"), [("nhwc", "ohwi"), ("nchw", "oihw")])
def test_a_stem_in_planes_is_fetched_about_once_by_tma(tools, layout, filter_layout):
    conv = Conv(
        1, 3, 64, (64, 256), (7, 7), "f16", layout, filter_layout, strides=(2, 2), pads=(3,) * 4
    )
    pins = "planar=1,halo=0,producer=1,tile_m=256,tile_n=64,patch_h=8,patch_w=32,split_k=1"
    *_, launch = tools.stats(conv.mlir(), "--target=sm_90a", f"--config={pins}")
    assert launch["tma"]["load_bytes"] == launch["global"]["load_bytes"]
    # Window rows would take 3.5 times the input.
    assert input_bytes(launch) <= 2 * 64 * 256 * 3 * 2


@pytest.mark.parametrize("pins", ["atom=mma", "atom=wgmma,producer=0", "atom=wgmma,producer=1"])
def test_a_stride_of_two_meets_no_bank_twice(tools, pins):
    mlir = Conv(1, 32, 64, (32, 32), (3, 3), strides=(2, 2), pads=(1,) * 4).mlir()
    pins += ",im2win=shared,halo=32,tile_m=64,patch_w=16,tile_k=32,split_k=1"
    [launch] = tools.stats(mlir, "--target=sm_90a", f"--config={pins}")
    reads = [line for line in launch["shared_lines"] if line["opcode"] == "ldmatrix"]
    assert reads
    assert not [line for line in reads if line["bank_conflicts"]]


def test_shared_loads_less_than_half(tools):
    mlir = Conv(2, 64, 64, (56, 56), (3, 3), pads=(1,) * 4).mlir()
    [shared], [off] = (launches(tools, mlir, f"--config=im2win={way}") for way in ("shared", "off"))
    assert input_bytes(shared) <= input_bytes(off) / 2
    assert not [
        line for line in shared["shared_lines"] if line["in_loop"] and line["bank_conflicts"]
    ]


def test_depthwise_loads_its_input_at_most_twice(tools):
    [launch] = launches(tools, (ROOT / "examples/convnext_depthwise.mlir").read_text())
    assert input_bytes(launch) <= 2 * 8 * 56 * 56 * 96 * 2


def test_a_depthwise_patch_of_a_volume_is_deep(tools):
    conv = Conv(2, 16, 16, (8, 4, 8), (3, 3, 3), "f16", "ndhwc", "odhwi", pads=(1,) * 6, groups=16)
    pins = "--config=im2win=shared,atom=fma,tile_m=128,tile_n=16,patch_h=4,patch_w=8,pack_filter=0"
    inputs = conv.inputs(np.random.default_rng(0))
    np.testing.assert_array_equal(tools.run(conv.mlir(), inputs, pins)[0], conv.answer(*inputs))
    [launch] = launches(tools, conv.mlir(), pins)
    # Each patch of four slices reads one more.
    assert input_bytes(launch) == 2 * 10 * 4 * 8 * 16 * 2


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_depthwise_slides_through_registers(tools, layout):
    conv = Conv(1, 32, 32, (32, 32), (13, 13), "f16", layout, pads=(6,) * 4, groups=32)
    [launch] = launches(
        tools,
        conv.mlir(),
        "--config=im2win=shared,atom=fma,tile_m=256,tile_n=16,patch_h=16,patch_w=16,warps_m=4",
    )
    assert launch["instructions"]["fma"] == 32 * 32 * 32 * 169 / 32
    assert launch["instructions"]["ld.shared"] < launch["instructions"]["fma"] / 8


def sector_efficiency(launch):
    counts = launch["global"]
    return (counts["load_bytes"] + counts["store_bytes"]) / (
        32 * (counts["load_sectors"] + counts["store_sectors"])
    )


def channels_first(channels, outputs, image, taps, **more):
    pads = (taps // 2,) * 4
    return Conv(1, channels, outputs, image, (taps,) * 2, "f16", "nchw", "oihw", pads=pads, **more)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_planes_serve_a_row_of_taps_from_the_same_reads(tools, target):
    conv = channels_first(32, 64, (16, 64), 5)
    pins = "planar=1,pack_filter=1,patch_w=32,halo=16,split_k=1,prefetch=0"
    tile = "tile_m=128,tile_n=16,warps_m=4,warps_n=1"
    *_, launch = tools.stats(conv.mlir(), f"--target={target}", f"--config={pins},{tile}")
    # A thread's four pixels and their five taps lie in three vectors.
    elements = 128 * 32 * 25 * launch["grid"][0]
    assert launch["instructions"]["ld.shared"] <= 1.1 * elements / 32 * 3 / 20
    assert sector_efficiency(launch) > 0.7


def test_unrolled_steps_read_vectors_wherever_they_start(tools):
    """A step of 128 terms ends within a tap of 24 channels."""
    mlir = channels_first(24, 16, (16, 64), 3).mlir()
    pins = "planar=1,pack_filter=1,halo=24,tile_m=128,tile_n=16,patch_w=32,warps_m=2,tile_k=128"
    reads = [
        launches(tools, mlir, f"--config={pins},split_k=1,unroll={unroll}")[-1]["instructions"]
        for unroll in (1, 2)
    ]
    assert reads[1]["ld.shared"] < reads[0]["ld.shared"] / 3


def test_a_channels_first_layer_can_be_one_launch_with_no_workspace(tools):
    mlir = channels_first(64, 64, (8, 64), 3).mlir()
    flags = "--target=sm_90a", "--config=im2win=shared,planar=1,pack_filter=0,producer=1,split_k=1"
    assert tools.explain(mlir, *flags)["functions"][0]["workspace_bytes"] == 0
    [launch] = tools.stats(mlir, *flags)
    assert launch["tma"]["load_bytes"] == launch["global"]["load_bytes"]


@pytest.mark.parametrize(
    "conv",
    [
        channels_first(96, 96, (56, 56), 3, groups=96),
        Conv(16, 256, 256, (28, 28), (3, 3), pads=(1,) * 4, groups=32),
        Conv(128, 24, 24, (28, 28), (1, 11), pads=(0, 5, 0, 5), groups=24),
    ],
    ids=["depthwise", "groups of 8", "few channels"],
)
def test_narrow_layers_use_whole_sectors(tools, conv):
    *_, launch = launches(tools, conv.mlir(), "--blocks=0,1")
    assert sector_efficiency(launch) > 0.85


def test_a_depthwise_filter_is_fetched_in_the_order_of_memory(tools):
    [launch] = launches(
        tools,
        channels_first(16, 16, (16, 16), 13, groups=16).mlir(),
        "--config=im2win=shared,planar=0,pack_filter=0,atom=fma",
    )
    [weights] = [each for each in launch["allocations"] if each["name"] == "argument 1"]
    # A warp's 64 bytes start anywhere, and so reach into three sectors.
    assert weights["load_bytes"] > 0.6 * 32 * weights["load_sectors"]


@pytest.mark.parametrize(("taps", "layout"), [(3, "nchw"), (5, "nhwc"), (7, "nhwc")])
def test_a_depthwise_filter_gradient_need_multiply_no_padded_taps(tools, taps, layout):
    pads = (taps // 2,) * 4
    grad = FilterGrad(Conv(2, 32, 32, (16, 12), (taps, taps), "f16", layout, pads=pads, groups=32))
    flags = "--target=sm_80", f"--config=im2win=shared,tile_m={taps**2},tile_n=32,warps_m=4"
    inputs = grad.inputs(np.random.default_rng(0))
    np.testing.assert_array_equal(tools.run(grad.mlir(), inputs, *flags)[0], grad.answer(*inputs))
    assert tools.stats(grad.mlir(), *flags)[0]["instructions"]["fma"] == 2 * 16 * 12 * taps**2


def test_merged_groups_multiply_no_zeros(tools):
    conv = Conv(1, 64, 64, (16, 16), (3, 3), pads=(1,) * 4, groups=8)
    *_, launch = launches(tools, conv.mlir(), "--config=merge_groups=4,tile_m=64,tile_k=32")
    assert launch["mma_multiply_adds"] == 16 * 16 * 64 * 8 * 9


@pytest.mark.parametrize(("taps", "pad"), [(2, 0), (3, 1), (4, 1)])
def test_transposed_multiplies_no_inserted_zeros(tools, taps, pad):
    conv = Conv(1, 32, 64, (128, 128), (taps, taps), strides=(2, 2), pads=(pad,) * 4)
    flags = "--config=im2win=off,tile_m=64,tile_n=32,tile_k=32"
    done = sum(
        each["mma_multiply_adds"] for each in launches(tools, Transposed(conv).mlir(), flags)
    )
    # Inserted zeros would make it four times. The image's border adds a row and a column.
    assert 0.97 <= done / (64 * 64 * taps**2 * 32 * 64) <= 1.05


def test_a_filter_gradient_of_small_groups_uses_whole_sectors(tools):
    grad = FilterGrad(Conv(16, 128, 128, (28, 28), (3, 3), pads=(1,) * 4, groups=16))
    launch, *_ = launches(tools, grad.mlir(), "--blocks=0,1")
    assert launch["global"]["load_bytes"] == 32 * launch["global"]["load_sectors"]


def test_a_stems_filter_gradient_can_be_fetched_by_copies(tools):
    grad = FilterGrad(Conv(2, 3, 16, (32, 32), (7, 7), strides=(2, 2), pads=(3,) * 4))
    _, launch, *_ = launches(tools, grad.mlir(), "--config=column_align=4,pack_filter=0,stages=2")
    assert "ld.global" not in launch["instructions"]


def test_filter_gradient_splits_its_sum_and_repeats_exactly(tools):
    grad = FilterGrad(Conv(8, 16, 16, (28, 28), (3, 3), result_dtype="f32", pads=(1,) * 4))
    assert [each["kernel"] for each in launches(tools, grad.mlir())] == [
        "main_conv_filter_grad",
        "main_sum",
    ]
    random = np.random.default_rng(0)
    inputs = [random.normal(size=shape) for shape in grad.conv.shapes[::2]]
    np.testing.assert_array_equal(tools.run(grad.mlir(), inputs), tools.run(grad.mlir(), inputs))


@pytest.mark.parametrize("finite", [False, True])
def test_only_finite_inputs_get_a_banded_filter(tools, finite):
    conv = Conv(
        2,
        8,
        8,
        (56, 56),
        (31, 31),
        "f16",
        "nchw",
        "oihw",
        pads=(15,) * 4,
        groups=8,
        finite_inputs=finite,
    )
    *_, kernel = tools.explain(conv.mlir(), "--target=sm_80")["kernels"]
    assert bool(re.search("band=(16|32)", kernel["config"])) == finite
    if not finite:
        assert "finite_inputs" in tools.refuse(
            "conv-compile", tools.write(conv.mlir()), "--config=band=16"
        )


@pytest.mark.parametrize("groups", [1, 3])
def test_nan_reaches_only_its_windows_on_chip(tools, groups):
    conv = Conv(1, 3, 24, (21, 21), (7, 7), strides=(2, 2), pads=(3,) * 4, groups=groups)
    x, w = conv.inputs(np.random.default_rng(0))
    x[0, 10, 11, 0] = np.nan
    np.testing.assert_array_equal(
        tools.run(conv.mlir(), [x, w], "--config=im2win=shared")[0], conv.answer(x, w)
    )


@pytest.mark.parametrize("placement", ["off", "shared"])
@pytest.mark.parametrize("groups", [1, 8])
def test_transposed_with_run_time_sizes(tools, placement, groups):
    transposed = Transposed(
        Conv(2, 8, 8, (11, 7), (3, 3), strides=(2, 2), pads=(1,) * 4, groups=groups)
    )
    image = "tensor<?x?x?x8xf16>"
    values = transposed.conv.window_attributes() | {"filter_layout": "ihwo"}
    mlir = program("conv_transpose", [image, f"tensor<8x3x3x{8 // groups}xf16>"], image, **values)
    inputs = transposed.inputs(np.random.default_rng(0))
    [got] = tools.run(mlir, inputs, f"--config=im2win={placement}")
    np.testing.assert_array_equal(got, transposed.answer(*inputs))


def test_filter_gradient_of_no_images_is_zero(tools):
    image = "tensor<?x4x5x5xf32>"
    mlir = program("conv_filter_grad", [image, image], "tensor<4x4x3x3xf32>", pads=[1] * 4)
    [got] = tools.run(mlir, [np.zeros((0, 4, 5, 5))] * 2)
    np.testing.assert_array_equal(got, np.zeros((4, 4, 3, 3)))


def large_depthwise(channels, width, taps):
    image, pads = (width, width), (taps // 2,) * 4
    return Conv(
        64,
        channels,
        channels,
        image,
        (taps, taps),
        "f16",
        "nchw",
        "oihw",
        pads=pads,
        groups=channels,
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    "layer",
    [
        Conv(32, 144, 144, (28, 28), (5, 5), "f16", "nhwc", "ohwi", pads=(2,) * 4, groups=144),
        large_depthwise(480, 14, 5),
        large_depthwise(256, 14, 13),
        large_depthwise(128, 56, 31),
        Transposed(Conv(16, 128, 256, (128, 128), (4, 4), strides=(2, 2), pads=(1,) * 4)),
    ],
    ids=["5x5 nhwc", "5x5", "13x13", "31x31", "upsampling"],
)
def test_default_configuration_does_not_spill(tools, layer, target):
    kernels = tools.explain(layer.mlir(), f"--target={target}")["kernels"]
    assert {kernel["spill_bytes"] for kernel in kernels} == {0}


def test_a_choice_that_spills_gives_way_to_one_with_more_room(tools):
    """This ptxas has only 168 registers to give."""
    mlir, target = Matmul(4096, 4096, 4096).mlir(), "--target=a100"
    [free] = tools.explain(mlir, target)["kernels"]
    real = Path(shutil.which("ptxas", path=tools.env["PATH"]))
    stingy = tools.write(
        f"""#!/bin/sh
for word; do
  case $word in *.ptx) sed -i 's/^\\.maxntid.*/.maxnreg 168/' "$word" ;; esac
done
exec {real} "$@"
""",
        "ptxas",
    )
    stingy.chmod(0o755)
    tools.env["CONVOPT_PTXAS"] = str(stingy)
    [chosen] = tools.explain(mlir, target)["kernels"]
    assert free["registers"] > 168
    assert (chosen["spill_bytes"], chosen["origin"]) == (0, "model")


def test_a_run_of_choices_that_spill_is_passed_over(tools):
    """With these run-time sizes, the estimate of registers is far too low."""
    mlir = program(
        "conv",
        ["tensor<8x64x?x?xf16>", "tensor<128x1x7x64xf16>"],
        "tensor<8x128x?x?xf16>",
        filter_layout="ohwi",
        strides=[2, 2],
        pads=[0, 6, 0, 0],
    )
    assert {
        kernel["spill_bytes"] for kernel in tools.explain(mlir, "--target=h100")["kernels"]
    } == {0}


def test_a_sum_of_many_parts_does_not_spill(tools):
    layer = FilterGrad(Conv(8, 1, 32, (4096,), (31,), "f32", "ncw", "oiw"))
    kernels = tools.explain(layer.mlir(), "--target=sm_75", "--config=split_k=128")["kernels"]
    assert {kernel["spill_bytes"] for kernel in kernels} == {0}


@pytest.mark.parametrize(
    "pins",
    [
        "im2win=off,pack_input=0,stages=1",
        "im2win=shared,planar=0,halo=16,tile_k=144,stages=1",
        "im2win=shared,planar=0,halo=16,tile_k=48,stages=3,prefetch=1",
    ],
)
def test_all_first_fetches_start_before_any_is_waited_for(tools, pins):
    """The input passes through registers, and the filter is copied."""
    mlir = Conv(1, 16, 32, (15, 15), (3, 3), "f16", "nchw", "ohwi").mlir()
    ptx = tools.ptx(mlir, "--target=sm_80", f"--config={pins},pack_filter=0,split_k=1")
    assert ptx.index("ld.global") < ptx.index("cp.async.cg") < ptx.index("st.shared")


@pytest.mark.parametrize("steps", ["tile_k=144,unroll=1", "tile_k=64,unroll=9"])
def test_a_filter_in_place_needs_no_division_for_its_taps(tools, steps):
    mlir = channels_first(64, 64, (8, 64), 3).mlir()
    pins = "planar=1,pack_filter=0,producer=1,halo=64,tile_m=64,tile_n=64,split_k=1"
    [launch] = tools.stats(mlir, "--target=sm_90a", f"--config={pins},{steps}")
    counts = launch["instructions"]
    assert counts["mul"] + counts.get("mad", 0) < counts["ld.shared"] / 4


def test_a_narrow_result_gets_a_tile_that_just_holds_it(tools):
    conv = Conv(16, 36, 36, (64, 128), (3, 3), pads=(1,) * 4)
    *_, kernel = tools.explain(conv.mlir(), "--target=a100")["kernels"]
    assert ",tile_n=40," in kernel["config"]
