"""What we are measured against. Each takes and gives tensors with their axes in PyTorch's order."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .shapes import Attention, Convolution, Shape

Setting = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Peer:
    function: Callable[..., Tensor]
    # Entered around the calls, so that it takes none of their time.
    setting: Setting = nullcontext


def configure() -> None:
    """Lets cuDNN search, and holds every peer to our precision: no TF32, and sums in f32."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def _convolution(shape: Convolution) -> Callable[..., Tensor]:
    ones, zeros = [1] * len(shape.image), [0] * len(shape.image)
    window = (shape.strides, shape.padding, ones, shape.transposed, zeros, shape.groups)
    stored, permutation = shape.filter.stored, shape.filter.permutation

    def forward(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
        return torch.convolution(x, w, bias, *window)

    def filter_gradient(x: Tensor, dy: Tensor) -> Tensor:
        # Only its shape and layout are read.
        w = x.new_empty(stored).permute(permutation)
        wanted = (False, True, False)
        gradient: Tensor = torch.ops.aten.convolution_backward(dy, x, w, None, *window, wanted)[1]
        return gradient

    return filter_gradient if shape.op == "conv_filter_grad" else forward


def _add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y.add_(bias.view(-1, *[1] * (y.dim() - 2)))


def _cudnn(shape: Convolution, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    window = (shape.padding, shape.strides, [1] * len(shape.image), shape.groups)
    y = torch.cudnn_convolution(
        x, w, *window, benchmark=True, deterministic=False, allow_tf32=False
    )
    return _add_bias(y, bias)


def _im2col(shape: Convolution, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """One copy makes the whole batch's matrix of windows, and cuBLAS multiplies it."""
    if any(shape.padding):
        x = functional.pad(x, [pad for pad in reversed(shape.padding) for _ in range(2)])
    for axis, extent in enumerate(shape.kernel, start=2):
        x = x.unfold(axis, extent, shape.stride)
    rank, depth = len(shape.image), w[0].numel()
    pixels, taps = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    if shape.channels_last:
        windows = x.permute(0, *pixels, *taps, 1).reshape(-1, depth)
        y = windows @ w.movedim(1, -1).reshape(-1, depth).T
    else:
        windows = x.permute(0, 1, *taps, *pixels).reshape(shape.batch, depth, -1)
        y = torch.bmm(w.reshape(1, -1, depth).expand(shape.batch, -1, -1), windows)
    return _add_bias(y.view(shape.output.stored).permute(shape.output.permutation), bias)


def eager(shape: Shape) -> Callable[..., Tensor]:
    """The op as a PyTorch user writes it."""
    if isinstance(shape, Convolution):
        return _convolution(shape)
    if isinstance(shape, Attention):
        return lambda q, k, v: functional.scaled_dot_product_attention(
            q, k, v, is_causal=shape.causal, enable_gqa=shape.heads[0] != shape.heads[1]
        )
    return lambda a, b: a @ b


def libraries(shape: Shape) -> dict[str, Peer]:
    """The vendor's kernels, and PyTorch's own. "pytorch" is cuDNN, or cuBLAS for a matmul."""
    if isinstance(shape, Attention):
        back_ends = {
            "cudnn": SDPBackend.CUDNN_ATTENTION,
            "flash": SDPBackend.FLASH_ATTENTION,
            "efficient": SDPBackend.EFFICIENT_ATTENTION,
        }
        return {name: Peer(eager(shape), partial(sdpa_kernel, b)) for name, b in back_ends.items()}
    peers = {"pytorch": Peer(eager(shape))}
    # For a depthwise layer PyTorch may prefer a kernel of its own, so cuDNN is also asked by name.
    if (
        isinstance(shape, Convolution)
        and shape.op == "conv"
        and 1 < shape.groups == shape.channels[0]
    ):
        peers["cudnn"] = Peer(partial(_cudnn, shape))
    return peers


def im2col(shape: Shape) -> dict[str, Peer]:
    if isinstance(shape, Convolution) and shape.op == "conv" and shape.groups == 1:
        return {"im2col": Peer(partial(_im2col, shape))}
    return {}


def max_autotune(shape: Shape) -> dict[str, Peer]:
    # Dynamo gives up on a function that it has compiled for many shapes.
    torch.compiler.reset()
    # We capture the graph ourselves, as for every other peer.
    mode = "max-autotune-no-cudagraphs"
    return {
        "max-autotune": Peer(torch.compile(eager(shape), mode=mode, dynamic=False, fullgraph=True))
    }
