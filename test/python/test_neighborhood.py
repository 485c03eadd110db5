"""Neighbourhood attention, in one to three dimensions."""

import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

import convopt
from functional import isolated  # noqa: F401
from programs import Attention
from random_programs import for_tma, random_attention
from served import Served
from test_attention_serving import TARGETS, check_with_pins
from test_functional_cuda import gpu, host  # noqa: F401
from test_property import ATTENTION_KEYS, HOPPER_KEYS, OPERAND_KEYS, SEEDS


def over(image, kernel_size, dilations=None, like=None):
    like = like or Attention(1, (2, 1), (), (32, 32), layout="blhd")
    hidden = dict.fromkeys(["causal", "window", "mask", "kv_lengths"])
    return replace(
        like,
        lengths=(math.prod(image),) * 2,
        image=image,
        kernel_size=kernel_size,
        dilations=dilations,
        **hidden,
    )


def random_neighborhood(draw):
    rank = draw.randint(1, 3)
    image = [draw.randint(1, [150, 17, 7][rank - 1]) for _ in range(rank)]
    steps = [min(draw.choice([1, 1, 2, 3]), extent) for extent in image]
    kernel = [draw.randint(1, extent // step) for extent, step in zip(image, steps, strict=True)]
    return over(image, kernel, steps, random_attention(draw))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_neighborhood(tools, seed):
    draw = Random(f"neighborhood {seed}")
    attention, keys = random_neighborhood(draw), ATTENTION_KEYS
    if seed % 2:
        for_tma(draw, attention)
        keys = HOPPER_KEYS | OPERAND_KEYS | {"tile_m": [64, 128]}
    served = Served(attention, has_sinks=draw.random() < 0.3, has_lse=draw.random() < 0.3)
    check_with_pins(tools, draw, served, keys)


@pytest.mark.parametrize("seed", range(8))
def test_the_reference_agrees(tools, seed):
    assert "check passed" in tools.check(random_neighborhood(Random(seed)).mlir())


def test_the_longest_kernel_fits_its_field(tools):
    attention = over((1, 571, 2), (1, 256, 1))
    inputs = attention.inputs(np.random.default_rng(0))
    attention.check(tools.run(attention.mlir(), inputs)[0], *inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_a_patch_multiplies_little_beyond_its_windows(tools, target):
    attention = over((64, 64), (13, 13), like=Attention(1, (4, 4), (), (32, 32), layout="blhd"))
    [launch] = tools.stats(attention.mlir(), target)
    assert launch["mma_multiply_adds"] <= 4 * (4 * 64 * 64 * 13 * 13 * 2 * 32)


def check_call(attention, convert, restore=np.asarray, function=convopt.neighborhood_attention):
    inputs = attention.inputs(np.random.default_rng(0))
    arrays = [
        convert(x.astype("f2").reshape(len(x), *attention.image, *x.shape[2:])) for x in inputs
    ]
    got = function(*arrays, attention.kernel_size, attention.dilations or 1, scale=attention.scale)
    assert got.shape[:-1] == arrays[0].shape[:-1]
    attention.check(restore(got).reshape(attention.shapes[3]), *inputs)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    "sides", [((70,), (7,), (3,)), ((9, 12), (3, 5)), ((4, 5, 6), (2, 3, 3), (2, 1, 2))]
)
def test_arrays_and_tensors(sides, convert):
    check_call(replace(over(*sides), scale=0.3), convert)


def test_cuda_tensors_of_changing_batches(gpu):  # noqa: F811
    for batch in (1, 1, 2, 3, 4, 5, 6):
        attention = replace(over((6, 7), (3, 3)), batch=batch)
        check_call(
            attention, lambda x: gpu.holding(torch.from_numpy(x)), lambda y: host(y)[0].numpy()
        )


def test_torch_compile_traces_it():
    traced = torch.compile(convopt.neighborhood_attention, backend="aot_eager", fullgraph=True)
    for image in (6, 7), (8, 9):
        check_call(over(image, (3, 3)), torch.from_numpy, function=traced)


@pytest.mark.parametrize(
    ("shape", "kernel_size", "dilation", "cause"),
    [
        ((1, 8, 7, 2, 16), 3, 1, r"k \(1, 8, 7, 2, 16\) .* one image"),
        ((1, 8, 8, 2, 16), (3, 3, 3), 1, "q has 2 spatial axes"),
        ((1, 8, 8, 2, 16), 3, 3, "3 with a dilation of 3 does not fit an image of 8"),
        ((1, 8, 8, 2, 16), 0, 1, "kernel_size of 0"),
        ((1, 8, 8, 3, 16), 3, 1, "must be a multiple of the 3"),
    ],
)
def test_bad_arguments_are_named(shape, kernel_size, dilation, cause):
    q, k = np.zeros((1, 8, 8, 2, 16), "f2"), np.zeros(shape, "f2")
    with pytest.raises(ValueError, match=cause):
        convopt.neighborhood_attention(q, k, k, kernel_size, dilation)
