"""Packs a graph's weights before it runs, and again only when they have changed.

The packed buffers are inputs of Inductor's graph, and are filled outside it and in place. So a CUDA
graph of Inductor's holds no packing, and still sees new weights. Modules of one class share a
graph, so there is a set of buffers for each, which lives until one of its parameters is freed.
"""

import functools
import gc
import threading
import warnings
import weakref
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase
from torch.optim.optimizer import register_optimizer_step_post_hook

from ._nodes import Order
from ._runtime import PREPARED, Compiled, aligned


@dataclass(frozen=True)
class Recipe:
    """What one subgraph packs: graph inputs, by their places, each with its axes in an order."""

    compiled: Compiled
    weights: Sequence[tuple[int, Order]]

    def arrange(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [aligned(inputs[place].detach().permute(order)) for place, order in self.weights]


class _Pack:
    """One subgraph's weights for one module."""

    def __init__(self, recipe: Recipe, inputs: Sequence[Tensor], norms: list[_NormBase]) -> None:
        self._recipe, self._norms = recipe, weakref.WeakSet(norms)
        self._places = [place for place, _ in recipe.weights]
        self._prepared = recipe.compiled.function.prepare(*recipe.arrange(inputs))
        memory = self._prepared.memory
        self.buffer = recipe.compiled.empty_packed() if memory is None else memory
        PREPARED[self.buffer.data_ptr()] = self._prepared
        self._note_packed(inputs)

    def _stamp_of(self, inputs: Sequence[Tensor]) -> list[tuple[int, ...]] | None:
        tensors = [inputs[place] for place in self._places]
        tensors += [n for norm in self._norms if (n := norm.num_batches_tracked) is not None]
        try:
            return [(id(tensor), tensor.data_ptr(), tensor._version) for tensor in tensors]
        except RuntimeError:
            # A tensor that was made under inference_mode counts no versions.
            return None

    def _checksum_of(self, inputs: Sequence[Tensor]) -> list[int]:
        flat = (inputs[place].detach().contiguous().view(-1) for place in self._places)
        return [zlib.crc32(tensor.view(torch.uint8).numpy().data) for tensor in flat]

    def _note_packed(self, inputs: Sequence[Tensor]) -> None:
        self.stamp = self._stamp_of(inputs)
        # A later tensor may have a freed one's address and `id`.
        self._storages = [weakref.ref(inputs[place].untyped_storage()) for place in self._places]
        if self.buffer.is_cuda:
            self._stream = torch.cuda.current_stream(self.buffer.device)
            self._packing = self._stream.record_event()
        else:
            self._checksum = self._checksum_of(inputs)

    def _has_changed(self, inputs: Sequence[Tensor]) -> bool:
        if self.stamp is None or self.stamp != self._stamp_of(inputs):
            return True
        if any(storage() is None for storage in self._storages):
            return True
        # Reading the values would make a GPU wait. The emulator is there to find such mistakes.
        if self.buffer.is_cuda or self._checksum == self._checksum_of(inputs):
            return False
        warnings.warn(
            "convopt: a parameter changed but its version did not, as after a write through .data; "
            "on a GPU that goes unseen, so call convopt.backend.repack() after such a write",
            stacklevel=1,
        )
        return True

    def refresh(self, inputs: Sequence[Tensor], stream: torch.cuda.Stream | None) -> None:
        if stream and stream != self._stream:
            stream.wait_event(self._packing)
            self.buffer.record_stream(stream)
        if self._has_changed(inputs):
            self._prepared.update(*self._recipe.arrange(inputs))
            self._note_packed(inputs)


_PACKS: weakref.WeakSet[_Pack] = weakref.WeakSet()
_LOCK = threading.RLock()


def repack() -> None:
    """Has every compiled model pack its parameters again, in its next call.

    Call it after a write that PyTorch does not count, such as one through `.data`.
    """
    with _LOCK:
        for pack in _PACKS:
            pack.stamp = None


def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    with _LOCK:
        if _PACKS:
            stepped = (tensor for group in optimizer.param_groups for tensor in group["params"])
            # By identity too, for a parameter whose `.data` is swapped for its moving average's.
            marks = {n for t in stepped if torch._C._has_storage(t) for n in (id(t), t.data_ptr())}
            for pack in _PACKS:
                if any(not marks.isdisjoint(entry[:2]) for entry in pack.stamp or ()):
                    pack.stamp = None


@functools.cache
def _watch_optimizers() -> None:
    """Fused optimizers, and those that write through `.data`, raise no version."""
    hook = torch.compiler.disable(_after_step)  # type: ignore[no-untyped-call]
    register_optimizer_step_post_hook(hook)


def _all_norms() -> dict[int, _NormBase]:
    """By the `id` of each one's running mean.

    Training a norm raises no version of its statistics, but it does of its count of batches. That
    is no input of an inference graph, and a tensor does not know its module, so this searches.
    """
    norms = (each for each in gc.get_objects() if issubclass(type(each), _NormBase))
    return {id(vars(norm).get("_buffers", {}).get("running_mean")): norm for norm in norms}


class WithWeights:
    """Calls Inductor's graph with the packed buffers after its own inputs."""

    def __init__(self, graph: Callable[[list[Any]], Any], recipes: Sequence[Recipe]) -> None:
        self._graph, self._recipes = graph, recipes
        self._places = sorted({place for recipe in recipes for place, _ in recipe.weights})
        self._gpus = {r.compiled.device for r in recipes if r.compiled.device.type == "cuda"}
        # By the addresses of a module's parameters. The references report when one is freed.
        self._modules: dict[tuple[int, ...], tuple[list[_Pack], list[object]]] = {}
        _watch_optimizers()

    def __call__(self, inputs: list[Any]) -> Any:
        if self._gpus and torch.cuda.is_current_stream_capturing():
            # No Python runs when the caller replays this, so the packing is recorded too.
            packs = [_Pack(recipe, inputs, []) for recipe in self._recipes]
        else:
            with _LOCK:
                packs = self._packs_for(inputs)
        inputs.extend(pack.buffer for pack in packs)
        return self._graph(inputs)

    def _packs_for(self, inputs: Sequence[Tensor]) -> list[_Pack]:
        # Buffers do not tell modules apart, since a module may replace one in every call.
        weights = [inputs[place] for place in self._places]
        parameters = [weight for weight in weights if isinstance(weight, torch.nn.Parameter)]
        owners = parameters or weights
        key = tuple([owner.data_ptr() for owner in owners])
        if known := self._modules.get(key):
            streams = {device: torch.cuda.current_stream(device) for device in self._gpus}
            for pack in known[0]:
                pack.refresh(inputs, streams.get(pack.buffer.device))
            return known[0]

        norms, packs = _all_norms() if len(parameters) < len(weights) else {}, []
        for recipe in self._recipes:
            own = norms.keys() & {id(inputs[place]) for place, _ in recipe.weights}
            packs.append(_Pack(recipe, inputs, [norms[each] for each in own]))
        _PACKS.update(packs)

        def forget(_: object, modules: Any = self._modules) -> None:
            modules.pop(key, None)

        self._modules[key] = packs, [weakref.ref(w.untyped_storage(), forget) for w in owners]
        return packs
