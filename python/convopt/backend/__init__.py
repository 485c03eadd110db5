"""`torch.compile(model, backend="convopt")`: layers go to our kernels, and the rest to Inductor."""

import torch._dynamo

from ._compile import compile_graph
from ._report import Fallback, Subgraph, clear_report, fallbacks, subgraphs
from ._weights import repack

__all__ = [
    "Fallback",
    "Subgraph",
    "clear_report",
    "compile_graph",
    "fallbacks",
    "repack",
    "subgraphs",
]

# An installed package has an entry point, which Dynamo registers itself. A checkout has none.
if "convopt" not in torch._dynamo.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(compile_graph, name="convopt")
