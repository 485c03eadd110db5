"""Random programs under random legal configurations, against NumPy.

CONVOPT_SEEDS=first:last runs other seeds than the usual ones.
"""

import math
import os
import re
from random import Random

import numpy as np
import pytest

from programs import Conv, FilterGrad, Gated, Matmul, Transposed
from random_programs import (
    for_tma,
    product_for_tma,
    random_attention,
    random_conv,
    random_matmul,
    random_stem,
    with_rows,
)

FIRST, LAST = map(int, os.environ.get("CONVOPT_SEEDS", "0:40").split(":"))
SEEDS = range(FIRST, LAST)

# The errors that a draw of pins may rightly get. Each names a key with its value.
ILLEGAL = re.compile(r"error: .*\b[a-z2_]+=\w")


MATMUL_KEYS = {
    "atom": ["fma", "mma", "mma"],
    "tile_m": [16, 32, 48, 64, 96, 128],
    "tile_n": [8, 16, 24, 32, 64, 96, 128],
    "tile_k": [4, 8, 16, 32, 48, 64],
    "warps_m": [1, 2, 4],
    "warps_n": [1, 2, 4],
    "stages": [0, 1, 2, 3, 4, 6],
    "prefetch": [0, 1],
    "unroll": [1, 1, 2, 3],
    "split_k": [1, 1, 1, 2, 5],
    "vector_bytes": [2, 4, 8, 16, 16, 16, 16],
}
ATTENTION_KEYS = {key: MATMUL_KEYS[key] for key in MATMUL_KEYS if key not in {"tile_k", "warps_n"}}
OPERAND_KEYS = {"width_align": [1, 1, 32, 64], "stage_mask": [0, 1], "scan_mask": [0, 1]}
ATTENTION_KEYS |= OPERAND_KEYS
ATTENTION_KEYS |= {"hoist": [0, 1], "tile_m": [16, 32, 48, 64], "tile_n": [8, 16, 32, 48, 64]}
CONV_KEYS = MATMUL_KEYS | {
    "im2win": ["off", "global"],
    "column_align": [1, 1, 2, 8],
    "pack_input": [0, 1],
    "pack_filter": [0, 1],
    "merge_groups": [1, 1, 2, 4],
}
SHARED_KEYS = CONV_KEYS | {
    "im2win": ["shared"],
    "column_align": [1],
    "patch_h": [1, 2, 3, 4, 8],
    "patch_w": [2, 3, 4, 8, 16],
    "halo": [0, 0, 4, 8, 16, 24, 32],
}
DEPTHWISE_KEYS = {
    key: SHARED_KEYS[key] for key in ("patch_h", "patch_w", "warps_m", "unroll", "vector_bytes")
}
DEPTHWISE_KEYS |= {"im2win": ["shared"] * 3 + ["off"], "tile_n": [8, 16, 32], "band": [1, 1, 8, 16]}


HOPPER_KEYS = {
    "atom": ["wgmma"],
    "tile_m": [64, 128, 128, 192, 192, 256],
    "tile_n": [16, 32, 48, 64, 128, 160, 208],
    "warps_m": [4, 8, 12],
    "stages": [1, 2, 3, 4],
    "prefetch": [0, 1, 1],
    "unroll": [1, 1, 2],
    "split_k": [1, 1, 1, 3],
    "producer": [0, 1, 1, 1, 1],
    "persistent": [0, 1, 1],
    "cluster": [1, 1, 2],
}


def run_with_legal_pins(tools, draw, program, keys, inputs, *flags):
    """Pin most keys at random until the compiler takes them. It chooses the others."""
    command = [
        "conv-run",
        tools.write(program.mlir()),
        *tools.save(*inputs),
        "--output=out.npy",
        *flags,
    ]
    target = (
        "sm_90a"
        if keys.keys() & {"producer", "cluster_sum"}
        else draw.choice(["sm_75", "sm_80", "sm_86"])
    )
    command += ["--verify-each", f"--target={target}"]
    for attempt in range(200):
        pins = [
            f"{key}={draw.choice(keys[key])}"
            for key in keys
            if draw.random() < 0.85 - attempt / 40 or len(keys[key]) == 1
        ]
        flag = f"--config={','.join(pins)}"
        # On two multiprocessors, a persistent block takes many tiles.
        done = tools.attempt(*command, flag, env={"CONVOPT_EMULATOR_MULTIPROCESSORS": "2"})
        if not ILLEGAL.search(done.stderr):
            print(program.mlir(), command[-1], flag)
            assert done.returncode == 0, done.stderr
            return tools.load("out.npy")
    raise AssertionError(done.stderr)


def check_exactly(tools, draw, program, keys):
    inputs = program.inputs(np.random.default_rng(draw.getrandbits(32)))
    got = run_with_legal_pins(tools, draw, program, keys, inputs)
    np.testing.assert_array_equal(got, program.answer(*inputs), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(tools, seed):
    draw = Random(seed)
    check_exactly(tools, draw, random_conv(draw), CONV_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_on_chip(tools, seed):
    draw = Random(f"on chip {seed}")
    check_exactly(tools, draw, random_conv(draw), SHARED_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_depthwise(tools, seed):
    draw = Random(f"depthwise {seed}")
    check_exactly(tools, draw, random_conv(draw, depthwise=True), DEPTHWISE_KEYS)


PLANAR_KEYS = {"im2win": ["shared"], "planar": [1], "patch_w": [2, 3, 4, 8, 16, 24, 32]}


@pytest.mark.parametrize("seed", SEEDS)
def test_planar(tools, seed):
    draw = Random(f"planar {seed}")
    conv, keys = with_rows(draw, random_conv(draw)), SHARED_KEYS
    if draw.random() < 0.4:
        conv, keys = for_tma(draw, conv), HOPPER_KEYS | {"halo": [0, 8, 16, 32]}
    keys = keys | PLANAR_KEYS | {"tile_k": [16, 32, 48, 80, 96], "pack_input": [0]}
    check_exactly(tools, draw, draw.choice([conv, conv, conv, Transposed(conv)]), keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_planar_depthwise(tools, seed):
    draw = Random(f"planar depthwise {seed}")
    conv = with_rows(draw, random_conv(draw, depthwise=True))
    keys = DEPTHWISE_KEYS | PLANAR_KEYS | {"band": [1]}
    check_exactly(tools, draw, draw.choice([conv, conv, conv, Transposed(conv)]), keys)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_planes_by_tma(tools, seed):
    draw = Random(f"planes {seed}")
    conv = for_tma(draw, random_conv(draw), "outputs")
    conv.layout, conv.filter_layout = f"nc{conv.axes}", f"o{conv.axes}i"
    conv.channels = conv.groups * draw.choice([16, 32, 64])
    conv.image = (*conv.image[:-1], 8 * (conv.image[-1] // 8 + 1))
    if len(conv.image) == 3:
        conv.strides = conv.dilations = (1, 1, 1)
        conv.kernel = tuple(min(taps, 3) for taps in conv.kernel)
    keys = HOPPER_KEYS | PLANAR_KEYS | {"producer": [1], "cluster": [1], "prefetch": [0]}
    keys |= {"halo": [16, 32], "patch_w": [8, 16, 32], "unroll": [1, 2, 3, 16]}
    check_exactly(tools, draw, conv, keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_tap_blocks_keep_a_nan_in_its_windows(tools, seed):
    draw = Random(f"tap blocks {seed}")
    conv = random_stem(draw)
    if draw.random() < 0.25:
        conv.groups = conv.outputs = conv.channels
    keys = draw.choice([SHARED_KEYS, HOPPER_KEYS]) | PLANAR_KEYS | {"halo": [0], "pack_input": [0]}
    x, *others = conv.inputs(np.random.default_rng(seed))
    x.flat[draw.randrange(x.size)] = np.nan
    got = run_with_legal_pins(tools, draw, conv, keys | {"tile_k": [16, 32, 48, 96]}, [x, *others])
    np.testing.assert_array_equal(got, conv.answer(x, *others), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_resident_filter(tools, seed):
    draw = Random(f"resident {seed}")
    conv = random_stem(draw) if draw.random() < 0.3 else with_rows(draw, random_conv(draw))
    keys = SHARED_KEYS | {"atom": ["fma", "mma", "mma", "mma"], "stages": [1, 2, 2, 3]}
    if draw.random() < 0.5:
        conv, keys = for_tma(draw, conv), HOPPER_KEYS | {"halo": [0, 16, 32]}
    conv.channels, conv.outputs, conv.groups = min(conv.channels, 48), min(conv.outputs, 48), 1
    conv.kernel = tuple(min(taps, 3 if len(conv.image) > 1 else 7) for taps in conv.kernel)
    conv.batch *= 3
    keys = {key: keys[key] for key in keys if key not in {"persistent", "cluster", "merge_groups"}}
    keys |= {"im2win": ["shared"], "resident": [1], "planar": [0, 1]}
    check_exactly(tools, draw, conv, keys | {"split_k": [1], "prefetch": [0], "unroll": [1]})


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_merged_groups_keep_a_nan_in_its_own(tools, seed):
    draw = Random(f"diagonal {seed}")
    conv = random_conv(draw)
    conv.dtype, conv.precision, conv.finite_inputs = "f16", None, False
    conv.bias, conv.result_dtype = False, "f32"
    conv.groups = draw.choice([4, 8])
    conv.channels, conv.outputs = (conv.groups * draw.choice([8, 8, 16, 24]) for _ in range(2))
    keys = MATMUL_KEYS | {"im2win": ["off", "shared"], "merge_groups": [2], "warps_n": [1]}
    x, *others = conv.inputs(np.random.default_rng(seed))
    x.flat[draw.randrange(x.size)] = np.nan
    got = run_with_legal_pins(tools, draw, conv, keys, [x, *others])
    np.testing.assert_array_equal(got, conv.answer(x, *others), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed(tools, seed):
    draw = Random(f"transposed {seed}")
    keys = draw.choice([CONV_KEYS, SHARED_KEYS, DEPTHWISE_KEYS])
    check_exactly(tools, draw, Transposed(random_conv(draw, keys is DEPTHWISE_KEYS)), keys)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_transposed_with_adjacent_phases(tools, seed):
    """A long stride along a channels-first width, and equally many taps for all phases."""
    draw = Random(f"adjacent phases {seed}")
    conv, stride = random_conv(draw), draw.choice([4, 5, 8])
    conv.layout, conv.dilations = f"nc{conv.axes}", (1,) * len(conv.axes)
    conv.strides = (*conv.strides[:-1], stride)
    conv.kernel = tuple(step * draw.choice([1, 2]) for step in conv.strides)
    conv.image = tuple(taps + 2 + draw.randrange(12) for taps in conv.kernel)
    keys = draw.choice([MATMUL_KEYS, SHARED_KEYS]) | {"pack_filter": [1], "merge_phases": [0]}
    check_exactly(tools, draw, Transposed(conv), keys)


WINOGRAD_KEYS = {
    "global": MATMUL_KEYS | {"atom": ["fma"]},
    "shared": MATMUL_KEYS
    | {"atom": ["fma"], "tile_m": [4, 8, 16, 32, 64], "tile_n": [8, 16, 32, 64]}
    | {"tile_k": [4, 8, 12, 16], "warps_m": [1, 2, 4, 8, 16], "warps_n": [1, 1, 2]},
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("placement", WINOGRAD_KEYS)
def test_winograd(tools, placement, seed):
    """Halves and quarters of small integers are exact too."""
    draw = Random(f"winograd {placement} {seed}")
    groups, transposes = draw.choice([1, 1, 1, 2, 3]), draw.random() < 0.3
    conv = Conv(
        batch=draw.choice([1, 2, 3, 40]),
        channels=groups * draw.choice([16, 17, 20, 32, 40]),
        outputs=groups * draw.choice([16, 33, 72] + [1, 3, 8] * (not transposes)),
        image=(draw.randint(5, 12), draw.randint(5, 9)),
        kernel=(3, 3),
        dtype="f32",
        layout=draw.choice(["nchw", "nhwc"]),
        result_layout=draw.choice(["nchw", "nhwc"]),
        filter_layout="".join(draw.sample("oihw", 4)),
        pads=tuple(draw.choice([-1, 0, 0, 1, 1, 2, 3]) for _ in range(4)),
        groups=groups,
        bias=draw.random() < 0.5,
    )
    program = Transposed(conv) if transposes else draw.choice([conv, Gated(conv)])
    keys = WINOGRAD_KEYS[placement] | {"winograd": [placement], "pack_input": [0, 0, 0, 1]}
    check_exactly(tools, draw, program, keys)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_blackwell(tools, seed):
    """LLVM mixes 16-bit operands into f32 arithmetic there, and results leave by stmatrix."""
    draw = Random(f"blackwell {seed}")
    conv = random_conv(draw, depthwise=seed % 8 == 0)
    conv.dtype, conv.precision, conv.bias = draw.choice(["f16", "bf16"]), None, True
    conv.result_dtype = conv.dtype
    program = Gated(conv)
    inputs = program.inputs(np.random.default_rng(seed))
    [got] = tools.run(program.mlir(), inputs, f"--target={draw.choice(['sm_100', 'sm_120'])}")
    np.testing.assert_array_equal(got, program.answer(*inputs))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_filter_grad(tools, seed):
    draw = Random(f"filter gradient {seed}")
    check_exactly(tools, draw, FilterGrad(random_conv(draw)), CONV_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_widened_filter_grad_keeps_a_nan_in_its_own(tools, seed):
    draw = Random(f"widened filter gradient {seed}")
    conv = random_conv(draw)
    conv.finite_inputs, conv.result_dtype = False, "f32"
    conv.groups = draw.choice([1, 4, 8, 12])
    conv.channels, conv.outputs = (conv.groups * draw.choice([1, 3, 4, 8]) for _ in range(2))
    keys = {"merge_groups": [draw.choice([2, 4])], "pack_input": [0, 1]}
    if conv.groups == 1:
        keys = {"column_align": [draw.choice([2, 4, 8])], "pack_input": [1]}
    gradient = FilterGrad(conv)
    x, y = gradient.inputs(np.random.default_rng(seed))
    x.flat[draw.randrange(x.size)] = np.nan
    got = run_with_legal_pins(tools, draw, gradient, MATMUL_KEYS | keys, [x, y])
    np.testing.assert_array_equal(got, gradient.answer(x, y), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_depthwise_filter_grad(tools, seed):
    draw = Random(f"depthwise filter gradient {seed}")
    keys = {key: DEPTHWISE_KEYS[key] for key in ("warps_m", "unroll", "vector_bytes", "tile_n")}
    keys |= {"im2win": ["shared"], "split_k": [1, 2, 5], "patch_h": [1, 2, 3]}
    check_exactly(tools, draw, FilterGrad(random_conv(draw, depthwise=True)), keys)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_depthwise_filter_grad_with_no_padded_taps(tools, seed):
    draw = Random(f"no padded taps {seed}")
    conv = random_conv(draw, depthwise=True)
    while not 4 <= np.prod(conv.kernel) <= 64:
        conv = random_conv(draw, depthwise=True)
    keys = {key: DEPTHWISE_KEYS[key] for key in ("warps_m", "unroll", "vector_bytes")}
    keys |= {"im2win": ["shared"], "tile_m": [np.prod(conv.kernel)], "split_k": [1, 2, 5]}
    check_exactly(tools, draw, FilterGrad(conv), keys | {"tile_n": [8, 16, 32, 64]})


PACKING_KEYS = {"pack_a": [0, 0, 1], "pack_b": [0, 1], "swap_ab": [0, 1]}


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_matmul(tools, seed):
    draw = Random(seed)
    check_exactly(tools, draw, random_matmul(draw), MATMUL_KEYS | PACKING_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(tools, seed):
    draw = Random(seed)
    attention = random_attention(draw)
    inputs = attention.inputs(np.random.default_rng(seed))
    attention.check(run_with_legal_pins(tools, draw, attention, ATTENTION_KEYS, inputs), *inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_on_hopper(tools, seed):
    draw = Random(f"hopper {seed}")
    conv = for_tma(draw, random_conv(draw), "channels", "outputs")
    if draw.random() < 0.7:
        conv.layout, conv.filter_layout = f"n{conv.axes}c", f"o{conv.axes}i"
    program = draw.choice([conv, conv, conv, Transposed(conv), FilterGrad(conv)])
    more = {"tile_k": [16, 16, 32, 64], "im2win": ["off"] * 6 + ["global", "shared"]}
    check_exactly(tools, draw, program, HOPPER_KEYS | more)


@pytest.mark.parametrize("seed", SEEDS)
def test_halo_by_tma(tools, seed):
    draw = Random(f"halo {seed}")
    conv = for_tma(draw, random_conv(draw), "outputs")
    conv.layout, conv.filter_layout = f"n{conv.axes}c", f"o{conv.axes}i"
    conv.channels = conv.groups * draw.choice([16, 32, 64])
    if len(conv.image) == 3:
        # Or no halo would fit on chip twice.
        conv.strides = conv.dilations = (1, 1, 1)
        conv.kernel = tuple(min(taps, 3) for taps in conv.kernel)
    keys = HOPPER_KEYS | {key: SHARED_KEYS[key] for key in ("im2win", "patch_h", "patch_w")}
    keys |= {"producer": [1], "cluster": [1], "prefetch": [0], "halo": [16, 32, 64]}
    check_exactly(tools, draw, conv, keys | {"tile_k": [16, 16, 32, 64]})


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_matmul_on_hopper(tools, seed):
    draw = Random(f"hopper {seed}")
    matmul = for_tma(draw, random_matmul(draw), "n")
    matmul.m, matmul.k = draw.choice([8, 200, 256, 500, 512]), draw.choice([8, 67, 72, 200, 512])
    check_exactly(tools, draw, matmul, HOPPER_KEYS | PACKING_KEYS | {"tile_k": [16, 32, 64, 128]})


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul_with_run_time_sizes(tools, seed):
    draw = Random(f"run-time sizes {seed}")
    matmul, keys = random_matmul(draw), MATMUL_KEYS
    if draw.random() < 0.5:
        matmul, keys = for_tma(draw, matmul, "n"), HOPPER_KEYS | {"tile_k": [16, 32, 64, 128]}
    for name in draw.sample("mnk", draw.randint(1, 3)):
        if draw.random() < 0.1:
            setattr(matmul, name, 0)
        matmul.unknown[name] = math.gcd(getattr(matmul, name), draw.choice([1, 2, 8, 8, 64]))
    check_exactly(tools, draw, matmul, keys | PACKING_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_cluster_sum(tools, seed):
    draw = Random(f"cluster sum {seed}")
    conv, matmul = random_conv(draw), random_matmul(draw)
    keys = draw.choice([CONV_KEYS, SHARED_KEYS | {"planar": [0, 0, 1]}, HOPPER_KEYS, HOPPER_KEYS])
    if keys is HOPPER_KEYS:
        conv, matmul = for_tma(draw, conv, "channels", "outputs"), for_tma(draw, matmul, "n", "k")
        conv.layout, conv.filter_layout = f"n{conv.axes}c", f"o{conv.axes}i"
        keys = keys | {"persistent": [0], "cluster": [1], "tile_k": [16, 32, 64]}
    programs = [conv, Gated(conv), Transposed(conv)]
    if "halo" not in keys:
        programs += [FilterGrad(conv), matmul, Gated(matmul)]
    keys = keys | PACKING_KEYS | {"cluster_sum": [1], "split_k": range(2, 9)}
    check_exactly(tools, draw, draw.choice(programs), keys)


PING_PONG_KEYS = HOPPER_KEYS | {"ping_pong": [1], "warps_m": [4], "tile_m": [64, 128]}
PING_PONG_KEYS |= {"producer": [1], "persistent": [1], "tile_k": [16, 32]}


@pytest.mark.parametrize("seed", SEEDS)
def test_ping_pong(tools, seed):
    draw = Random(f"ping-pong {seed}")
    program, keys = product_for_tma(draw), PING_PONG_KEYS | {"store_stages": [1, 1, 2, 3]}
    if isinstance(program, Conv) and draw.random() < 0.7:
        keys |= {"im2win": ["shared"], "halo": [16, 32], "cluster": [1], "prefetch": [0]}
    check_exactly(tools, draw, program, keys)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_store_stages(tools, seed):
    draw = Random(f"store stages {seed}")
    keys = HOPPER_KEYS | {"producer": [1], "split_k": [1], "tile_k": [16, 32]}
    keys |= {"store_stages": [2, 3, 4], "residual_stages": [0, 0, 2]}
    check_exactly(tools, draw, product_for_tma(draw), keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_split_tiles(tools, seed):
    draw = Random(f"split tiles {seed}")
    keys = draw.choice([CONV_KEYS, SHARED_KEYS, HOPPER_KEYS, PING_PONG_KEYS])
    if "producer" in keys:
        program = product_for_tma(draw)
        keys = keys | {"tile_m": [64], "warps_m": [4], "store_stages": [1, 1, 2]}
    else:
        conv, matmul = random_conv(draw), random_matmul(draw)
        conv.outputs, conv.finite_inputs = conv.groups * draw.choice([40, 72]), False
        matmul.n = draw.choice([136, 200])
        programs = [conv, Gated(conv)] + [FilterGrad(conv), Gated(matmul)] * ("halo" not in keys)
        program, keys = draw.choice(programs), keys | {"tile_n": [8, 16, 24]}
    keys |= {"split_k": [2, 3, 5], "split_tiles": [1, 2, 2, 4, 7]}
    check_exactly(tools, draw, program, keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_merged_phases(tools, seed):
    draw = Random(f"merged phases {seed}")
    conv = random_conv(draw)
    conv.outputs = conv.groups * draw.choice([16, 32, 48])
    keys = draw.choice([MATMUL_KEYS, MATMUL_KEYS, HOPPER_KEYS, PING_PONG_KEYS])
    if "producer" in keys:
        for_tma(draw, conv).channels = conv.groups * draw.choice([8, 16, 40])
        keys = keys | {"tile_k": [16, 32]}
    keys = keys | {"merge_phases": [1], "pack_input": [0, 1], "pack_filter": [0, 1]}
    check_exactly(tools, draw, Transposed(conv), keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_warps_along_the_sum(tools, seed):
    draw = Random(f"sliced {seed}")
    conv, matmul = (for_tma(draw, each) for each in (random_conv(draw), random_matmul(draw)))
    conv.finite_inputs = False
    keys = draw.choice([CONV_KEYS, CONV_KEYS, SHARED_KEYS])
    programs = [conv, Gated(conv), Transposed(conv)]
    if "halo" not in keys:
        programs += [FilterGrad(conv), matmul, Gated(matmul)]
    keys = keys | {"atom": ["mma"], "warps_k": [2, 4, 8], "tile_k": [32, 64, 128, 192]}
    keys |= {"tile_m": [16, 32, 64], "warps_m": [1, 1, 2], "warps_n": [1, 1, 2]}
    if {conv.dtype, matmul.dtype} != {"f16"}:
        # Turing has no tensor cores for these.
        keys |= {"producer": [0]}
    check_exactly(tools, draw, draw.choice(programs), keys)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_grouped_tile_order(tools, seed):
    """Any count of row tiles, under enough columns for the rows to be grouped."""
    draw = Random(f"tile order {seed}")
    matmul = Matmul(draw.randint(1, 1300), draw.choice([136, 200]), 16)
    matmul.a_batch = matmul.b_batch = draw.choice([(), (2,)])
    keys = draw.choice([MATMUL_KEYS, HOPPER_KEYS]) | {"tile_m": [64], "tile_n": [16]}
    check_exactly(tools, draw, matmul, keys)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_grouped_tile_order_keeps_a_cluster_on_one_tile(tools, seed):
    draw = Random(f"tile order in clusters {seed}")
    matmul = Matmul(draw.randint(65, 700), draw.choice([136, 200]), 128)
    matmul.a_batch = matmul.b_batch = draw.choice([(), (2,)])
    keys = {"tile_m": [64], "tile_n": [16], "tile_k": [16], "producer": [0, 1], "cluster_sum": [1]}
    check_exactly(tools, draw, matmul, keys | {"split_k": [2, 3, 4, 8]})


@pytest.mark.parametrize("seed", SEEDS)
def test_residuals_on_hopper(tools, seed):
    draw = Random(f"residuals {seed}")
    dtype, outputs = draw.choice(["f16", "bf16"]), draw.choice([16, 40, 64, 136, 256])
    image = draw.choice([(8, 8), (8, 16), (7, 9), (16, 12)])
    conv = Conv(draw.randint(1, 4), 32, outputs, image, (3, 3), dtype, pads=(1,) * 4, bias=True)
    conv.result_layout = draw.choice(["nhwc", "nchw"])
    matmul = Matmul(draw.choice([8, 200, 512]), outputs, 72, dtype, draw.choice([(), (3,)]))
    program = Gated(draw.choice([conv, conv, matmul]), draw.choice([1, 1, 2]))
    keys = HOPPER_KEYS | {"tile_k": [16, 32], "split_k": [1], "residual_stages": [0, 1, 2, 2, 3, 8]}
    check_exactly(tools, draw, program, keys | {"tile_n": [16, 48, 64, 128, 256]})


@pytest.mark.parametrize("seed", SEEDS)
def test_attention_on_hopper(tools, seed):
    draw = Random(f"hopper {seed}")
    attention = for_tma(draw, random_attention(draw))
    if draw.random() < 0.7:
        attention.widths = (draw.choice([16, 40, 64]), draw.choice([24, 64]))
    inputs = attention.inputs(np.random.default_rng(seed))
    keys = HOPPER_KEYS | OPERAND_KEYS
    keys |= {"turns": [0, 1, 2, 2], "hoist": [0, 0, 1], "tile_m": [64, 128, 192]}
    attention.check(run_with_legal_pins(tools, draw, attention, keys, inputs), *inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention_under_a_mask_with_spans(tools, seed):
    """Each row is shown one run of keys, with a few holes, and its scores spread widely."""
    draw, random = Random(f"spans {seed}"), np.random.default_rng(seed)
    attention = random_attention(draw)
    attention.widths, attention.mask = (16, 16), draw.choice(["i1", "f16", "bf16"])
    attention.lengths = queries, keys = draw.choice([1, 40, 150]), draw.choice([64, 150, 208])
    attention.mask_shape = (*attention.mask_shape[:2], draw.choice([1, queries]), keys)
    inputs = attention.inputs(random)
    inputs[0] *= 4
    *outer, rows, _ = attention.mask_shape
    firsts = random.integers(-keys, keys, (*outer, 1, 1)) // 2 + draw.choice([0, 1]) * np.c_[:rows]
    shown = (firsts <= np.r_[:keys]) & (np.r_[:keys] < firsts + draw.randint(0, 2 * keys))
    shown &= random.random(shown.shape) > 2 / shown.size
    inputs[3] = shown if attention.mask == "i1" else np.where(shown, 0, -np.inf)
    pins = draw.choice([ATTENTION_KEYS, HOPPER_KEYS | OPERAND_KEYS | {"turns": [0, 1, 2]}])
    if "producer" in pins:
        for_tma(draw, attention)
    got = run_with_legal_pins(tools, draw, attention, pins | {"scan_mask": [1]}, inputs)
    attention.check(got, *inputs)


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
@pytest.mark.parametrize("prefetch", [0, 1])
@pytest.mark.parametrize("channels", [8, 32, 48])
def test_reduction_shorter_than_the_pipeline(tools, target, prefetch, channels):
    conv = Conv(1, channels, 24, (7, 9), (1, 1))
    inputs = conv.inputs(np.random.default_rng(0))
    pins = f"--config=tile_k=16,stages=5,unroll=2,prefetch={prefetch}"
    [got] = tools.run(conv.mlir(), inputs, f"--target={target}", pins)
    np.testing.assert_array_equal(got, conv.answer(*inputs))
