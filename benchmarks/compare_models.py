"""Checks and times one network under each compiler, in one process and with the same weights."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor, nn

from convopt import backend

from . import networks
from .models import EAGER, EVERYONE, FROZEN, PACKED, Model
from .outcome import OURS, CaseError, Record
from .timing import WARM_UP_CALLS, Bench, Call, take_turns

# The most that ‖theirs - eager's‖ / ‖eager's‖ may be, after dozens of layers in f16.
_AGREEMENT = 2e-2
_OUR_OPTIONS: dict[str, dict[str, Any]] = {OURS: {}, PACKED: {"pack_weights": True}}


def _build(model: Model, device: torch.device) -> tuple[nn.Module, Tensor]:
    """On the emulator it is a toy with the same kinds of layer."""
    torch.manual_seed(0)
    is_toy = device.type == "cpu"
    make, channels, side = networks.NETWORKS[model.network][is_toy]
    network = make()
    images = torch.randn(min(model.batch, 2) if is_toy else model.batch, channels, side, side)
    form: dict[str, Any] = {"dtype": torch.float16, "memory_format": torch.channels_last}
    return network.eval().to(device, **form), images.to(device, **form)


def _compile(network: nn.Module, images: Tensor, backend: str, options: dict[str, Any]) -> Call:
    whole = torch.compile(network, fullgraph=True, dynamic=False, backend=backend, options=options)
    return partial(whole, images)


def compile_frozen(network: nn.Module, images: Tensor, options: dict[str, Any]) -> Call:
    call = _compile(network, images, "inductor", options | {"freezing": True})
    # Dynamo, which decides whether parameters are constants, sees only the global setting.
    with torch._inductor.config.patch(freezing=True):
        call()
    return call


def _common_options(bench: Bench, use_graphs: bool) -> dict[str, Any]:
    return {"triton.cudagraphs": use_graphs and bench.device.type == "cuda"}


@torch.no_grad()
def list_subgraphs(model: Model, bench: Bench, cache: Path, use_graphs: bool) -> list[str]:
    """The MLIR of each distinct one. The options are `compare`'s, which so traces nothing again."""
    torch.compiler.reset()
    backend.clear_report()
    network, images = _build(model, bench.device)
    common = _common_options(bench, use_graphs) | {"cache": cache}
    for options in _OUR_OPTIONS.values():
        _compile(network, images, "convopt", common | options)()
    return list(dict.fromkeys(subgraph.mlir for subgraph in backend.subgraphs()))


def _warm_up_and_check(name: str, call: Call, wanted: Tensor) -> Record:
    # The first call compiles, and the next records a CUDA graph.
    for _ in range(WARM_UP_CALLS):
        call()
    difference = float(torch.dist(call().float(), wanted) / torch.linalg.vector_norm(wanted))
    if not difference <= _AGREEMENT:
        raise CaseError(f"{name} differs from eager PyTorch by {difference:.1e} of its norm")
    return {"difference": difference}


def _coverage() -> Record:
    """What the backend has taken since its report was cleared."""
    if fallbacks := backend.fallbacks():
        raise CaseError(f"not every layer is ours: {fallbacks[0]}")
    subgraphs = backend.subgraphs()
    kernels = [kernel for each in subgraphs for kernel in each.function.explain()["kernels"]]
    return {
        "calls": len(subgraphs),
        "layers": sum(subgraph.layers.total() for subgraph in subgraphs),
        "origins": dict(Counter(kernel["origin"] for kernel in kernels)),
    }


@torch.no_grad()
def compare(
    model: Model, bench: Bench, cache: Path, use_graphs: bool, names: Collection[str] = EVERYONE
) -> Record:
    torch.compiler.reset()
    network, images = _build(model, bench.device)
    on_gpu, wanted = bench.device.type == "cuda", network(images).float()
    common = _common_options(bench, use_graphs)
    calls: dict[str, Call] = {}
    contenders: dict[str, Record] = {}

    def enter(name: str, call: Call) -> None:
        calls[name], contenders[name] = call, _warm_up_and_check(name, call, wanted)

    for name in filter(names.__contains__, _OUR_OPTIONS):
        backend.clear_report()
        options = common | _OUR_OPTIONS[name] | {"cache": cache}
        enter(name, _compile(network, images, "convopt", options))
        contenders[name] |= _coverage()
    if "inductor" in names:
        enter("inductor", _compile(network, images, "inductor", common))
    if FROZEN in names:
        enter(FROZEN, compile_frozen(network, images, common))
    # Last, because whenever Inductor warms up or records a CUDA graph, it frees cuBLAS's
    # workspaces. A graph of eager's from before that would go on writing to freed memory.
    if EAGER in names:
        enter(EAGER, bench.capture(partial(network, images)))

    times = take_turns({name: partial(bench.time, call) for name, call in calls.items()})
    for name, summary in times.items() if on_gpu else ():
        contenders[name]["time"] = summary
    return {"contenders": contenders, "graphs": use_graphs}
