"""Pages, packed sequences, sinks, the log-sum-exp and wide heads."""

import re
from random import Random

import numpy as np
import pytest

from programs import Attention, program
from random_programs import for_tma, random_attention
from served import Served
from test_attention import loaded_bytes
from test_property import ATTENTION_KEYS, HOPPER_KEYS, OPERAND_KEYS, SEEDS, run_with_legal_pins

TARGETS = ["--target=sm_80", "--target=sm_90a"]


def random_served(draw, dense):
    served = Served(dense, has_sinks=draw.random() < 0.4, has_lse=draw.random() < 0.5)
    served.seed, keys = draw.getrandbits(32), draw.choice(["dense", "paged", "paged", "packed"])
    if keys == "packed" or draw.random() < 0.4:
        dense.batch, dense.mask, dense.kv_lengths = draw.randint(1, 4), None, None
        most = dense.lengths[0]
        served.queries = [
            draw.choice([0, 1, most, draw.randint(0, most)]) for _ in range(dense.batch)
        ]
    if keys == "paged":
        served.page = draw.choice([1, 4, 16, 16, 64, 256])
        dense.lengths = dense.lengths[0], -(-dense.lengths[1] // served.page) * served.page
        dense.mask_shape = (*dense.mask_shape[:3], dense.lengths[1])
    served.packs_keys = keys == "packed"
    if keys != "dense":
        dense.kv_lengths = [draw.randint(-2, dense.lengths[1] + 2) for _ in range(dense.batch)]
    return served


def check_with_pins(tools, draw, served, keys):
    flags = ["--output=lse.npy"] * served.has_lse
    got = run_with_legal_pins(tools, draw, served, keys, served.inputs, *flags)
    served.check(got, tools.load("lse.npy") if served.has_lse else None)


def run(tools, served, *flags, **changes):
    inputs = list((served.operands | changes).values())
    return tools.run(served.mlir(), inputs, *flags, results=1 + served.has_lse)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_serving(tools, seed):
    draw = Random(f"serving {seed}")
    check_with_pins(tools, draw, random_served(draw, random_attention(draw)), ATTENTION_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_serving_on_hopper(tools, seed):
    draw = Random(f"serving on hopper {seed}")
    dense = for_tma(draw, random_attention(draw))
    if draw.random() < 0.7:
        dense.widths = (draw.choice([16, 40, 64]), draw.choice([24, 64]))
    keys = HOPPER_KEYS | OPERAND_KEYS | {"turns": [0, 1, 2], "tile_m": [64, 128, 192]}
    check_with_pins(tools, draw, random_served(draw, dense), keys)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(8))
def test_wide_heads(tools, target, seed):
    draw = Random(f"wide {seed}")
    dense = random_attention(draw)
    dense.widths = [(512, 512), (576, 512), (320, 300), (64, 257)][seed % 4]
    dense.lengths = min(dense.lengths[0], 16), dense.lengths[1]
    dense.mask_shape = (*dense.mask_shape[:2], 1, dense.lengths[1])
    served = random_served(draw, dense)
    served.check(*run(tools, served, target))


def decoding(page=16, **keywords):
    dense = Attention(3, (8, 2), (1, 256), (64, 64), layout="blhd", kv_lengths=[256, 0, 96])
    return Served(dense, page=page, **keywords)


def prefill(**keywords):
    dense = Attention(3, (2, 2), (90, 90), (32, 32), layout="blhd", kv_lengths=[90, 0, 33])
    return Served(dense, queries=(90, 0, 33), packs_keys=True, **keywords)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("page", [1, 16, 128])
def test_paging_copies_nothing_and_loads_each_key_once(tools, target, page):
    served = decoding(page)
    launches = tools.stats(served.mlir(), target, *tools.save(*served.inputs))
    assert [each["kernel"] for each in launches] in (
        ["main_attention"],
        ["main_attention", "main_merge"],
    )
    for pool in ("argument 1", "argument 2"):
        assert loaded_bytes(launches[0], pool) == (256 + 96) * 2 * 64 * 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("number", [-1, 51, 2**31 - 1, -(2**31)])
def test_a_page_that_the_pool_lacks_holds_zeros(tools, target, number):
    served = decoding()
    table = served.operands["block_table"].copy()
    table[0, 2] = number
    [got] = run(tools, served, target, block_table=table)
    for array in served.dense_inputs[1:3]:
        array[0, 32:48] = 0
    served.check(got)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["cu_seqlens_q", "cu_seqlens_k"])
@pytest.mark.parametrize(
    "offsets", [(-9, 50, 2**31 - 1, 2**31 - 1), (100, 20, 70, 0), (2**31 - 1, -(2**31), 5, 999)]
)
def test_wild_offsets_stay_within_their_tensors(tools, target, name, offsets):
    """The emulator fails a launch that leaves a tensor, or in which two blocks write one row."""
    served = prefill(has_lse=True)
    got, lse = run(tools, served, target, **{name: np.array(offsets, np.int32)})
    assert (got.shape, lse.shape) == ((125, 2, 32), (2, 125))


@pytest.mark.parametrize(
    "served", [decoding(has_sinks=True), prefill(has_lse=True), decoding(queries=(1, 0, 1))]
)
def test_the_reference_agrees(tools, served):
    assert "check passed" in tools.check(served.mlir())
    assert "check passed" in tools.check(served.mlir(), *tools.save(*served.inputs))


def test_a_paged_batch_that_fills_the_gpu_is_still_split(tools):
    """One sequence may have most of the keys."""
    q, pool = "tensor<64x1x32x128xf16>", "tensor<9000x16x8x128xf16>"
    lists = {"kv_lengths": "tensor<64xi32>", "block_table": "tensor<64x2048xi32>"}
    mlir = program("attention", [q, pool, pool], q, lists, layout="blhd")
    config = tools.explain(mlir, "--target=h200")["kernels"][0]["config"]
    assert int(re.search(r"split_k=(\d+)", config)[1]) >= 8


@pytest.mark.parametrize("causal", [None, "top_left"])
def test_packed_sequences_can_be_tuned(tools, causal):
    """The first and the last tile belong to no sequence."""
    packed = "tensor<512x4x32xf16>"
    offsets = dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k"], "tensor<4xi32>")
    path = tools.write(
        program("attention", [packed] * 3, packed, offsets, layout="blhd", causal=causal)
    )
    tools.succeed("conv-tune", path, "--trials=2", "--target=h100")
    assert "from the cache" in tools.succeed("conv-compile", path, "--explain", "--target=h100")


@pytest.mark.parametrize("split", [1, 3])
def test_the_third_result_undoes_the_rounding_of_the_second(tools, split):
    q, k, row = "tensor<1x1x3x8xf32>", "tensor<1x1x80x8xf32>", "tensor<1x1x3xf32>"
    mlir = f"""
func.func @main(%q: {q}, %k: {k}, %m: tensor<1x1x3x80xf32>) -> {row} {{
  %o, %lse, %factor = convopt.attention %q, %k, %k mask(%m : tensor<1x1x3x80xf32>)
      : ({q}, {k}, {k}) -> {q}, {row}, {row}
  return %factor : {row}
}}"""
    random = np.random.default_rng(0)
    inputs = [random.normal(size=(1, 1, n, 8)).astype("f4") for n in (3, 80)]
    inputs.append(np.c_[[0, -1e9, -np.inf]].repeat(80, 1).astype("f4")[None, None])
    [factor] = tools.run(mlir, inputs, f"--config=tile_n=16,split_k={split}", "--check")
    np.testing.assert_allclose(factor[0, 0], [1, 1 / 80, 1], rtol=1e-5)
