"""Checks and times one network under each compiler, in one process and with the same weights."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor, nn

from convopt import backend

from . import networks
from .models import Model
from .outcome import OURS, CaseError, Record
from .timing import WARM_UP_CALLS, Bench, Call, take_turns

# The most that ‖theirs - eager's‖ / ‖eager's‖ may be, after dozens of layers in f16.
_AGREEMENT = 2e-2


def _build(model: Model, device: torch.device) -> tuple[nn.Module, Tensor]:
    """On the emulator it is a toy with the same kinds of layer."""
    torch.manual_seed(0)
    is_toy = device.type == "cpu"
    batch, side = (min(model.batch, 2), 32) if is_toy else (model.batch, 224)
    if model.network == "resnet50":
        network = networks.resnet([1], 8) if is_toy else networks.resnet()
    else:
        network = networks.VisionTransformer(side, *(1, 32, 2) * is_toy)
    images = torch.randn(batch, 3, side, side)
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


@torch.no_grad()
def list_subgraphs(model: Model, bench: Bench, cache: Path) -> list[str]:
    """The MLIR of each distinct one."""
    torch.compiler.reset()
    backend.clear_report()
    _compile(*_build(model, bench.device), "convopt", {"cache": cache})()
    return list(dict.fromkeys(subgraph.mlir for subgraph in backend.subgraphs()))


@torch.no_grad()
def compare(model: Model, bench: Bench, cache: Path, use_graphs: bool) -> Record:
    torch.compiler.reset()
    backend.clear_report()
    network, images = _build(model, bench.device)
    on_gpu = bench.device.type == "cuda"
    common: dict[str, Any] = {"triton.cudagraphs": use_graphs and on_gpu}
    calls = {
        OURS: _compile(network, images, "convopt", common | {"cache": cache}),
        "inductor": _compile(network, images, "inductor", common),
        "inductor-frozen": compile_frozen(network, images, common),
    }
    calls["eager"] = bench.capture(partial(network, images))

    wanted = network(images).float()
    contenders: dict[str, Record] = {}
    for name, call in calls.items():
        # The first call compiles, and the next records a CUDA graph.
        for _ in range(WARM_UP_CALLS):
            call()
        difference = float(torch.dist(call().float(), wanted) / torch.linalg.vector_norm(wanted))
        if not difference <= _AGREEMENT:
            raise CaseError(f"{name} differs from eager PyTorch by {difference:.1e} of its norm")
        contenders[name] = {"difference": difference}
    if fallbacks := backend.fallbacks():
        raise CaseError(f"not every layer is ours: {fallbacks[0]}")

    times = take_turns({name: partial(bench.time, call) for name, call in calls.items()})
    for name, summary in times.items() if on_gpu else ():
        contenders[name]["time"] = summary
    subgraphs = backend.subgraphs()
    layers = sum(subgraph.layers.total() for subgraph in subgraphs)
    kernels = [kernel for each in subgraphs for kernel in each.function.explain()["kernels"]]
    return {
        "contenders": contenders,
        "calls": len(subgraphs),
        "layers": layers,
        "origins": dict(Counter(kernel["origin"] for kernel in kernels)),
        "graphs": use_graphs,
    }
