"""Importing this registers PyTorch's custom ops `torch.ops.convopt.*`, and their gradients.

The first call of `convopt.conv` and its like on tensors does so. Import it yourself before loading
an exported program that holds them. The ops take their options spelled out in full, the result's
order in memory too, so that no compiler's choice of strides can change what they give.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _arrays, _gradients, _plans, _shortcut, _torch
from ._attention import LEADING, OPS, Attention, part_arguments
from ._attention_grad import AttentionGrad
from ._convolution import Convolution, FilterGradient, Geometry
from ._problem import FULL_ALIGNMENT, Operation, View
from ._program import Shape, one_or_tuple
from ._routes import Recorder

_library: Any = torch.library.Library("convopt", "DEF")  # type: ignore[no-untyped-call]
_ops = torch.ops.convopt
_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}

Tensors = Sequence[Tensor | None]


def _alignment(tensor: Tensor) -> int:
    address = tensor.data_ptr() | FULL_ALIGNMENT
    return address & -address


def _home(tensors: Tensors) -> torch.device:
    homes = {tensor.device for tensor in tensors if tensor is not None}
    if len(homes) > 1:
        listed = " and ".join(sorted(map(str, homes)))
        raise ValueError(f"the tensors are on {listed}; move them to one device")
    return homes.pop()


def _allocate(view: View, home: torch.device) -> Tensor:
    dtype = getattr(torch, view.dtype)
    return torch.empty_strided(view.shape, view.strides, dtype=dtype, device=home)


def _allocate_results(operation: Operation, tensors: Tensors) -> list[Tensor]:
    views = [t if t is None else View(_NAMES[t.dtype], tuple(t.shape), t.stride()) for t in tensors]
    return [_allocate(view, _home(tensors)) for view in operation.results(*views)]


def _run_on_host(operation: Operation, tensors: Tensors) -> Any:
    results = _allocate_results(operation, tensors)
    arrays = [None if tensor is None else _torch.as_array(tensor) for tensor in tensors]
    dtypes = [None if tensor is None else _NAMES[tensor.dtype] for tensor in tensors]
    for result, values in zip(results, _arrays.compute(operation, arrays, dtypes), strict=True):
        result.copy_(torch.from_numpy(values))
    return one_or_tuple(results)


def _run(
    operation: Operation, tensors: Tensors, key: Hashable = None, record: Recorder | None = None
) -> Any:
    """A call on a GPU leaves its route under `key`, which by default is the operation."""
    key = key or operation
    if (result := _plans.ROUTES[key](*tensors)) is not None:
        return result
    home = _home(tensors)
    if home.type == "cpu":
        return _run_on_host(operation, tensors)
    if home.type != "cuda":
        raise ValueError(f"the tensors are on {home}; move them to a CUDA device, or to the CPU")
    views = [
        None if t is None else (_NAMES[t.dtype], tuple(t.shape), t.stride(), _alignment(t))
        for t in tensors
    ]
    plan = _plans.plan(operation, tuple(views), str(home), True)
    if plan.program:
        dtypes = [getattr(torch, view.dtype) for view in plan.results]
        route = _torch.route(
            plan.program, home, tensors, plan.tensors, dtypes, excluded=plan.excluded, record=record
        )
        return _plans.ROUTES.add(key, route)
    if plan.copies:
        present = (tensor for tensor in tensors if tensor is not None)
        # A clone is dense, with its axes in the same order.
        dense = (t.clone() if i in plan.copies else t for i, t in enumerate(present))
        result = _run(operation, [None if tensor is None else next(dense) for tensor in tensors])
    else:
        result = one_or_tuple([_allocate(view, home) for view in plan.results])
    return record(result, *tensors) if record else result


# For each op, what takes its arguments apart.
_READERS: dict[str, Callable[..., tuple[Operation, Tensors]]] = {}


def _define(
    name: str,
    parameters: str,
    read: Callable[..., tuple[Operation, Tensors]],
    returns: str = "Tensor",
) -> None:
    _READERS[name] = read
    _library.define(f"{name}({parameters}) -> {returns}", tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, lambda *given: _run(*read(*given)), "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"convopt::{name}",
        lambda *given: one_or_tuple(_allocate_results(*read(*given))),
        lib=_library,
    )


def _precision(given: str | None, tensor: Tensor, op: str) -> str | None:
    if given is None and tensor.dtype == torch.float32 and tensor.device.type == "cuda":
        return "tf32" if _torch.allows_tf32("cuda", op) else None
    return given


def _geometry(x: Tensor, options: Sequence[Any]) -> Geometry:
    stride, pads, dilation, groups, layout, filter_layout, precision = options
    precision = _precision(precision, x, "conv")
    lists = tuple(stride), tuple(pads), tuple(dilation)
    return Geometry(*lists, groups, layout, filter_layout, precision)


def _read_convolution(transposed: bool) -> Callable[..., tuple[Operation, Tensors]]:
    def read(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Operation, Tensors]:
        return Convolution(transposed, _geometry(x, rest[:-1]), rest[-1]), (x, w, bias)

    return read


def _read_filter_gradient(x: Tensor, dy: Tensor, *rest: Any) -> tuple[Operation, Tensors]:
    *options, order, kernel, dtype = rest
    return FilterGradient(_geometry(x, options), order, tuple(kernel), _NAMES[dtype]), (x, dy)


def _attention(q: Tensor, options: Sequence[Any]) -> Attention:
    operation = Attention(*options)
    window, sides = operation.window, operation.neighborhood
    return operation._replace(
        window=None if window is None else tuple(window),
        precision=_precision(operation.precision, q, "matmul"),
        neighborhood=None if sides is None else tuple(sides),
    )


def _read_attention(statistics: int) -> Callable[..., tuple[Operation, Tensors]]:
    def read(*given: Any) -> tuple[Operation, Tensors]:
        tensors, options = part_arguments(given)
        return _attention(given[0], options)._replace(statistics=statistics), tensors

    return read


def _read_attention_grad(*given: Any) -> tuple[Operation, Tensors]:
    tensors, (*options, of) = given[:11], given[11:]
    return AttentionGrad(_attention(given[0], options), of), tensors


_GEOMETRY = (
    "int[] stride, SymInt[] pads, int[] dilation, int groups, str layout, str filter_layout, "
    "str? precision, str result_order"
)
_CONVOLUTION = f"Tensor x, Tensor w, Tensor? bias, {_GEOMETRY}"
_define("conv", _CONVOLUTION, _read_convolution(transposed=False))
_define("conv_transpose", _CONVOLUTION, _read_convolution(transposed=True))
_define(
    "conv_filter_grad",
    f"Tensor x, Tensor dy, {_GEOMETRY}, int[] kernel, ScalarType dtype",
    _read_filter_gradient,
)
_SCORES = (
    "float? scale, str? causal, int[]? window, float? softcap, str layout, str result_order, "
    "str? precision"
)
_ATTENTION = (
    f"Tensor q, Tensor k, Tensor v, Tensor? attn_mask, Tensor? kv_lengths, {_SCORES}, "
    "int[]? neighborhood=None, Tensor? sinks=None, Tensor? block_table=None, "
    "Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_k=None"
)
_ATTENTION_GRAD = (
    "Tensor q, Tensor k, Tensor v, Tensor out, Tensor out_grad, Tensor lse, Tensor? lse_grad, "
    f"Tensor? attn_mask, Tensor? kv_lengths, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, {_SCORES}"
)
_define("attention_grad", f"{_ATTENTION_GRAD}, str of", _read_attention_grad)
_define(
    "attention_grad_key_value",
    _ATTENTION_GRAD,
    lambda *given: _read_attention_grad(*given, "key_value"),
    "(Tensor, Tensor)",
)
for _count, _name in enumerate(OPS):
    _define(_name, _ATTENTION, _read_attention(_count), f"({', '.join(['Tensor'] * (1 + _count))})")
_gradients.register(_library)


def _autocast(tensors: Tensors) -> Tensors:
    device = tensors[0].device.type  # type: ignore[union-attr]
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensors
    dtype, floats = torch.get_autocast_dtype(device), (torch.float32, torch.float16, torch.bfloat16)
    return [t.to(dtype) if t is not None and t.dtype in floats else t for t in tensors]


class PyTorch:
    """What `convopt.conv` and its like need done to tensors."""

    @staticmethod
    def strides(tensor: Tensor) -> Shape:
        return tensor.stride()

    @staticmethod
    def expand(tensor: Tensor, shape: Shape) -> Tensor:
        return tensor.expand(shape)

    @staticmethod
    def integers(values: Any, beside: Tensor) -> Tensor:
        """As int32, if they are integers."""
        is_there = isinstance(values, Tensor) and values.device == beside.device
        tensor: Tensor = values if is_there else torch.as_tensor(values, device=beside.device)
        if tensor.dtype != torch.int32 and not (tensor.is_floating_point() and tensor.numel()):
            tensor = tensor.long().clamp(-1, torch.iinfo(torch.int32).max).int()
        return tensor if tensor.ndim else tensor[None]

    @staticmethod
    def apply(operation: Convolution | Attention, *given: Tensor | None, key: bytes | None) -> Any:
        """With a `key`, later calls may take the shortcut to this one's route."""
        # PyTorch would take a custom op's tangent to be zero.
        duals = [unpack_dual(t) for t in given if t is not None]  # type: ignore[no-untyped-call]
        if any(dual.tangent is not None for dual in duals):
            raise NotImplementedError("convopt has no forward-mode gradients; use backward()")
        # Sinks stay in float32.
        tensors = (*_autocast(given[:LEADING]), *given[LEADING:])
        needs_gradient = torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in tensors
        )
        options: tuple[Any, ...]
        if isinstance(operation, Attention):
            name, options = OPS[-1 if needs_gradient else operation.statistics], operation[:-1]
            count = 1 + operation.statistics
        else:
            name, count = "conv_transpose" if operation.transposed else "conv", 1
            options = (*operation.geometry, operation.result_order)

        def arguments(*own: Tensor | None) -> tuple[Any, ...]:
            return *own[:LEADING], *options, *own[LEADING:]

        def asked_for(result: Any) -> Any:
            return one_or_tuple(result[:count]) if isinstance(result, tuple) else result

        if not key or _home(tensors).type != "cuda" or _shortcut.needs_dispatcher(tensors):
            return asked_for(getattr(_ops, name).default(*arguments(*tensors)))

        def record(result: Any, *own: Tensor | None) -> Any:
            return asked_for(_gradients.record(name, arguments(*own), result))

        full, _ = _READERS[name](*arguments(*tensors))
        # The shortcut has the caller's tensors, so it must not find a route for autocast's.
        is_cast = any(map(operator.is_not, tensors, given))
        return _run(
            full, tensors, (key, full) if is_cast else key, record if needs_gradient else None
        )
