"""Convolution, matmul and attention in Triton, to compile beside ours.

Each is written as a careful user would: sizes are constants, tiles divide them so that only
padding is masked, and a step of the convolution's one loop stays within a tap.
"""

# Triton gives meaning to annotations, so only the constants have one.
# ruff: noqa: ANN001, ANN201
# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def convolution(
    x,
    w,
    y,
    SIDE: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TAPS: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
):
    """Square channels-last images, stride 1, and padding that keeps their size."""
    depth: tl.constexpr = TAPS * TAPS * INPUTS
    pixels = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    outputs = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    row, column = pixels // SIDE % SIDE, pixels % SIDE
    centres = x + pixels * INPUTS + tl.arange(0, TILE_K)[None, :]
    filters = w + outputs * depth + tl.arange(0, TILE_K)[:, None]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for k in range(0, depth, TILE_K):
        down, right = k // INPUTS // TAPS - TAPS // 2, k // INPUTS % TAPS - TAPS // 2
        inside = ((row + down).to(tl.uint32) < SIDE) & ((column + right).to(tl.uint32) < SIDE)
        step = tl.multiple_of((down * SIDE + right) * INPUTS + k % INPUTS, TILE_K)
        window = tl.load(centres + step, inside, 0.0)
        total = tl.dot(window, tl.load(filters + k), total, input_precision="ieee")
    tl.store(y + pixels * OUTPUTS + outputs, total.to(y.dtype.element_ty))


@triton.jit
def matmul(
    a,
    b,
    c,
    N: tl.constexpr,
    K: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
):
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    left = a + rows * K + tl.arange(0, TILE_K)[None, :]
    right = b + tl.arange(0, TILE_K)[:, None] * N + columns
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for _ in range(K // TILE_K):
        total = tl.dot(tl.load(left), tl.load(right), total, input_precision="ieee")
        left += TILE_K
        right += TILE_K * N
    tl.store(c + rows * N + columns, total.to(c.dtype.element_ty))


@triton.jit
def attention(
    q,
    k,
    v,
    out,
    LENGTH: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
):
    """No mask. The scale is folded into the exponential's change of base."""
    scale: tl.constexpr = 1.4426950408889634 * WIDTH**-0.5
    features = tl.program_id(1) * LENGTH * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows = (tl.program_id(0) * TILE_M + tl.arange(0, TILE_M))[:, None] * WIDTH + features
    keys = tl.arange(0, TILE_N)[:, None] * WIDTH + features
    queries = tl.load(q + rows)
    highest = tl.full((TILE_M,), float("-inf"), tl.float32)
    mass = tl.zeros((TILE_M,), tl.float32)
    total = tl.zeros((TILE_M, WIDTH), tl.float32)
    for start in range(0, LENGTH * WIDTH, TILE_N * WIDTH):
        scores = tl.dot(queries, tl.load(k + start + keys).T)
        raised = tl.maximum(highest, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - raised[:, None]), tl.exp2(highest - raised)
        values = tl.load(v + start + keys)
        total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
        mass, highest = mass * decay + tl.sum(weights, 1), raised
    tl.store(out + rows, (total / mass[:, None]).to(out.dtype.element_ty))
