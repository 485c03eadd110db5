"""Operands, and the float64 answers that the kernels are held to."""

import numpy as np

Pair = tuple[int, int]


def operand(
    random: np.random.Generator, shape: tuple[int, ...], element: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns random values that `element` holds exactly: as stored, and as float64."""
    values = random.standard_normal(shape, np.float32)
    if element == "f16":
        stored = values.astype(np.float16)
        return stored, stored.astype(np.float64)
    kept = {"f32": 0xFFFFFFFF, "tf32": 0xFFFFE000, "bf16": 0xFFFF0000}[element]
    bits = values.view(np.uint32) & np.uint32(kept)
    stored = (bits >> 16).astype(np.uint16) if element == "bf16" else bits.view(np.float32)
    return stored, bits.view(np.float32).astype(np.float64)


def windowed_convolution(
    x: np.ndarray, w: np.ndarray, strides: Pair, dilations: Pair, before: Pair, after: Pair
) -> np.ndarray:
    """NHWC input and OHWI filter to NHWC output, with pads `before` and `after` each axis."""
    padded = np.pad(x, [(0, 0), *zip(before, after, strict=True), (0, 0)])
    reach = (np.array(w.shape[1:3]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return np.asarray(np.einsum("npqcrs,krsc->npqk", windows, w, optimize=True))


def convolution(x: np.ndarray, w: np.ndarray, stride: int, pad: int) -> np.ndarray:
    return windowed_convolution(x, w, (stride, stride), (1, 1), (pad, pad), (pad, pad))


def causal_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True) @ v)
