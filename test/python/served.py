"""Attention as a server calls it: on pages, or on sequences that are packed end to end."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from programs import Attention, attributes, reorder, tensor


def offsets_of(lengths):
    return np.cumsum([0, *lengths]).astype(np.int32)


@dataclass
class Served:
    """The sequences of `dense`, which has `kv_lengths` unless its keys stay as they are."""

    dense: Attention
    page: int | None = None
    # How many queries each sequence has, if they are packed.
    queries: tuple | None = None
    packs_keys: bool = False
    has_sinks: bool = False
    has_lse: bool = False
    seed: int = 0

    @cached_property
    def dense_inputs(self):
        return self.dense.inputs(np.random.default_rng(self.seed))

    @cached_property
    def keys(self):
        most = self.dense.lengths[1]
        return np.clip(self.dense.kv_lengths or [most] * self.dense.batch, 0, most)

    def packed(self, array, lengths):
        """With two more rows at the end, which belong to no sequence."""
        rows = reorder(array, self.dense.layout, "blhd")
        parts = [entry[:length] for entry, length in zip(rows, lengths, strict=True)]
        whole = np.concatenate([*parts, np.full((2, *rows.shape[2:]), np.nan, rows.dtype)])
        return reorder(whole, "lhd", self.dense.layout[1:])

    def paged(self, array, table):
        """The pool has three more pages, full of NaN."""
        rows = reorder(array, self.dense.layout, "blhd")
        pool = np.full((table.size + 3, self.page, *rows.shape[2:]), np.nan, rows.dtype)
        pool[table.ravel()] = rows.reshape(-1, *pool.shape[1:])
        return reorder(pool, "blhd", self.dense.layout)

    @cached_property
    def operands(self):
        """By the op's keywords."""
        dense, random = self.dense, np.random.default_rng(self.seed)
        q, k, v, *extras = self.dense_inputs
        named = {"mask": extras[0]} if dense.mask else {}
        if dense.kv_lengths and not self.packs_keys:
            named["kv_lengths"] = extras[-1]
        if self.has_sinks:
            named["sinks"] = random.choice([-np.inf, -3, 0.5, 4, 300], dense.heads[0]).astype("f4")
        if self.page:
            count = dense.batch * dense.lengths[1] // self.page
            table = random.permutation(count + 3)[:count].reshape(dense.batch, -1)
            k, v = self.paged(k, table), self.paged(v, table)
            is_used = np.arange(table.shape[1]) * self.page < self.keys[:, None]
            wild = random.choice([-1, 2**31 - 1, -(2**31)], table.shape)
            named["block_table"] = np.where(is_used, table, wild).astype(np.int32)
        if self.queries:
            q, named["cu_seqlens_q"] = self.packed(q, self.queries), offsets_of(self.queries)
        if self.packs_keys:
            k, v = self.packed(k, self.keys), self.packed(v, self.keys)
            named["cu_seqlens_k"] = offsets_of(self.keys)
        return {"q": q, "k": k, "v": v} | named

    @property
    def inputs(self):
        return list(self.operands.values())

    def mlir(self):
        dense = self.dense
        elements = dict.fromkeys("qkv", dense.dtype) | {"mask": dense.mask, "sinks": "f32"}
        types = {
            name: tensor(array.shape, elements.get(name, "i32"))
            for name, array in self.operands.items()
        }
        rows = self.operands["q"].shape[:-1]
        results = [tensor((*rows, dense.widths[1]), dense.dtype)]
        if self.has_lse:
            swapped = (*rows[:-2], rows[-1], rows[-2])
            results.append(tensor(swapped if dense.layout == "blhd" else rows, "f32"))
        clauses = "".join(f" {name}(%{name} : {types[name]})" for name in list(types)[3:])
        names, returned = ", ".join(["%out", "%lse"][: len(results)]), ", ".join(results)
        return f"""\
func.func @main({", ".join(f"%{name}: {own}" for name, own in types.items())}) -> ({returned}) {{
  {names} = convopt.attention %q, %k, %v{clauses} {attributes(**dense.options)}
      : ({types["q"]}, {types["k"]}, {types["v"]}) -> {returned}
  return {names} : {returned}
}}
"""

    def check(self, got, lse=None):
        dense, sinks = self.dense, self.operands.get("sinks", -np.inf)
        if not self.queries:
            dense.check(got, *self.dense_inputs, sinks=sinks, lse=lse)
            return
        got, starts = reorder(got, dense.layout[1:], "hld"), offsets_of(self.queries)
        q, k, v = (reorder(x, dense.layout, "bhld") for x in self.dense_inputs[:3])
        for entry, (count, keys) in enumerate(zip(self.queries, self.keys, strict=True)):
            one = replace(
                dense, batch=1, lengths=(count, dense.lengths[1]), layout="bhld", kv_lengths=[keys]
            )
            rows = np.s_[None, :, starts[entry] : starts[entry + 1]]
            inputs = q[None, entry, :, :count], k[None, entry], v[None, entry]
            one.check(got[rows], *inputs, sinks=sinks, lse=None if lse is None else lse[rows])
        assert not got[:, starts[-1] :].any()
