"""Small programs for the tools' tests, and NumPy's answer to them."""

import numpy as np

from harness import Array


def conv(
    image: str = "2x9x9x16",
    dtype: str = "f16",
    outputs: int = 32,
    name: str = "main",
    input_attributes: str = "",
    result_attributes: str = "",
) -> str:
    """A padded 3x3 convolution, channels last, of an `image` such as "?x9x9x16"."""
    pixels, _, channels = image.rpartition("x")
    x = f"tensor<{image}x{dtype}>"
    w = f"tensor<{outputs}x3x3x{channels}x{dtype}>"
    y = f"tensor<{pixels}x{outputs}x{dtype}>"
    return f"""\
func.func @{name}(%x: {x} {{{input_attributes}}}, %w: {w}) -> ({y} {{{result_attributes}}}) {{
  %y = convopt.conv %x, %w {{layout = "nhwc", filter_layout = "ohwi", pads = [1, 1, 1, 1]}}
      : ({x}, {w}) -> {y}
  return %y : {y}
}}
"""


DYNAMIC = conv("?x9x?x16", input_attributes='convopt.dims = ["n", "", "w", ""]')


def operands(image: tuple[int, ...] = (2, 9, 9, 16), outputs: int = 32) -> list[Array]:
    """Small integers, so that every type gives the exact answer."""
    random = np.random.default_rng(0)
    shapes = [image, (outputs, 3, 3, image[-1])]
    return [random.integers(-1, 2, shape).astype(np.float16) for shape in shapes]


def answer(x: Array, w: Array) -> Array:
    padded = np.pad(x.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    result: Array = np.einsum("nhwcrs,orsc->nhwo", windows, w.astype(np.float64))
    return result
