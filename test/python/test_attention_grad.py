"""Attention's gradients."""

from random import Random

import numpy as np
import pytest

from programs import Attention
from random_programs import for_tma, random_attention
from served import Served
from test_attention import loaded_bytes
from test_attention_serving import TARGETS, random_served
from test_property import ATTENTION_KEYS, HOPPER_KEYS, OPERAND_KEYS, SEEDS, run_with_legal_pins
from trained import Trained


def random_trained(draw, dense):
    served = random_served(draw, dense)
    served.page, served.packs_keys = None, bool(served.queries)
    if served.queries and not dense.kv_lengths:
        dense.kv_lengths = [dense.lengths[1]] * dense.batch
    return Trained(
        served, draw.choice(["query", "query", "key_value", "key_value", "key", "value"])
    )


def check_with_pins(tools, draw, trained, keys):
    keys = {key: values for key, values in keys.items() if key not in OPERAND_KEYS} | {
        "split_k": [1]
    }
    flags = ["--output=second.npy"] * (trained.of == "key_value")
    first = run_with_legal_pins(tools, draw, trained, keys, trained.inputs, *flags)
    trained.check(first, *(tools.load("second.npy") for _ in flags))


def run(tools, trained, *flags):
    return tools.run(trained.mlir(), trained.inputs, *flags, results=len(trained.of.split("_")))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_gradient(tools, seed):
    draw = Random(f"gradient {seed}")
    check_with_pins(tools, draw, random_trained(draw, random_attention(draw)), ATTENTION_KEYS)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_gradient_on_hopper(tools, seed):
    draw = Random(f"gradient on hopper {seed}")
    dense = for_tma(draw, random_attention(draw))
    dense.dtype, dense.precision = draw.choice(["f16", "bf16"]), None
    if draw.random() < 0.7:
        dense.widths = (draw.choice([16, 40, 64, 128]), draw.choice([24, 64]))
    keys = HOPPER_KEYS | {"turns": [0, 1], "tile_m": [64, 128, 192], "hoist": [0, 0, 1]}
    check_with_pins(
        tools,
        draw,
        random_trained(draw, dense),
        keys | {"prefetch": [0], "tile_n": [16, 48, 64, 128]},
    )


@pytest.mark.parametrize("seed", range(16))
def test_the_reference_agrees(tools, seed):
    draw = Random(seed)
    trained = random_trained(draw, random_attention(draw))
    assert "check passed" in tools.check(trained.mlir(), TARGETS[seed % 2])
    assert "check passed" in tools.check(trained.mlir(), *tools.save(*trained.inputs))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("of", ["query", "key", "value"])
def test_the_widest_heads(tools, target, dtype, of):
    trained = Trained(Served(Attention(1, (2, 1), (70, 40), (256, 256), dtype)), of)
    trained.check(*run(tools, trained, target))


@pytest.mark.parametrize(("of", "stepped", "products"), [("query", 1, 3), ("key_value", 0, 4)])
@pytest.mark.parametrize("features", [{"causal": "bottom_right"}, {"window": (16, 70)}], ids=str)
def test_only_tiles_with_a_visible_pair_are_visited_and_each_is_loaded_once(
    tools, of, stepped, products, features
):
    dense = Attention(1, (1, 1), (192, 320), (16, 16), **features)
    pins = "--config=atom=mma,tile_m=64,tile_n=64"
    _, launch = tools.stats(Trained(Served(dense), of).mlir(), pins)
    tiles = dense.visible().reshape(3, 64, 5, 64).any(axis=(1, 3)).sum()
    assert loaded_bytes(launch, f"argument {stepped}") == tiles * 64 * 16 * 2
    assert launch["mma_multiply_adds"] == tiles * products * 64 * 64 * 16


@pytest.mark.parametrize("of", ["query", "key_value"])
@pytest.mark.parametrize("keys", [64, 1024])
def test_workspace_is_a_float_for_each_query(tools, of, keys):
    trained = Trained(Served(Attention(2, (4, 2), (128, keys), (64, 64))), of)
    [function] = tools.explain(trained.mlir())["functions"]
    assert function["workspace_bytes"] == 2 * 4 * 128 * 4


@pytest.mark.parametrize("of", ["query", "key_value"])
def test_a_row_with_no_key_has_no_gradient(tools, of):
    served = Served(Attention(1, (1, 1), (20, 30), (8, 8), mask="f32", mask_shape=(1, 1, 20, 30)))
    served.operands["mask"][:, :, 3] = -np.inf
    trained = Trained(served, of)
    trained.check(*run(tools, trained))
