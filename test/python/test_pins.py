"""An impossible pin is blamed on itself, not on a value that the search happened to try."""

import pytest

from programs import Attention, Conv, FilterGrad, Matmul

MATMUL = Matmul(192, 96, 2048, transpose_b=True).mlir()
CONV = Conv(2, 16, 16, (14, 14), (3, 3), "f16", "nchw", "oihw").mlir()
GRADIENT = FilterGrad(Conv(2, 16, 16, (14, 14), (3, 3), groups=2)).mlir()


def attention(queries=256, **features):
    return Attention(1, (2, 2), (queries, 256), (64, 64), **features).mlir()


def refusal(tools, mlir, pins, *flags):
    return tools.refuse(
        "conv-compile", tools.write(mlir), "--target=h100", f"--config={pins}", *flags
    )


@pytest.mark.parametrize("pins", ["turns=2,tile_m=192", "warps_m=12"])
def test_three_warpgroups_can_be_pinned_for_few_rows(tools, pins):
    [kernel] = tools.explain(attention(64), "--target=h100", f"--config={pins},split_k=1")[
        "kernels"
    ]
    assert {"tile_m=192", "warps_m=12"} <= set(kernel["config"].split(","))


BLAME = {
    "turns=2,cluster=2": (attention(causal="top_left"), "cluster=2 needs"),
    "turns=2,stages=1,prefetch=1": (attention(), "stages=1 must be at least 2"),
    "turns=2,warps_m=4": (attention(), "turns=2 needs"),
    "atom=wgmma,tile_m=32": (MATMUL, "tile_m=32 must be"),
    "atom=wgmma,tile_n=24": (MATMUL, "tile_n=24 must be"),
    "atom=wgmma,tile_k=24": (MATMUL, "tile_k=24 must be"),
    "atom=mma,tile_n=12": (MATMUL, "tile_n=12 must be"),
    "atom=mma,tile_k=20": (MATMUL, "tile_k=20 must be"),
    "im2win=shared": (GRADIENT.replace("groups", "finite_inputs, groups"), "in a filter gradient"),
    "cluster_sum=1,tile_m=192,tile_n=96,split_k=4": (
        MATMUL,
        "the cluster's buffer, of split_k=4 shares of 192x96",
    ),
}


@pytest.mark.parametrize("pins", BLAME)
def test_the_error_names_the_pin_at_fault(tools, pins):
    mlir, reason = BLAME[pins]
    assert f"error: {reason}" in refusal(tools, mlir, pins)


REMEDIES = {
    "scan_mask=1": (attention(mask="i1", mask_shape=(1, 1, 256, 256)), "scan_mask=0"),
    "split_k=4": (MATMUL, "split_k=1"),
    "pack_a=1": (Matmul(64, 64, 1001).mlir(), "pack_a=0"),
    "im2win=global": (CONV, "im2win=off,pack_filter=0"),
    "pack_input=1": (CONV, "pack_input=0"),
}


@pytest.mark.parametrize("pins", REMEDIES)
def test_only_keys_that_take_workspace_are_named(tools, pins):
    mlir, remedy = REMEDIES[pins]
    assert refusal(tools, mlir, pins, "--workspace-limit=0").endswith(f"or use {remedy}")
