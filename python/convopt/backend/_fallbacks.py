"""Says of each op that Inductor is left with why it is not ours."""

import operator
import re

import torch
from torch.fx import GraphModule, Node

from . import _report
from ._attention import ATTENTION, REFUSAL
from ._moving import link_of
from ._nodes import example, is_part_of
from ._runtime import SUBGRAPH
from ._whole import NORM, SOFTMAX

aten = torch.ops.aten

_SDPA = "aten.scaled_dot_product_attention"
# Those whose reasons are noted where they arise.
_TRANSLATED = {
    aten.convolution.default,
    aten.convolution_backward.default,
    aten.mm.default,
    aten.addmm.default,
    aten.bmm.default,
    ATTENTION,
    NORM,
    SOFTMAX,
}
# Other forms of the same work.
_UNTRANSLATED = re.compile(
    r"flex_attention|aten\.(?!_scaled_dot).*(conv_tbc|convolution|mm$|attention|rnn|_trilinear)"
)


def name_of(node: Node) -> str:
    if node.target is operator.getitem:
        return name_of(node.all_input_nodes[0])
    if node.target is ATTENTION:
        return _SDPA
    return str(getattr(node.target, "overloadpacket", node.target))


def note_layer(node: Node, reason: str) -> None:
    _report.note_fallback(name_of(node), reason, node.meta)


def _is_pytorchs_attention(node: Node) -> bool:
    """Whether it is one of its fused kernels, or else the end of its softmax."""
    if node.target is aten.div.Tensor:
        return is_part_of(node, "aten._safe_softmax")
    return bool(re.fullmatch(r"aten\._scaled_dot\w*(?<!_backward)\.\w+", str(node.target)))


def note_the_rest(module: GraphModule, phase: str) -> None:
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    # A backward graph may compute attention again, which is no further fallback.
    for graph in graphs if phase != "backward" else ():
        for node in filter(_is_pytorchs_attention, graph.nodes):
            reason = "it is within a transform that takes it apart, such as vmap"
            reason = node.meta.get("custom", {}).get(REFUSAL, reason)
            _report.note_fallback(_SDPA, reason, node.meta)
    for node in module.graph.nodes:
        op = node.target
        # Nodes with no example are those that join our calls to the graph.
        if not isinstance(op, torch._ops.OperatorBase) or example(node) is None:
            continue
        is_ours = op is SUBGRAPH or getattr(op, "namespace", "") == "convopt"
        if is_ours or op in _TRANSLATED or getattr(op, "is_view", False):
            continue
        name, reason = name_of(node), "convopt has no kernel for it"
        if link_of(node):
            reason = "it is no part of a layer's epilogue, and Inductor can fuse it"
        _report.note_fallback(name, reason, node.meta, bool(_UNTRANSLATED.match(name)))
    for graph in graphs[1:]:
        for node in graph.nodes:
            if node.target in _TRANSLATED:
                note_layer(node, "it is within a higher-order op, such as torch.cond")
