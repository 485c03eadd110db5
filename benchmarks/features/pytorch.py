"""The custom ops and `torch.compile`, with gradients and CUDA graphs."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import convopt
from convopt import backend

from ..outcome import CaseError, Record
from ..timing import WARM_UP_CALLS, Bench
from .common import (
    Cases,
    agree,
    in_f64,
    random_tensors,
)


def _custom_ops(bench: Bench) -> Record:
    """Traced with no graph break, and on a GPU replayed as a CUDA graph."""

    def layers(conv: Any, conv_transpose: Any, attention: Any, x: Tensor, w: Tensor) -> Tensor:
        y = conv_transpose(conv(x, w, stride=2, padding=1), w, stride=2, padding=1)
        result: Tensor = attention(y, y, x, is_causal=True)
        return result

    x, w = random_tensors(bench, (2, 8, 17, 17), (16, 8, 3, 3), dtype=torch.float32)
    w /= 12
    ours = partial(layers, convopt.conv, convopt.conv_transpose, convopt.attention)
    theirs = functional.conv2d, functional.conv_transpose2d, functional.scaled_dot_product_attention
    traced = torch.compile(ours, backend="aot_eager", fullgraph=True)
    replay = bench.capture(partial(traced, x, w))
    x.neg_()
    return agree((replay(), layers(*theirs, in_f64(x), in_f64(w))))


def _gradients(result: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    return list(torch.autograd.grad(result.square().sum(), inputs))


def _conv_backward(bench: Bench) -> Record:
    ours = random_tensors(bench, (2, 16, 13, 13), (24, 16, 3, 3), (24,), dtype=torch.float32)
    ours = [each.requires_grad_() for each in ours]
    exact = [in_f64(each).requires_grad_() for each in ours]
    got = _gradients(convopt.conv(ours[0], ours[1], ours[2], 2, 1), ours)
    wanted = _gradients(functional.conv2d(exact[0], exact[1], exact[2], 2, 1), exact)
    return agree(*zip(got, wanted, strict=True))


def _network(bench: Bench, bias: bool = True) -> tuple[nn.Module, Tensor]:
    """A filter, which needs packing, and a matrix, which does not."""
    layers = nn.Conv2d(8, 16, 3, bias=bias), nn.Flatten(2), nn.Linear(64, 24, bias=bias)
    return nn.Sequential(*layers).to(bench.device), torch.randn(2, 8, 10, 10, device=bench.device)


def _exact_copy(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).to("cpu", torch.float64)


def _require_ours() -> None:
    if backend.fallbacks() or not backend.subgraphs():
        raise CaseError(f"not every layer is ours: {backend.fallbacks()}")


def _compiled_backward(bench: Bench) -> Record:
    # A bias's gradient would be Inductor's kernel, which on the CPU takes long to build.
    network, x = _network(bench, bias=False)
    exact = _exact_copy(network)
    got = _gradients(torch.compile(network, backend="convopt")(x), [*network.parameters()])
    _require_ours()
    return agree(*zip(got, _gradients(exact(in_f64(x)), [*exact.parameters()]), strict=True))


@torch.no_grad()
def _write_through_data(bench: Bench, use_graphs: bool, packs: bool = False) -> Record:
    """PyTorch keeps no record of such a write."""
    network, x = _network(bench)
    keywords: dict[str, Any] = {"mode": "reduce-overhead"} if use_graphs else {}
    if packs:
        # torch.compile takes a mode or options, so this spells the mode out.
        keywords = {"options": {"pack_weights": True, "triton.cudagraphs": use_graphs}}
    compiled = torch.compile(network.eval(), backend="convopt", **keywords)
    for _ in range(1 + WARM_UP_CALLS):
        compiled(x)
    _require_ours()
    pairs = []
    for parameter in network.parameters():
        parameter.data.mul_(-2)
        if packs:
            backend.repack()
        pairs.append((compiled(x).clone(), _exact_copy(network)(in_f64(x))))
    return agree(*pairs)


CASES: Cases = {
    "custom_ops": _custom_ops,
    "conv_backward": _conv_backward,
    "compiled_backward": _compiled_backward,
    "write_through_data": partial(_write_through_data, use_graphs=False),
    "write_through_data_graphs": partial(_write_through_data, use_graphs=True),
    "repack_graphs": partial(_write_through_data, use_graphs=True, packs=True),
}
