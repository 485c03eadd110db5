"""Attention's gradients, as MLIR text and as NumPy's answer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from programs import attributes, reorder, rounded, tensor
from served import Served


@dataclass
class Trained:
    """`served` has no pages, and packs both sides or neither. `has_lse` gives that a gradient."""

    served: Served
    of: str

    @cached_property
    def exact(self):
        """By batch, head and length: the op's own operands, the gradients, and their sizes."""
        served, dense = self.served, self.served.dense
        random = np.random.default_rng(served.seed + 1)
        q, k, v = (
            np.nan_to_num(reorder(x, dense.layout, "bhld").astype("f8"))
            for x in served.dense_inputs[:3]
        )
        group = dense.heads[0] // dense.heads[1]
        k, v = k.repeat(group, 1), v.repeat(group, 1)
        scale = dense.widths[0] ** -0.5 if dense.scale is None else dense.scale
        scores, slope = q @ k.mT * scale, scale
        if dense.softcap:
            scores = dense.softcap * np.tanh(scores / dense.softcap)
            slope = scale * (1 - (scores / dense.softcap) ** 2)
        if dense.mask:
            mask = served.operands["mask"]
            scores = np.where(mask, scores, -np.inf) if dense.mask == "i1" else scores + mask
        scores = np.where(self.visible()[:, None], scores, -np.inf)
        sinks = np.reshape(served.operands.get("sinks", -np.inf), (-1, 1))
        lse = np.logaddexp(np.logaddexp.reduce(scores, axis=3), sinks)
        weights = np.exp(scores - np.where(np.isinf(lse), 0, lse)[..., None])
        out = rounded(weights @ v, dense.dtype)
        out_grad = rounded(random.integers(-8, 9, out.shape) / 4, dense.dtype)
        lse_grad = random.normal(size=lse.shape).astype("f4") * served.has_lse

        def gradients(q, k, v, out, out_grad, lse_grad, sign, slope):
            delta = (out_grad * out).sum(-1) + sign * lse_grad
            changes = weights * (out_grad @ v.mT + sign * delta[..., None]) * slope
            of_keys = [changes.mT @ q, weights.mT @ out_grad]
            summed = [x.reshape(len(x), -1, group, *x.shape[2:]).sum(2) for x in of_keys]
            return dict(zip(["query", "key", "value"], [changes @ k, *summed], strict=True))

        terms = q, k, v, out.astype("f8"), out_grad.astype("f8"), lse_grad
        own = {"out": out, "out_grad": out_grad, "lse": lse.astype("f4"), "lse_grad": lse_grad}
        return own, gradients(*terms, -1, slope), gradients(*map(abs, terms), 1, abs(scale))

    def visible(self):
        dense, queries = self.served.dense, self.served.queries
        visible = np.broadcast_to(dense.visible(), (dense.batch, *dense.lengths)).copy()
        for entry, count in enumerate(queries or ()):
            one = replace(
                dense,
                batch=1,
                lengths=(count, dense.lengths[1]),
                kv_lengths=[dense.kv_lengths[entry]],
            )
            visible[entry, :count], visible[entry, count:] = one.visible()[0], False
        return visible

    def stored(self, array, lengths):
        """From batch, head, length and any width."""
        served, layout = self.served, self.served.dense.layout
        if array.ndim == 3:
            return reorder(
                self.stored(array[..., None], lengths),
                layout[bool(served.queries) :],
                "bhld"[bool(served.queries) :],
            )[..., 0]
        array = reorder(array, "bhld", layout)
        return served.packed(array, lengths) if served.queries else array

    @cached_property
    def operands(self):
        own = {name: self.stored(x, self.served.queries) for name, x in self.exact[0].items()}
        named = dict.fromkeys("qkv") | own | self.served.operands
        return {
            name: x
            for name, x in named.items()
            if name != "sinks" and (name != "lse_grad" or self.served.has_lse)
        }

    @property
    def inputs(self):
        return list(self.operands.values())

    def mlir(self):
        dense = self.served.dense
        elements = dict.fromkeys([*"qkv", "out", "out_grad"], dense.dtype)
        elements |= {"mask": dense.mask, "lse": "f32", "lse_grad": "f32"}
        types = {
            name: tensor(x.shape, elements.get(name, "i32")) for name, x in self.operands.items()
        }
        plain = list(types)[:6]
        clauses = "".join(f" {name}(%{name} : {types[name]})" for name in list(types)[6:])
        names = ", ".join(f"%of_{name}" for name in self.of.split("_"))
        returned = ", ".join(types[name[0]] for name in self.of.split("_"))
        return f"""\
func.func @main({", ".join(f"%{name}: {own}" for name, own in types.items())}) -> ({returned}) {{
  {names} = convopt.attention_grad %{", %".join(plain)}{clauses}
      {attributes(of=self.of, **dense.options)}
      : ({", ".join(map(types.get, plain))}) -> {returned}
  return {names} : {returned}
}}
"""

    def check(self, *results, slack=1):
        dense, (_, gradients, sizes) = self.served.dense, self.exact
        unit = {"f16": 2**-10, "bf16": 2**-7, "f32": 2**-8 if dense.precision else 2**-16}[
            dense.dtype
        ]
        for name, got in zip(self.of.split("_"), results, strict=True):
            lengths = self.served.queries if name == "query" else self.served.keys
            # What belongs to no sequence gets zeros.
            wanted, size = (
                np.nan_to_num(self.stored(x[name], lengths)) for x in (gradients, sizes)
            )
            np.testing.assert_array_less(abs(got - wanted), slack * unit * size + 2e-6)
