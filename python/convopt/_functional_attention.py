"""`attention` and `neighborhood_attention`. What _functional.py says of itself holds here too."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ._arrays import Array, adopt, shortcut
from ._attention import LAYOUTS, Attention, Operands, check_causal
from ._functional import PerAxis, Precision, per_axis
from ._problem import check_precision
from ._program import Shape

# A window this wide hides nothing.
_UNLIMITED = 2**31 - 1


def _broadcast(kind: Any, arrays: Sequence[Any], layout: str) -> list[Any]:
    """q, k and v with one rank and one batch, and with single heads repeated where they must be."""
    ranks = [array.ndim for array in arrays]
    rank = max(ranks)
    # In "blhd", the axes that an array of two lacks are not its first.
    if not 2 <= min(ranks) <= rank <= 4 or (layout == "blhd" and min(ranks) == 2 < rank):
        q, k, v = (tuple(array.shape) for array in arrays)
        raise ValueError(
            f"q has shape {q}, k {k} and v {v}, but they must have 2 to 4 axes, and in 'blhd' "
            "heads in all or in none; merge any axes that come before the heads"
        )
    shapes = [[1] * (rank - array.ndim) + list(array.shape) for array in arrays]
    for axis, letter in enumerate(layout[4 - rank :] if rank > 2 else ""):
        others = [shape[axis] for shape in shapes if shape[axis] != 1]
        # Heads that k and v both lack are grouped, and so are read once for all queries.
        is_grouped = letter == "h" and shapes[1][axis] == shapes[2][axis] == 1
        if letter in "bh" and others and not is_grouped:
            for shape in shapes:
                shape[axis] = others[-1] if shape[axis] == 1 else shape[axis]
    return [
        array if list(array.shape) == shape else kind.expand(array, tuple(shape))
        for array, shape in zip(arrays, shapes, strict=True)
    ]


def _attention_axes(q: Any, k: Any, layout: str) -> str:
    if q.ndim == 2:
        return "ld"
    # Unless heads are grouped, they are as good as a batch, which may be left to run time.
    if q.ndim == 3 and layout == "bhld" and q.shape[0] == k.shape[0]:
        return "bld"
    return layout[-q.ndim :]


def _adopt_for_attention(given: Operands) -> tuple[Any, Operands, Callable[[Any], Any]]:
    """As `adopt`. Integers may also come as lists, or as another kind of array."""
    names = "kv_lengths", "block_table", "cu_seqlens_q", "cu_seqlens_k"
    integers = [getattr(given, name) for name in names]
    optional = {"attn_mask": given.mask, "sinks": given.sinks}
    for name, values in zip(names, integers, strict=True):
        optional[name] = values if type(values) is type(given.q) else None
    kind, (q, k, v, mask, sinks, *own), give = adopt(
        {"q": given.q, "k": given.k, "v": given.v}, optional
    )
    lengths, *lists = [
        None if values is None else kind.integers(values if adopted is None else adopted, q)
        for values, adopted in zip(integers, own, strict=True)
    ]
    return kind, Operands(q, k, v, mask, lengths, sinks, *lists), give


def _arrange(kind: Any, arrays: Operands, layout: str) -> tuple[Operands, str]:
    """The arrays with what broadcasts spelled out, and the axes of q."""
    if layout not in LAYOUTS:
        raise ValueError(f"layout is {layout!r}, but must be 'bhld' or 'blhd'")
    q, k, v, mask, *others = arrays
    if arrays.cu_seqlens_q is not None:
        return arrays, layout[1:]
    if arrays.block_table is None:
        q, k, v = _broadcast(kind, (q, k, v), layout)
    axes = _attention_axes(q, k, layout) if arrays.block_table is None else layout
    if axes == "bld" and arrays.sinks is not None:
        axes = "hld"
    if mask is not None and (mask.ndim == 0 or mask.shape[-1] == 1) and k.ndim == len(axes):
        pages = 1 if arrays.block_table is None else arrays.block_table.shape[-1]
        mask = kind.expand(mask, (*mask.shape[:-1], k.shape[axes.index("l")] * pages))
    return Operands(q, k, v, mask, *others), axes


def _is_causal_bias(mask: Any) -> bool:
    """As from PyTorch's `causal_lower_right`: a tensor whose elements mean nothing."""
    return type(mask).__name__ == "CausalBias"


def _causal_form(bias: Any, arrays: Operands, axes: str, causal: str | None) -> Any:
    if (
        causal
        or arrays.block_table is not None
        or arrays.cu_seqlens_q is not None
        or arrays.kv_lengths is not None
    ):
        raise ValueError(
            "attn_mask is a CausalBias, which rules out other causal forms, lengths and offsets; "
            "pass causal alone"
        )
    lengths = tuple(array.shape[axes.index("l")] for array in arrays[:2])
    if lengths != (own := (bias.seq_len_q, bias.seq_len_kv)):
        raise ValueError(f"attn_mask is causal for the lengths {own}, but q and k have {lengths}")
    return "bottom_right" if bias.variant.name == "LOWER_RIGHT" else "top_left"


def _window(window: Any) -> Shape:
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise TypeError(f"window is {window!r}, but must be a pair (left, right)")
    sides = per_axis("window", [_UNLIMITED if side is None else side for side in window], 2)
    return min(sides[0], _UNLIMITED), min(sides[1], _UNLIMITED)


def attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
    causal: Literal["top_left", "bottom_right"] | None = None,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    kv_lengths: Array | Sequence[int] | None = None,
    sinks: Array | None = None,
    block_table: Array | Sequence[Sequence[int]] | None = None,
    cu_seqlens_q: Array | Sequence[int] | None = None,
    cu_seqlens_k: Array | Sequence[int] | None = None,
    return_lse: bool = False,
    layout: Literal["bhld", "blhd"] = "bhld",
    precision: Precision = None,
) -> Any:
    """As torch.nn.functional's `scaled_dot_product_attention`, with no dropout.

    Batches broadcast. `k` and `v` may have fewer heads than `q`, whatever `enable_gqa` says. A
    query whose keys are all hidden gives zeros.

    Args:
        attn_mask: Booleans keep a key where true. Floats are added to the scores. PyTorch's
            `causal_lower_right` and `causal_upper_left` are taken as `causal`.
        is_causal: The same as `causal="top_left"`.
        causal: Hides the keys after a query's diagonal. That starts at the first key, or with
            "bottom_right" ends at the last, as decoding needs.
        window: Keeps the keys at most (left, right) from the diagonal. None is no limit.
        softcap: Makes a score `softcap * tanh(score / softcap)`, before the mask is added.
        kv_lengths: How many keys each batch entry has. The rest are never read.
        sinks: For each query head, one more score in float32, which has no value.
        block_table: For each batch entry, the pages that hold its keys. `k` and `v` are then pools,
            whose batch counts pages, and whose length is a page's. Needs `kv_lengths`.
        cu_seqlens_q: Where each sequence starts in `q`, and where the last ends. `q` and the result
            then have no batch axis.
        cu_seqlens_k: The same for `k` and `v`.
        return_lse: Also gives each row's log-sum-exp, in float32, by batch, head and query.
        layout: The axes of `q`, `k`, `v` and the result.
        precision: As for `conv`, but CUDA tensors follow PyTorch's setting for matmul.
    """
    options = dropout_p, is_causal, scale, causal, window, softcap, return_lse, layout, precision
    given = q, k, v, attn_mask, kv_lengths, sinks, block_table, cu_seqlens_q, cu_seqlens_k
    key, result = shortcut("attention", options, given)
    if result is not None:
        return result

    check_precision(precision)
    check_causal(causal)
    if dropout_p:
        raise ValueError(f"dropout_p is {dropout_p!r}, but must be 0; there is no dropout")
    if is_causal and causal not in (None, "top_left"):
        raise ValueError(f"is_causal means 'top_left', but causal is {causal!r}; drop one of them")
    bias = attn_mask if _is_causal_bias(attn_mask) else None
    kind, arrays, give = _adopt_for_attention(
        Operands(*given)._replace(mask=attn_mask if bias is None else None)
    )
    arrays, axes = _arrange(kind, arrays, layout)
    if bias is not None:
        causal = _causal_form(bias, arrays, axes, "top_left" if is_causal else causal)
    # As PyTorch's kernels do, so that undoing the transpose that made q needs no copy.
    strides = kind.strides(arrays.q)
    is_transposed = axes == "bhld" and 0 < strides[1] < strides[2]
    operation = Attention(
        None if scale is None else float(scale),
        "top_left" if is_causal else causal,
        None if window is None else _window(window),
        None if softcap is None else float(softcap),
        axes,
        "blhd" if is_transposed else layout,
        precision,
        statistics=int(bool(return_lse)),
    )
    if key and any(map(operator.is_not, arrays, given)):
        # A route would be given the caller's arrays, and not what they have become.
        key = None
    result = kind.apply(operation, *arrays, key=key)
    return tuple(map(give, result)) if return_lse else give(result)


def neighborhood_attention(
    q: Array,
    k: Array,
    v: Array,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    *,
    scale: float | None = None,
) -> Array:
    """As NATTEN's `na1d`, `na2d` or `na3d`, on arrays of `[B, *image, H, D]`, with no gradient.

    Each query sees a window of `kernel_size` keys around itself, `dilation` apart. At a border the
    window moves inward and keeps its size. `k` and `v` may have fewer heads than `q`.
    """
    kind, arrays, give = adopt({"q": q, "k": k, "v": v}, {})
    shapes = [tuple(array.shape) for array in arrays]
    if not 4 <= len(shapes[0]) <= 6 or any(shape[:-2] != shapes[0][:-2] for shape in shapes):
        raise ValueError(
            f"q has shape {shapes[0]}, k {shapes[1]} and v {shapes[2]}, but they must have one "
            "batch and one image of 1 to 3 axes, and then heads and a width"
        )
    batch, *image = shapes[0][:-2]
    sides = (
        *image,
        *per_axis("kernel_size", kernel_size, len(image), "q"),
        *per_axis("dilation", dilation, len(image), "q"),
    )
    flat = Operands(
        *[array.reshape(batch, math.prod(image), *array.shape[-2:]) for array in arrays]
    )
    key, result = shortcut("attention", (sides, scale), flat)
    if result is None:
        operation = Attention(
            None if scale is None else float(scale), None, None, None, "blhd", "blhd", None, sides
        )
        result = kind.apply(operation, *flat, key=key)
    return give(result.reshape(*shapes[0][:-1], shapes[2][-1]))
