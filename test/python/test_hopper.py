"""wgmma, TMA and the two roles: what is chosen, what it costs, and that faults in it show."""

import re
from itertools import pairwise

import numpy as np
import pytest

import sass
from programs import Attention, Conv, Gated, Matmul, Transposed

HOPPER = "--target=sm_90a"
RESNET = Conv(128, 256, 256, (14, 14), (3, 3), pads=(1,) * 4)
FEW = {"CONVOPT_EMULATOR_MULTIPROCESSORS": "2"}


@pytest.mark.parametrize(
    "program",
    [RESNET, Matmul(4096, 4096, 4096), Attention(8, (16, 16), (2048, 2048), (128, 128))],
    ids=["conv", "matmul", "attention"],
)
def test_large_problems_take_wgmma_and_tma(tools, program):
    done = tools.attempt("conv-compile", tools.write(program.mlir()), HOPPER, "-o", "out.cubin")
    assert (done.returncode, done.stderr) == (0, "")
    listing = tools.succeed("cuobjdump", "--dump-sass", "out.cubin")
    assert {"HGMMA", "UTMALDG", "UTMASTG"} <= {op for _, op, _ in sass.instructions(listing)}
    assert not sass.uses_local_memory(listing)


def test_consumer_loop(tools):
    pins = "--config=im2win=off,tile_m=128,tile_n=256,tile_k=64,unroll=1"
    loop = sass.main_loop(tools.sass(RESNET.mlir(), HOPPER, pins), "HGMMA")
    assert loop["HGMMA"] == 4
    assert loop["UTMALDG"] == 0
    assert sass.other(loop, "HGMMA") <= 55


def test_descriptors_advance_without_a_carry(tools):
    mlir = Attention(8, (16, 16), (2048, 2048), (128, 128)).mlir()
    code = sass.instructions(tools.sass(mlir, HOPPER, "--config=producer=1,prefetch=1"))
    first, *_, last = (at for at, op, _ in code if op == "HGMMA")
    assert not [at for at, _, rest in code if first < at < last and rest.startswith(".X")]


@pytest.mark.parametrize("causal", [None, "top_left"])
@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize("turns", ["turns=0,warps_m=8", "turns=1"])
def test_the_softmax_runs_during_the_second_product(tools, causal, width, turns):
    """With turns=2, the exponentials run during another warpgroup's products instead. So they do
    with three warpgroups and no turns, where ptxas moves them below the wait."""
    mlir = Attention(8, (16, 16), (2048, 2048), (width, width), causal=causal).mlir()
    pins = f"--config=producer=1,prefetch=1,tile_n=128,{turns}"
    code = sass.instructions(tools.sass(mlir, HOPPER, pins))
    waits = [(index, rest) for index, (_, op, rest) in enumerate(code) if "DEPBAR" in rest]
    [(first, _), (second, _)] = next(pair for pair in pairwise(waits) if "0x1" in pair[0][1])
    rows_of_a_thread, columns = 2, 128 // 4
    assert sum("EX2" in rest for *_, rest in code[first:second]) >= rows_of_a_thread * columns


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_a_residual_arrives_and_the_result_leaves_by_tma(tools, layout):
    mlir = Gated(Conv(128, 64, 256, (56, 56), (1, 1), result_layout=layout)).mlir()
    opcodes = {op for _, op, _ in sass.instructions(tools.sass(mlir, HOPPER))}
    assert {"UTMALDG", "LDSM", "STSM", "UTMASTG"} <= opcodes
    assert not {"LDG", "STS", "STG", "LDL"} & opcodes
    [launch] = tools.stats(mlir, HOPPER, "--blocks=0")
    assert sum(line["bank_conflicts"] for line in launch["shared_lines"]) == 0


def test_a_slot_that_threads_read_is_fenced_before_its_release(tools):
    """Hardware lets the next fetch overtake an ldmatrix, which the emulator does not model."""
    ptx = tools.ptx(
        Gated(Matmul(128, 64, 64)).mlir(), HOPPER, "--config=producer=1,residual_stages=1"
    )
    after_read = ptx.rpartition("ldmatrix")[2]
    assert "fence.proxy.async" in after_read.partition("mbarrier.arrive")[0]


def test_explain_says_why_tma_is_ruled_out(tools):
    source = tools.write(Matmul(256, 128, 100).mlir())
    reason = "a stride of 200 bytes is not a positive multiple of 16"
    pins = "--config=pack_a=0,atom=wgmma"
    assert reason in tools.succeed("conv-compile", source, HOPPER, pins, "--explain")
    assert reason in tools.refuse("conv-compile", source, HOPPER, f"{pins},producer=1")


@pytest.mark.parametrize(
    ("pins", "reason"),
    [
        ("cluster=2", "cluster=2 pairs tiles of rows"),
        ("atom=wgmma,prefetch=1", "prefetch=1 keeps a wgmma in flight"),
    ],
)
def test_a_refusal_names_the_pin_and_not_a_width_that_the_search_tried(tools, pins, reason):
    source = tools.write(RESNET.mlir())
    assert reason in tools.refuse("conv-compile", source, HOPPER, f"--config=im2win=shared,{pins}")


@pytest.mark.parametrize(
    "program",
    [
        Matmul(4096, 10001, 1024),
        Matmul(4096, 2048, 2048, "f32", precision="tf32"),
        Attention(2, (16, 4), (2048, 2048), (128, 128), kv_lengths=[70, 2000]),
        Attention(2, (14, 2), (2048, 2048), (128, 128), causal="top_left"),
        Conv(128, 64, 64, (56, 56), (3, 3), pads=(1,) * 4),
        Transposed(Conv(128, 128, 128, (56, 56), (3, 3), strides=(2, 2), pads=(1,) * 4)),
    ],
    ids=[
        "odd width",
        "TF32 across the sum",
        "lengths",
        "groups of seven",
        "halo",
        "unequal phases",
    ],
)
def test_awkward_operands_still_get_a_producer(tools, program):
    assert "producer=1" in tools.explain(program.mlir(), HOPPER)["kernels"][-1]["config"]


def test_a_complete_configuration_needs_no_key_that_packs_or_swaps(tools):
    """As stored entries are, for operands that the search would pack and swap."""
    config = (
        "atom=wgmma,tile_m=128,tile_n=128,tile_k=64,warps_m=8,warps_n=1,stages=2,prefetch=0,"
        "producer=0,persistent=0,cluster=1,unroll=1,split_k=1,vector_bytes=16"
    )
    mlir = Matmul(4000, 10001, 1024).mlir()
    [kernel] = tools.explain(mlir, HOPPER, f"--config={config}")["kernels"]
    assert (kernel["origin"], kernel["config"]) == ("given", config)


@pytest.mark.parametrize(
    "pins", ["prefetch=0", "prefetch=1,turns=1", "persistent=1,turns=1", "turns=2"]
)
@pytest.mark.parametrize("causal", [None, "bottom_right"])
def test_tma_reads_nothing_beyond_a_length(tools, pins, causal):
    """NaNs lie there. In groups of three, the consumers fetch the queries themselves."""
    lengths = [0, 1, 64, 65, 150]
    attention = Attention(5, (3, 1), (50, 150), (32, 32), causal=causal, kv_lengths=lengths)
    inputs = attention.inputs(np.random.default_rng(0))
    config = f"--config=producer=1,tile_m=128,tile_n=64,warps_m=8,{pins}"
    command = ["conv-run", tools.write(attention.mlir()), HOPPER, config, *tools.save(*inputs)]
    tools.succeed(*command, "--output=out.npy", env=FEW)
    attention.check(tools.load("out.npy"), *inputs)


@pytest.mark.parametrize("tiles", range(1, 8))
@pytest.mark.parametrize("heads", [1, 3])
def test_causal_tiles_in_pairs_are_each_computed(tools, heads, tiles):
    """The counts leave the last two rounds of a small grid filled to every degree."""
    length = 64 * tiles - 9
    attention = Attention(1, (heads, heads), (length, length), (16, 16), causal="top_left")
    inputs = attention.inputs(np.random.default_rng(0))
    config = "--config=producer=1,persistent=1,tile_m=64,split_k=1"
    command = ["conv-run", tools.write(attention.mlir()), HOPPER, config, *tools.save(*inputs)]
    tools.succeed(*command, "--output=out.npy", env=FEW)
    attention.check(tools.load("out.npy"), *inputs)


def test_a_residual_that_tma_cannot_fetch(tools):
    mlir = Gated(Matmul(256, 100, 64, transpose_b=True)).mlir()
    pins = "--config=producer=1,residual_stages=2"
    assert "of a residual, a stride of 200 bytes" in tools.refuse(
        "conv-compile", tools.write(mlir), HOPPER, pins
    )
    assert "checked" in tools.check(mlir, HOPPER, "--config=producer=1")


def test_cluster_fetches_the_second_operand_once_for_two(tools):
    def loaded(cluster):
        pins = f"--config=tile_m=128,tile_n=128,split_k=1,producer=1,cluster={cluster}"
        [launch] = tools.stats(Matmul(512, 128, 256).mlir(), HOPPER, pins)
        return {each["name"]: each["load_bytes"] for each in launch["allocations"]}["argument 1"]

    assert (loaded(1), loaded(2)) == (4 * 256 * 128 * 2, 2 * 256 * 128 * 2)


@pytest.mark.parametrize("cluster", [1, 2])
def test_persistent_blocks_take_many_ragged_tiles(tools, cluster):
    matmul = Matmul(1000, 136, 200, bias=True)
    inputs = matmul.inputs(np.random.default_rng(0))
    pins = f"--config=tile_m=128,tile_n=128,tile_k=32,warps_m=8,persistent=1,cluster={cluster}"
    command = ["conv-run", tools.write(matmul.mlir()), HOPPER, pins, *tools.save(*inputs)]
    report = tools.succeed(*command, "--output=out.npy", "--stats", env=FEW)
    assert int(re.search(r"of (\d+) blocks run", report)[1]) <= 4
    np.testing.assert_array_equal(tools.load("out.npy"), matmul.answer(*inputs))


@pytest.mark.parametrize("result_dtype", ["f16", "f32"])
def test_three_warpgroups_straddle_images_of_a_power_of_two(tools, result_dtype):
    conv = Conv(3, 16, 16, (8, 16), (1, 1), result_layout="nchw", result_dtype=result_dtype)
    inputs = Gated(conv).inputs(np.random.default_rng(0))
    pins = "--config=tile_m=192,warps_m=12,split_k=1,residual_stages=0"
    [result] = tools.run(Gated(conv).mlir(), inputs, HOPPER, pins)
    np.testing.assert_array_equal(result, Gated(conv).answer(*inputs))


def test_three_warpgroups_take_operands_of_any_height(tools):
    attention = Attention(1, (1, 1), (200, 100), (72, 72))
    inputs = attention.inputs(np.random.default_rng(0))
    pins = "--config=tile_m=192,warps_m=12,tile_n=48"
    attention.check(tools.run(attention.mlir(), inputs, HOPPER, pins)[0], *inputs)


@pytest.mark.parametrize("keys", [0, 40, 200])
def test_tensor_maps_follow_run_time_sizes(tools, keys):
    attention = Attention(2, (4, 2), (70, keys), (64, 64), causal="bottom_right")
    mlir = attention.mlir().replace("2x4x70x", "?x4x?x").replace(f"2x2x{keys}x", "?x2x?x")
    inputs = attention.inputs(np.random.default_rng(0))
    attention.check(tools.run(mlir, inputs, HOPPER, "--config=producer=1")[0], *inputs)


@pytest.mark.parametrize("op", ["arith.negf", "math.absf"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_change_of_sign_does_not_serialise_the_products(tools, op, dtype):
    a, b, c = (f"tensor<{shape}x{dtype}>" for shape in ("128x320", "48x320", "128x48"))
    text = f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %y = convopt.matmul %a, %b {{transpose_b}} : ({a}, {b}) -> {c}
      %z = {op} %y : {c}
      return %z : {c}
    }}"""
    pins = "tile_m=64,tile_n=48,tile_k=64,stages=6,producer=1,prefetch=1,persistent=0,cluster=1"
    flags = "--target=h100", f"--config={pins},split_k=1"
    done = tools.attempt("conv-compile", tools.write(text), *flags, "--emit=cubin", "-o", "out")
    assert (done.returncode, done.stderr) == (0, "")
    tools.check(text, *flags)


def test_queries_that_the_consumers_fetch_leave_a_staged_result_alone(tools):
    """The next tile's arrive while TMA still reads the last one's result."""
    mlir = """!q = tensor<1x2x512x64xf16>
    func.func @main(%q: !q {convopt.align = 4}, %k: !q, %v: !q) -> !q {
      %y = convopt.attention %q, %k, %v : (!q, !q, !q) -> !q
      return %y : !q
    }"""
    tools.env["CONVOPT_EMULATOR_MULTIPROCESSORS"] = "2"
    pins = "--config=producer=1,persistent=1,tile_m=128,warps_m=8"
    assert "check passed" in tools.check(mlir, HOPPER, pins)
