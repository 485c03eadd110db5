"""Our own kernels with optimisations taken away, as pins on the configuration."""

import re

from .shapes import ELEMENT_BYTES

Config = dict[str, int | str]

# The paper's algorithm: the transform into a workspace, then a kernel of FMAs.
PAPER: Config = {"im2win": "global", "atom": "fma"}
# A warp's lanes lie 4 by 8, so each thread of this tile has one result and reuses no operand.
_ONE_RESULT_A_THREAD: Config = {"tile_m": 16, "tile_n": 16, "warps_m": 4, "warps_n": 2}


def parse(text: str) -> Config:
    return dict(re.findall(r"(\w+)=(\w+)", text))


def spell(config: Config) -> str:
    return ",".join(f"{key}={value}" for key, value in config.items())


def direct(dtype: str) -> Config:
    """Each thread sums one result straight from global memory, an element at a time."""
    return _ONE_RESULT_A_THREAD | {
        "im2win": "off",
        "column_align": 1,
        "pack_input": 0,
        "pack_filter": 0,
        "atom": "fma",
        "tile_k": 8,
        "stages": 0,
        "prefetch": 0,
        "unroll": 1,
        "split_k": 1,
        "vector_bytes": ELEMENT_BYTES[dtype],
    }


def ablations(whole: Config, dtype: str) -> dict[str, Config]:
    """`whole` without each of the paper's three optimisations in turn."""
    return {
        "no micro-kernel": whole | _ONE_RESULT_A_THREAD,
        "no vector loads": whole | {"vector_bytes": ELEMENT_BYTES[dtype]},
        "no double buffering": whole | {"stages": 1, "prefetch": 0},
    }
