"""The op that attention's gradients come from, and which attention has them."""

from typing import NamedTuple

from ._attention import Attention, Operands
from ._problem import Problem, View

# Of a head that has a gradient; and of K and V together, for one kernel to give both.
MAX_WIDTH = 256
_OPERANDS = {"query": [0], "key": [1], "value": [2], "key_value": [1, 2]}


def objection_to_gradient(operation: Attention, arrays: Operands) -> str | None:
    if operation.neighborhood:
        return "of an image's neighbourhoods"
    if arrays.block_table is not None:
        return "with block_table"
    if arrays.cu_seqlens_q is not None and arrays.cu_seqlens_k is None:
        return "with cu_seqlens_q alone"
    if (width := max(arrays.k.shape[-1], arrays.v.shape[-1])) > MAX_WIDTH:
        return f"for heads of {width}, but only up to {MAX_WIDTH}"
    return None


class AttentionGrad(NamedTuple):
    """Its arrays are q, k and v; the result and its gradient; the log-sum-exp and any gradient of
    that; and then the mask, the lengths and both offsets, each of which may be None."""

    forward: Attention
    of: str

    def _forward(self, *views: View | None) -> Operands:
        mask, lengths, *offsets = views[7:]
        return Operands(*(*views[:3], mask, lengths, None, None, *offsets))

    def results(self, *views: View | None) -> list[View]:
        if self.of not in _OPERANDS:
            raise ValueError(f"of is {self.of!r}, but must be one of {', '.join(_OPERANDS)}")
        operation, given = self.forward._replace(statistics=1), self._forward(*views)
        out, lse = operation.results(*given)
        names = "out", "out_grad", "lse", "lse_grad"
        for name, view, wanted in zip(names, views[3:7], (out, out, lse, lse), strict=True):
            if view and (view.dtype, view.shape) != (wanted.dtype, wanted.shape):
                raise ValueError(
                    f"{name} is {view.dtype} of shape {view.shape}, but must be {wanted.dtype} of "
                    f"shape {wanted.shape}"
                )
        operands = [given[index].named("", out.axes) for index in _OPERANDS[self.of]]
        return [
            View.dense(
                x.dtype, {axis: x.extent(axis) for axis in "bhld"}, x.axes, operation.result_order
            )
            for x in operands
        ]

    def problem(self, *views: View | None) -> Problem:
        forward = self.forward._replace(statistics=1).problem(*self._forward(*views))

        def like(view: View, model: View, name: str) -> View:
            varying = dict(zip(model.axes, model.follows, strict=True))
            return view.named(name, model.given).seen_as(model.axes, varying)

        out, lse = forward.results
        names = "out", "out_grad", "lse", "lse_grad"
        own = [
            like(view, model, name)
            for name, view, model in zip(names, views[3:7], (out, out, lse, lse), strict=True)
            if view
        ]
        pairs = zip(self.results(*views), _OPERANDS[self.of], strict=True)
        return Problem(
            "attention_grad",
            {"of": self.of, **forward.attributes},
            [*forward.operands[:3], *own, *forward.operands[3:]],
            [*names[3 : len(own)], *forward.clauses],
            [like(result, forward.operands[index], "") for result, index in pairs],
        )
