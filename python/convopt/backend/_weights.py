"""`pack_weights`: computes once what depends on parameters alone, and shares it among graphs.

That is each filter in channels-last order, and arithmetic such as a batch norm's or autocast's.
The packed tensors become inputs of Inductor's graph, and are filled outside it and in place. So a
CUDA graph holds no packing, and still sees what is packed later.
"""

import functools
import itertools
import operator
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Graph, Node, map_arg
from torch.fx.node import map_aggregate
from torch.optim.optimizer import register_optimizer_step_post_hook

from ._nodes import Order, channels_last, example, is_static, lies_in, order_of, shape_of
from ._partition import work_on_weights
from ._views import view_of

aten = torch.ops.aten


def _ancestors(node: Node) -> list[Node]:
    """Those that `node` is computed from, and last itself."""
    found: dict[Node, None] = {}

    def visit(step: Node) -> None:
        if step not in found:
            for source in step.all_input_nodes:
                visit(source)
            found[step] = None

    visit(node)
    return list(found)


def _empty(tensor: Tensor, order: Order) -> Tensor:
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)


@dataclass(frozen=True)
class _Value:
    """One of a recipe's weights, or after those the result of one of its steps."""

    index: int


class Recipe:
    """Makes one packed tensor from some of a graph's inputs.

    It is cached with the graph, and so holds ATen's ops by name: they cannot be pickled.
    """

    def __init__(self, node: Node, order: Order, inputs: Sequence[Node]) -> None:
        sources = [step for step in _ancestors(node) if step.op == "placeholder"]
        values: dict[Node, Any] = {source: _Value(index) for index, source in enumerate(sources)}
        self._steps: list[tuple[Any, Any]] = []
        for step in _ancestors(node):
            if step not in values:
                op = str(step.target) if isinstance(step.target, OpOverload) else step.target
                self._steps.append((op, map_arg((step.args, step.kwargs), values.__getitem__)))
                values[step] = _Value(len(values))
        self._order = order
        self.places = list(map(inputs.index, sources))
        # Equal for the recipes of two graphs that compute the same.
        tensors = [(t.shape, t.stride(), t.dtype, t.device) for t in map(example, sources)]
        self.name = f"{self._steps}{order}{tensors}"

    def __repr__(self) -> str:
        return f"{self.name} of the inputs {self.places}"

    def pack(self, inputs: Sequence[Tensor], packed: Tensor | None = None) -> Tensor:
        values = [inputs[place] for place in self.places]

        def look_up(argument: Any) -> Any:
            return values[argument.index] if isinstance(argument, _Value) else argument

        # A tensor that is made under inference_mode could not be filled again outside it.
        with torch.inference_mode(False), torch.no_grad():
            for op, given in self._steps:
                arguments, keywords = map_aggregate(given, look_up)
                function = operator.attrgetter(op)(torch.ops) if isinstance(op, str) else op
                values.append(function(*arguments, **keywords))
            return (_empty(values[-1], self._order) if packed is None else packed).copy_(values[-1])


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _readers(user) if view_of(user) else [user]


def take_out_packing(
    graph: Graph, weights: Collection[Node], joined: Collection[Node]
) -> dict[Node, Recipe]:
    """Replaces work on weights, `joined` filters too, by new inputs that come after the others."""
    inputs = graph.find_nodes(op="placeholder")
    fixed = {n for n in work_on_weights(graph, [*weights, *joined]) if is_static(shape_of(n))}
    recipes: dict[Node, Recipe] = {}
    # Each new input, with what it replaces and in which nodes.
    changes: list[tuple[Node, Node, list[Node]]] = []

    def take_out(node: Node, order: Order, users: list[Node]) -> None:
        if any(step.op != "call_function" and step not in fixed for step in _ancestors(node)):
            return
        with graph.inserting_after([*inputs, *recipes][-1]):
            packed = graph.placeholder(f"convopt_packed_{len(recipes)}")
        with example(node).fake_mode:
            packed.meta["val"] = _empty(example(node), order)
        recipes[packed] = Recipe(node, order, inputs)
        changes.append((packed, node, users))

    for node in [node for node in graph.nodes if node in fixed]:
        last = channels_last(example(node).dim())
        convolutions = [
            user
            for user in node.users
            if user.target is aten.convolution.default and user.args[1] is node
        ]
        if convolutions and not lies_in(node, last):
            take_out(node, last, convolutions)
        else:
            convolutions = []
        readers = set(_readers(node)).difference(fixed, convolutions)
        is_computed = node not in weights and not view_of(node)
        if is_computed and readers and all(reader.op != "output" for reader in readers):
            take_out(node, order_of(node), [u for u in node.users if u not in convolutions])

    # Only now, so that each recipe starts from the parameters themselves.
    for packed, node, users in changes:
        for user in users:
            user.replace_input_with(node, packed)
    graph.eliminate_dead_code()
    for packed in [packed for packed in recipes if not packed.users]:
        graph.erase_node(packed)
        del recipes[packed]
    return recipes


def drop_packed_inputs(graph: Graph, recipes: Collection[Recipe]) -> set[int]:
    """Erases the inputs that only the recipes read, and gives their places.

    Inductor's code and its CUDA graphs would check each of them in every call.
    """
    inputs = graph.find_nodes(op="placeholder")
    dropped = {place for recipe in recipes for place in recipe.places if not inputs[place].users}
    for place in dropped:
        graph.erase_node(inputs[place])
    return dropped


class _Stamp(NamedTuple):
    """Of some weights. It changes with each write that PyTorch counts."""

    identities: tuple[int, ...] = ()
    addresses: tuple[int, ...] = ()
    versions: tuple[int, ...] = ()


_VERSION = operator.attrgetter("_version")


def _stamp(weights: Sequence[Tensor]) -> _Stamp:
    """Every call takes one of hundreds of weights, so no Python code may run for each."""
    try:
        versions = tuple(map(_VERSION, weights))
    except RuntimeError:
        # An inference tensor has no version. Asking each weight first would slow all other models.
        versions = tuple(map(_VERSION, itertools.filterfalse(Tensor.is_inference, weights)))
    return _Stamp(tuple(map(id, weights)), tuple(map(Tensor.data_ptr, weights)), versions)


class _Pack:
    """A packed tensor. It lives until one of its weights is freed."""

    def __init__(self, key: object, weights: Sequence[Tensor]) -> None:
        def forget(_: object, packs: Any = _PACKS, known: Any = _KNOWN) -> None:
            packs.pop(key, None)
            known.clear()

        self.tensor: Tensor | None = None
        # Of its weights when it was filled, or empty if it must be filled again.
        self.stamp = _Stamp()
        self._watchers = [weakref.ref(weight.untyped_storage(), forget) for weight in weights]


# By their recipe's name and their weights' addresses.
_PACKS: dict[object, _Pack] = {}
# A shortcut to all the packed tensors of a graph, by it and its weights' stamp.
_KNOWN: dict[object, list[Tensor]] = {}
_LOCK = threading.RLock()


def _expire(is_stale: Callable[[_Pack], bool]) -> None:
    with _LOCK:
        for pack in filter(is_stale, list(_PACKS.values())):
            pack.stamp = _Stamp()
            _KNOWN.clear()


def repack() -> None:
    """Has each model that was compiled with `pack_weights` pack again, in its next call.

    Call it after a write that PyTorch does not count, such as one through `.data`.
    """
    _expire(lambda _: True)


def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    stepped = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    _expire(lambda pack: not stepped.isdisjoint(pack.stamp.identities))


@functools.cache
def _watch_optimizers() -> None:
    """Fused optimizers raise no version."""
    hook = torch.compiler.disable(_after_step)  # type: ignore[no-untyped-call]
    register_optimizer_step_post_hook(hook)


def _is_capturing() -> bool:
    has_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return has_gpu and torch.cuda.is_current_stream_capturing()


def _packed(recipe: Recipe, inputs: Sequence[Tensor], is_capturing: bool) -> Tensor:
    weights = [inputs[place] for place in recipe.places]
    stamp = _stamp(weights)
    key = recipe.name, stamp.addresses
    pack = _PACKS.get(key) or _Pack(key, weights)
    if pack.tensor is None or pack.stamp != stamp:
        if is_capturing:
            # This is recorded and not run, so nobody else may count on it.
            return recipe.pack(inputs)
        pack.tensor, pack.stamp = recipe.pack(inputs, pack.tensor), stamp
        _PACKS[key] = pack
        _KNOWN.clear()
        if pack.tensor.is_cuda:
            # Later calls may come on any stream.
            torch.cuda.current_stream(pack.tensor.device).synchronize()
    return pack.tensor


class WithPackedWeights:
    """Calls Inductor's graph with the inputs that it has `kept`, and then the packed tensors."""

    def __init__(
        self, graph: Callable[[list[Any]], Any], recipes: Collection[Recipe], kept: Sequence[int]
    ) -> None:
        self._graph, self._recipes, self._kept = graph, recipes, kept
        self._places = sorted({place for recipe in recipes for place in recipe.places})
        _watch_optimizers()

    def __call__(self, inputs: list[Any]) -> Any:
        key = self, _stamp([inputs[place] for place in self._places])
        if (tensors := _KNOWN.get(key)) is None:
            is_capturing = _is_capturing()
            with _LOCK:
                tensors = [_packed(recipe, inputs, is_capturing) for recipe in self._recipes]
                if not is_capturing:
                    _KNOWN[key] = tensors
        inputs[:] = [inputs[place] for place in self._kept] + tensors
        return self._graph(inputs)
