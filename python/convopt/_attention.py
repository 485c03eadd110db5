"""What attention asks of its arguments, and the op that it becomes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._problem import Problem, View, check_precision
from ._program import Shape

LAYOUTS = ("bhld", "blhd")
MAX_KEY_WIDTH, MAX_VALUE_WIDTH = 576, 512
# How many of the custom op's tensors come before its options.
LEADING = 5
# The custom ops, by their further results.
OPS = ("attention", "attention_with_lse", "attention_for_training")
_MAX_F32 = 3.4e38

_NOUNS = {"b": "batch", "h": "head count", "l": "length", "d": "head width"}
# The run-time size that each of the queries' axes follows.
_QUERIES = {"b": "b", "l": "q"}
# The axes of the small operands. "t" counts a row's pages, and "o" is one more than the batch.
_LISTS = {
    "kv_lengths": "b",
    "sinks": "h",
    "block_table": "bt",
    "cu_seqlens_q": "o",
    "cu_seqlens_k": "o",
}


def check_causal(causal: str | None) -> None:
    if causal not in (None, "top_left", "bottom_right"):
        raise ValueError(f"causal is {causal!r}, but must be 'top_left' or 'bottom_right'")


def _require_equal(first: View, second: View, axes: str) -> None:
    for axis in axes:
        if first.extent(axis) != second.extent(axis):
            raise ValueError(
                f"{first} has a {_NOUNS[axis]} of {first.extent(axis)}, but {second} has "
                f"{second.extent(axis)}; their axes are read as {first.axes!r}"
            )


def _require_width(view: View, most: int) -> None:
    if not 1 <= view.extent("d") <= most:
        raise ValueError(
            f"{view} has a head width of {view.extent('d')}, but that must be from 1 to {most}; "
            "use more, narrower heads"
        )


def _require_list(view: View | None, name: str, dtype: str, shape: Shape, what: str) -> None:
    if view and (view.dtype, view.shape) != (dtype, shape):
        raise ValueError(f"{name} is {view.dtype} of shape {view.shape}, but must be {what}")


class Operands(NamedTuple):
    """Attention's arrays, or their views, under the op's names and in its order."""

    q: Any
    k: Any
    v: Any
    mask: Any = None
    kv_lengths: Any = None
    sinks: Any = None
    block_table: Any = None
    cu_seqlens_q: Any = None
    cu_seqlens_k: Any = None


def part_arguments(given: Sequence[Any]) -> tuple[Operands, Sequence[Any]]:
    """The custom op's tensors and its options. The last arguments may be missing."""
    end = LEADING + len(Attention._fields) - 1
    return Operands(*given[:LEADING], *given[end:]), given[LEADING:end]


def _check_sequences(given: Operands) -> None:
    """Of the arrays that say where each sequence lies."""
    offsets, table = given.cu_seqlens_q, given.block_table
    if given.cu_seqlens_k and (table or given.kv_lengths or not offsets):
        raise ValueError(
            "cu_seqlens_k needs cu_seqlens_q, and rules out block_table and kv_lengths"
        )
    if offsets and given.mask:
        raise ValueError("there can be no attn_mask with cu_seqlens_q; use causal or window")
    batch = max(offsets.shape[0] - 1, 1) if offsets else given.q.extent("b")
    _require_list(offsets, "cu_seqlens_q", "int32", (batch + 1,), "a list of two or more offsets")
    each = f"for each of the {batch} in the batch"
    _require_list(
        given.cu_seqlens_k, "cu_seqlens_k", "int32", (batch + 1,), f"{batch + 1} offsets too"
    )
    _require_list(given.kv_lengths, "kv_lengths", "int32", (batch,), f"one integer {each}")
    if table:
        _require_list(
            table, "block_table", "int32", (batch, table.shape[-1]), f"a row of integers {each}"
        )
        if not given.kv_lengths:
            raise ValueError("block_table needs kv_lengths, which say where each row ends")
        if (page := given.k.extent("l")) < 1 or page & (page - 1):
            raise ValueError(
                f"{given.k} has pages of {page} keys, but that must be a power of two; "
                f"its axes are read as {given.k.axes!r}"
            )
    elif not given.cu_seqlens_k and given.k.extent("b") != batch:
        first = f"cu_seqlens_q of shape {offsets.shape}" if offsets else given.q
        raise ValueError(
            f"{first} has a batch of {batch}, but {given.k} has {given.k.extent('b')}; "
            f"their axes are read as {given.k.axes!r}"
        )


class Attention(NamedTuple):
    """`layout` names the axes that q has; `result_order` is the result's in memory."""

    scale: float | None
    causal: str | None
    window: Shape | None
    softcap: float | None
    layout: str
    result_order: str
    precision: str | None
    # The image's extents, then the kernel's, and then the dilations.
    neighborhood: Shape | None = None
    # How many of the op's further results it gives.
    statistics: int = 0

    def _neighbors(self) -> dict[str, Shape]:
        """As the op's attributes."""
        sides = self.neighborhood or ()
        rank = len(sides) // 3
        lists = sides[:rank], sides[rank:-rank], sides[-rank:]
        return dict(zip(("image", "kernel_size", "dilations"), lists, strict=True)) if rank else {}

    def _check(self) -> None:
        if self.layout not in (*LAYOUTS, "bld", "hld", "lhd", "ld"):
            raise ValueError(f"layout is {self.layout!r}, but must be 'bhld' or 'blhd'")
        check_causal(self.causal)
        if self.window is not None and (len(self.window) != 2 or min(self.window) < 0):
            raise ValueError(f"window is {self.window}, but must be two distances of at least 0")
        if self.scale is not None and not abs(self.scale) < _MAX_F32:
            raise ValueError(f"scale is {self.scale}, but must be finite in float32")
        if self.softcap is not None and not 0 < self.softcap < _MAX_F32:
            raise ValueError(f"softcap is {self.softcap}, but must be positive and finite, or None")
        check_precision(self.precision)
        for extent, kernel, dilation in zip(*self._neighbors().values(), strict=True):
            if min(kernel, dilation) < 1 or kernel * dilation > extent:
                raise ValueError(
                    f"a kernel_size of {kernel} with a dilation of {dilation} does not fit an "
                    f"image of {extent}"
                )

    def _named(self, *views: View | None) -> Operands:
        given = Operands(*views)
        has_batch = given.block_table or (given.cu_seqlens_q and not given.cu_seqlens_k)
        keys = "b" + self.layout.removeprefix("b") if has_batch else self.layout
        q, k, v = map(View.named, given[:3], "qkv", (self.layout, keys, keys))
        return given._replace(q=q, k=k, v=v)

    def _mask(self, given: Operands) -> View:
        """Its axes are the last of those that the scores have, with "k" for the keys."""
        mask: View = given.mask
        axes = "".join(axis for axis in "bh" if axis in self.layout) + "lk"
        pages = given.block_table.shape[-1] if given.block_table else 1
        scores = (*map(given.q.extent, axes[:-1]), given.k.extent("l") * pages)
        if 1 <= len(mask.shape) <= len(axes) and mask.shape[-1] == scores[-1]:
            pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
            if all(own in (wanted, 1) for own, wanted in pairs):
                return mask.named("attn_mask", axes[-len(mask.shape) :])
        raise ValueError(
            f"attn_mask has shape {mask.shape}, which does not broadcast to the scores' {scores}"
        )

    def results(self, *views: View | None) -> list[View]:
        self._check()
        given = self._named(*views)
        q, k, v = given[:3]
        q.require_float()
        for other, most in (k, MAX_KEY_WIDTH), (v, MAX_VALUE_WIDTH):
            other.require_type_of(q)
            _require_width(other, most)
        _check_sequences(given)
        _require_equal(q, k, "d")
        _require_equal(k, v, "bhl")
        heads = q.extent("h")
        if k.extent("h") < 1 or heads % k.extent("h") != 0:
            raise ValueError(
                f"the {heads} heads of {q} must be a multiple of the {k.extent('h')} of "
                f"{k}; their axes are read as {self.layout!r}"
            )
        if given.mask:
            self._mask(given).require_float("bool")
        _require_list(
            given.sinks, "sinks", "float32", (heads,), f"a float32 for each of {heads} heads"
        )
        extents = {axis: q.extent(axis) for axis in "bhl"}
        results = [
            View.dense(q.dtype, extents | {"d": v.extent("d")}, self.layout, self.result_order)
        ]
        axes = "".join(axis for axis in "bhl" if axis in self.layout)
        results += [View.dense("float32", extents, axes, "bhl")] * self.statistics
        return results

    def _optional(self, given: Operands) -> dict[str, View]:
        """The operands after q, k and v, by their keywords."""
        optional = {}
        if given.mask:
            mask = self._mask(given)
            # An expanded mask is read as the smaller one that it repeats.
            kept = "".join(axis for axis in "bhl" if mask.stride(axis) or not mask.extent(axis))
            shape = tuple(mask.extent(axis) if axis in f"{kept}k" else 1 for axis in mask.axes)
            varying = {axis: _QUERIES[axis] for axis in kept if axis in _QUERIES}
            varying["k"] = "m" if given.block_table else "k"
            optional["mask"] = mask._replace(shape=shape).seen_as("bhlk", varying)
        for name, axes in _LISTS.items():
            if view := getattr(given, name):
                varying = {axis: axis for axis in axes if axis != "h"}
                optional[name] = view.named(name, axes).seen_as(axes, varying)
        return optional

    def problem(self, *views: View | None) -> Problem:
        given, order = self._named(*views), self.result_order
        queries = order.removeprefix("b") if given.cu_seqlens_q else order
        keys = queries if given.cu_seqlens_k else order
        varying = {"b": "p"} if given.block_table else {"b": "b", "l": "k"}
        operands = [
            given.q.seen_as(queries, _QUERIES),
            *(x.seen_as(keys, varying) for x in given[1:3]),
        ]
        optional = self._optional(given)
        orders = [queries, *["hl" if given.cu_seqlens_q else "bhl"] * self.statistics]
        results = [
            view.seen_as(axes, _QUERIES)
            for view, axes in zip(self.results(*views), orders, strict=True)
        ]
        if self.neighborhood:
            operands, results = (
                [view.seen_as(view.axes, {"b": "b"}) for view in each]
                for each in (operands, results)
            )
        attributes = self._neighbors() | {
            "layout": order,
            "scale": self.scale,
            "causal": self.causal,
            "window": self.window,
            "softcap": self.softcap,
            "precision": self.precision if given.q.dtype == "float32" else None,
        }
        return Problem(
            "attention", attributes, [*operands, *optional.values()], [*optional], results
        )
