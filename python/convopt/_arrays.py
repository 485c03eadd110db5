"""The kinds of array that `conv` and its like take, and what they need done to each."""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import _numpy, _plans
from ._device import open_device
from ._problem import Operation
from ._program import Shape, one_or_tuple

Array = TypeVar("Array")

_DLPACK_CPU = 1
_INT32_MAX = 2**31 - 1


def compute(
    operation: Operation, arrays: Sequence[_numpy.Array | None], dtypes: Sequence[str | None]
) -> list[_numpy.Array]:
    """On arrays in host memory, which count as the `dtypes`: float32 stands in for bfloat16."""
    pairs = zip(arrays, dtypes, strict=True)
    views = tuple(None if a is None else (dtype, a.shape, a.strides) for a, dtype in pairs)
    results, operands, program, *_ = _plans.plan(operation, views, "auto", False)
    if not program:
        return [np.empty(r.shape, r.dtype.replace("bfloat16", "float32")) for r in results]
    present = zip((array for array in arrays if array is not None), operands, strict=True)
    ordered = [as_strided(array, view.shape, view.strides) for array, view in present]
    computed = _numpy.run(program, open_device("auto"), ordered, None)
    return [
        as_strided(values, result.shape, [step * values.itemsize for step in result.strides])
        for values, result in zip(computed, results, strict=True)
    ]


class NumPy:
    """`ops.PyTorch` has the same methods."""

    @staticmethod
    def strides(array: _numpy.Array) -> Shape:
        return array.strides

    @staticmethod
    def expand(array: _numpy.Array, shape: Shape) -> _numpy.Array:
        return np.broadcast_to(array, shape)

    @staticmethod
    def integers(values: Any, beside: _numpy.Array) -> _numpy.Array:
        """As int32, if they are integers."""
        array = np.atleast_1d(values)
        if array.size and array.dtype.kind not in "iu":
            return array
        return array.astype(np.int64).clip(-1, _INT32_MAX).astype(np.int32)

    @staticmethod
    def apply(operation: Operation, *arrays: _numpy.Array | None, key: None) -> Any:
        dtypes = [None if array is None else array.dtype.name for array in arrays]
        # NumPy itself has no bfloat16, but ml_dtypes adds one.
        widened = [
            array.astype(np.float32) if array is not None and dtype == "bfloat16" else array
            for array, dtype in zip(arrays, dtypes, strict=True)
        ]
        result, *others = compute(operation, widened, dtypes)
        return one_or_tuple(
            [result.astype("bfloat16") if dtypes[0] == "bfloat16" else result, *others]
        )


def _unchanged(array: Any) -> Any:
    return array


def _through_dlpack(arrays: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The kind that can hold them all, and them as that kind. Nothing is copied."""
    reason = "they are not in host memory"
    if all(array is None or array.__dlpack_device__()[0] == _DLPACK_CPU for array in arrays):
        try:
            return NumPy, [None if array is None else np.from_dlpack(array) for array in arrays]
        except (BufferError, RuntimeError) as error:
            reason = str(error)
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise TypeError(f"NumPy cannot take these arrays ({reason}); install PyTorch") from None
    from .ops import PyTorch

    return PyTorch, [None if array is None else torch.from_dlpack(array) for array in arrays]


def _library_of(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules.get(type(array).__module__.partition(".")[0])


def adopt(
    required: Mapping[str, Array], optional: Mapping[str, Any]
) -> tuple[Any, list[Any], Callable[[Any], Array]]:
    """The kind to compute with, the arrays as that kind, and what gives a result their own."""
    arrays = [*required.values(), *optional.values()]
    named = {**required, **{name: array for name, array in optional.items() if array is not None}}
    # Whoever passes tensors has imported PyTorch; nobody else should pay for that.
    torch = sys.modules.get("torch")
    if torch and all(isinstance(array, torch.Tensor) for array in named.values()):
        from .ops import PyTorch

        return PyTorch, arrays, _unchanged
    if all(isinstance(array, np.ndarray) for array in named.values()):
        return NumPy, arrays, _unchanged

    for name, array in named.items():
        if not hasattr(array, "__dlpack__"):
            raise TypeError(
                f"{name} is a {type(array).__name__}, but must be a NumPy array, a PyTorch tensor "
                "or another array with __dlpack__"
            )
    if any(_library_of(array) is not _library_of(arrays[0]) for array in named.values()):
        kinds = ", ".join(f"{name} is a {type(array).__name__}" for name, array in named.items())
        raise TypeError(f"{kinds}; convert them to one kind of array")
    return *_through_dlpack(arrays), getattr(_library_of(arrays[0]), "from_dlpack", _unchanged)


@functools.cache
def _take_shortcut() -> Callable[..., tuple[bytes | None, Any]]:
    from ._shortcut import take

    return take


def shortcut(
    op: str, options: tuple[Any, ...], arrays: tuple[Array, *tuple[Any, ...]]
) -> tuple[bytes | None, Array | None]:
    """As `_shortcut.take`, for any arrays, and in code that torch.compile may trace."""
    torch = sys.modules.get("torch")
    if torch and isinstance(arrays[0], torch.Tensor) and not torch.compiler.is_dynamo_compiling():
        return _take_shortcut()(op, options, arrays)
    return None, None
