"""Random programs under random legal configurations, against NumPy.

CONVOPT_SEEDS=first:last runs other seeds than the usual ones.
"""

import os
import re
from random import Random

import numpy as np
import pytest

from programs import Attention, Conv, Matmul

FIRST, LAST = map(int, os.environ.get("CONVOPT_SEEDS", "0:60").split(":"))
SEEDS = range(FIRST, LAST)

# The errors that a draw of pins may rightly get. Each names a key with its value.
ILLEGAL = re.compile(r"error: .*\b(atom|im2win|column_align|tile_[mnk]|warps_[mn]|stages)=\w")


def precision(draw):
    dtype = draw.choice(["f16", "f16", "bf16", "f32"])
    return {"dtype": dtype, "precision": "tf32" if dtype == "f32" and draw.random() < 0.4 else None}


def random_conv(draw):
    rank = draw.choice([1, 2, 2, 2, 2, 3])
    axes, types = "dhw"[-rank:], precision(draw)
    layouts = [f"nc{axes}", f"n{axes}c"]
    groups = draw.choice([1, 1, 1, 2, 3])

    def each(values, count=rank):
        return tuple(draw.choice(values) for _ in range(count))

    while True:
        conv = Conv(
            batch=draw.randint(1, 3),
            channels=groups * draw.choice([1, 2, 3, 4, 6, 8, 16, 17, 24, 32, 64]),
            outputs=groups * draw.choice([1, 3, 8, 12, 32, 33, 72]),
            image=each(range(1, {1: 90, 2: 20, 3: 8}[rank])),
            kernel=each([1, 1, 2, 3, 3, 5, 7]),
            layout=draw.choice(layouts),
            result_layout=draw.choice(layouts),
            filter_layout=draw.choice([f"o{axes}i", "".join(draw.sample("oi" + axes, rank + 2))]),
            result_dtype=draw.choice([None, None, "f32"]),
            strides=each([1, 1, 1, 2, 3]),
            dilations=each([1, 1, 1, 2]),
            pads=each([-1, 0, 0, 0, 1, 1, 2, 3], 2 * rank),
            groups=groups,
            bias=draw.random() < 0.5,
            **types,
        )
        if min(conv.positions) > 0:
            return conv


def random_matmul(draw):
    batches = [(), (), (1,), (3,), (2, 1), (2, 3)]
    return Matmul(
        *(draw.choice([1, 5, 8, 16, 40, 64, 67, 128, 200]) for _ in range(3)),
        a_batch=draw.choice(batches),
        b_batch=draw.choice(batches),
        transpose_a=draw.random() < 0.5,
        transpose_b=draw.random() < 0.5,
        bias=draw.random() < 0.5,
        **precision(draw),
    )


def random_attention(draw):
    batch, key_heads = draw.randint(1, 2), draw.randint(1, 2)
    heads = (key_heads * draw.choice([1, 1, 2, 3, 8]), key_heads)
    lengths = (draw.choice([1, 2, 16, 37, 70]), draw.choice([1, 7, 64, 100, 150]))
    width = draw.choice([1, 5, 8, 20, 32, 64, 72, 128])
    return Attention(
        batch,
        heads,
        lengths,
        (width, draw.choice([width, width, 1, 12, 48])),
        layout=draw.choice(["bhld", "blhd"]),
        scale=draw.choice([None, None, None, 0.25, -0.125, 0.0]),
        softcap=draw.choice([None, None, None, 2.0]),
        causal=draw.choice([None, "top_left", "bottom_right"]),
        window=draw.choice([None, None, None, (0, 0), (20, 0), (5, 40), (2**40, 3)]),
        mask=draw.choice([None, None, None, "i1", "i1", "f32", "f16"]),
        mask_shape=(*(draw.choice([1, n]) for n in (batch, heads[0], lengths[0])), lengths[1]),
        kv_lengths=draw.choice(
            [None, None, [draw.randint(-2, lengths[1] + 2) for _ in range(batch)]]
        ),
        **precision(draw),
    )


MATMUL_KEYS = {
    "atom": ["fma", "mma", "mma"],
    "tile_m": [16, 32, 48, 64, 96, 128],
    "tile_n": [8, 16, 24, 32, 64, 96, 128],
    "tile_k": [4, 8, 16, 32, 64],
    "warps_m": [1, 2, 4],
    "warps_n": [1, 2, 4],
    "stages": [0, 1, 2, 3, 4, 6],
    "prefetch": [0, 1],
    "unroll": [1, 1, 2, 3],
    "split_k": [1, 1, 1, 2, 5],
    "vector_bytes": [2, 4, 8, 16, 16, 16, 16],
}
ATTENTION_KEYS = {key: MATMUL_KEYS[key] for key in MATMUL_KEYS if key not in {"tile_k", "warps_n"}}
ATTENTION_KEYS |= {"hoist": [0, 1], "tile_m": [16, 32, 48, 64], "tile_n": [8, 16, 32, 48, 64]}
CONV_KEYS = MATMUL_KEYS | {
    "im2win": ["off", "global"],
    "column_align": [1, 1, 2, 8],
    "pack_input": [0, 1],
    "pack_filter": [0, 1],
}


def run_with_legal_pins(tools, draw, program, keys, inputs):
    """Pin most keys at random until the compiler takes them. It chooses the others."""
    command = ["conv-run", tools.write(program.mlir()), *tools.save(*inputs), "--output=out.npy"]
    command += ["--verify-each", f"--target={draw.choice(['sm_75', 'sm_80', 'sm_86'])}"]
    for _ in range(200):
        pins = [f"{key}={draw.choice(keys[key])}" for key in keys if draw.random() < 0.8]
        flag = f"--config={','.join(pins)}"
        done = tools.attempt(*command, flag)
        if not ILLEGAL.search(done.stderr):
            print(program.mlir(), command[-1], flag)
            assert done.returncode == 0, done.stderr
            return tools.load("out.npy")
    raise AssertionError(done.stderr)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(tools, seed):
    draw = Random(seed)
    conv = random_conv(draw)
    inputs = conv.inputs(np.random.default_rng(seed))
    got = run_with_legal_pins(tools, draw, conv, CONV_KEYS, inputs)
    np.testing.assert_array_equal(got, conv.answer(*inputs), strict=True)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_matmul(tools, seed):
    draw = Random(seed)
    matmul = random_matmul(draw)
    inputs = matmul.inputs(np.random.default_rng(seed))
    got = run_with_legal_pins(tools, draw, matmul, MATMUL_KEYS, inputs)
    np.testing.assert_array_equal(got, matmul.answer(*inputs), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(tools, seed):
    draw = Random(seed)
    attention = random_attention(draw)
    inputs = attention.inputs(np.random.default_rng(seed))
    attention.check(run_with_legal_pins(tools, draw, attention, ATTENTION_KEYS, inputs), *inputs)


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
@pytest.mark.parametrize("prefetch", [0, 1])
@pytest.mark.parametrize("channels", [8, 32, 48])
def test_reduction_shorter_than_the_pipeline(tools, target, prefetch, channels):
    conv = Conv(1, channels, 24, (7, 9), (1, 1))
    inputs = conv.inputs(np.random.default_rng(0))
    pins = f"--config=tile_k=16,stages=5,unroll=2,prefetch={prefetch}"
    [got] = tools.run(conv.mlir(), inputs, f"--target={target}", pins)
    np.testing.assert_array_equal(got, conv.answer(*inputs))
