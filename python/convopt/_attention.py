"""What attention asks of its arguments, and the op that it becomes."""

from typing import NamedTuple

from ._problem import Problem, View, check_precision
from ._program import Shape

LAYOUTS = ("bhld", "blhd")
MAX_HEAD_WIDTH = 256
_MAX_F32 = 3.4e38

_NOUNS = {"b": "batch", "h": "head count", "l": "length", "d": "head width"}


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


class Attention(NamedTuple):
    """`layout` names the axes that q, k and v have; `result_order` is the result's in memory."""

    scale: float | None
    causal: str | None
    window: Shape | None
    softcap: float | None
    layout: str
    result_order: str
    precision: str | None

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

    def _named(self, q: View, k: View, v: View) -> tuple[View, View, View]:
        return q.named("q", self.layout), k.named("k", self.layout), v.named("v", self.layout)

    def _mask(self, mask: View, q: View, k: View) -> View:
        """Its axes are the last of those that the scores have, with "k" for the keys."""
        axes = "".join(axis for axis in "bh" if axis in self.layout) + "lk"
        scores = (*map(q.extent, axes[:-1]), k.extent("l"))
        if 1 <= len(mask.shape) <= len(axes) and mask.shape[-1] == scores[-1]:
            pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
            if all(given in (wanted, 1) for given, wanted in pairs):
                return mask.named("attn_mask", axes[-len(mask.shape) :])
        raise ValueError(
            f"attn_mask has shape {mask.shape}, which does not broadcast to the scores' {scores}"
        )

    def result(self, q: View, k: View, v: View, mask: View | None, lengths: View | None) -> View:
        self._check()
        q, k, v = self._named(q, k, v)
        q.require_float()
        for other in k, v:
            other.require_type_of(q)
            if not 1 <= other.extent("d") <= MAX_HEAD_WIDTH:
                raise ValueError(
                    f"{other} has a head width of {other.extent('d')}, but that must be from 1 to "
                    f"{MAX_HEAD_WIDTH}; use more, narrower heads"
                )
        _require_equal(q, k, "bd")
        _require_equal(k, v, "bhl")
        if k.extent("h") < 1 or q.extent("h") % k.extent("h") != 0:
            raise ValueError(
                f"the {q.extent('h')} heads of {q} must be a multiple of the {k.extent('h')} of "
                f"{k}; their axes are read as {self.layout!r}"
            )
        if mask:
            self._mask(mask, q, k).require_float("bool")
        if lengths and (lengths.dtype, lengths.shape) != ("int32", (q.extent("b"),)):
            raise ValueError(
                f"kv_lengths is {lengths.dtype} of shape {lengths.shape}, but must be one integer "
                f"for each of the {q.extent('b')} in the batch"
            )
        extents = {axis: q.extent(axis) for axis in "bhl"} | {"d": v.extent("d")}
        return View.dense(q.dtype, extents, self.layout, self.result_order)

    def problem(
        self, q: View, k: View, v: View, mask: View | None, lengths: View | None
    ) -> Problem:
        order, queries, keys = self.result_order, {"b": "b", "l": "q"}, {"b": "b", "l": "k"}
        result = self.result(q, k, v, mask, lengths).seen_as(order, queries)
        q, k, v = self._named(q, k, v)
        optional = {}
        if mask:
            mask = self._mask(mask, q, k)
            # An expanded mask is read as the smaller one that it repeats.
            kept = "".join(axis for axis in "bhl" if mask.stride(axis) or not mask.extent(axis))
            shape = tuple(mask.extent(axis) if axis in f"{kept}k" else 1 for axis in mask.axes)
            varying = {axis: queries[axis] for axis in kept if axis in queries} | {"k": "k"}
            optional["mask"] = mask._replace(shape=shape).seen_as("bhlk", varying)
        if lengths:
            optional["kv_lengths"] = lengths.named("kv_lengths", "b").seen_as("b", queries)
        attributes = {
            "layout": order,
            "scale": self.scale,
            "causal": self.causal,
            "window": self.window,
            "softcap": self.softcap,
            "precision": self.precision if q.dtype == "float32" else None,
        }
        operands = [q.seen_as(order, queries), k.seen_as(order, keys), v.seen_as(order, keys)]
        return Problem(
            "attention", attributes, [*operands, *optional.values()], [*optional], result
        )
