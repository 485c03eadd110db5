"""Small checks of what no benchmark's shape runs, against PyTorch in f64 on the CPU.

Each depends on something that the emulator can only assume: how a GPU rounds, what ptxas and
libdevice make of our code, or how PyTorch treats streams and CUDA graphs.
"""

import torch

from ..outcome import Record, RefusedError
from ..timing import Bench
from . import attention, functions, fusions, layers, products, pytorch

CASES = products.CASES | attention.CASES | layers.CASES | fusions.CASES
CASES |= functions.CASES | pytorch.CASES


def check(name: str, bench: Bench) -> Record:
    torch.manual_seed(0)
    torch.compiler.reset()
    try:
        return CASES[name](bench)
    except RefusedError as refusal:
        # This GPU lacks the feature. Raising would cost the worker its process.
        return refusal.record()
