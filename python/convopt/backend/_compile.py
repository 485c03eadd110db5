"""The backend: Inductor's own pipeline, with our subgraphs taken out just before it makes code."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor.compile_fx import compile_fx
from torch.fx import GraphModule, Node

from . import _report
from ._attention import attention_kept_whole
from ._cache import key_setting, tracing_conditions
from ._decompositions import decompositions
from ._fallbacks import note_layer, note_the_rest
from ._inductor import safe_passes
from ._layers import Layer, layer_of
from ._moving import link_of
from ._nodes import UnsupportedError, example, is_static, objection_to, shape_of
from ._options import Options, parse_options
from ._partition import Partition
from ._precision import Precision
from ._record import Record, compile_with_record
from ._reducing import reducing_layer_of
from ._resampling import resizes_kept_whole
from ._rewrite import Rewriter
from ._rounding import round_in_inductor
from ._sizes import Sizes
from ._subgraphs import Compiler, compile_subgraphs
from ._tracing import expose_layers
from ._weights import take_out_packing


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """What `torch.compile(model, backend="convopt")` calls for each graph that it captures."""
    ours, patches = parse_options(mode, options or {})
    expose_layers(graph)
    precision, notebook = Precision.guarded(), _report.Notebook(graph)
    is_inference = not torch.is_grad_enabled() or not any(
        isinstance(each, torch.Tensor) and each.requires_grad for each in example_inputs
    )

    def inner(module: GraphModule, inputs: Sequence[Any], **keywords: Any) -> Any:
        # A backward graph is compiled when it is first needed, after `compile_graph` has returned.
        with notebook.opened(), safe_passes(is_inference):
            return _compile_aten(module, inputs, ours, precision, notebook, **keywords)

    with torch._inductor.config.patch(patches):
        table = decompositions(ours.pack_weights, is_inference)
        patches |= key_setting(ours, precision, notebook.pattern, tracing_conditions(graph))
    with (
        notebook.opened(),
        attention_kept_whole(),
        resizes_kept_whole(is_inference),
        safe_passes(is_inference),
    ):
        return compile_fx(graph, example_inputs, inner, patches, table)


def _reset() -> None:
    _report.clear_report()
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


# `torch.compiler.reset` looks for this.
compile_graph.reset = _reset  # type: ignore[attr-defined]


def _layers(module: GraphModule, precision: Precision, phase: str) -> Iterator[Layer]:
    for node in module.graph.nodes:
        try:
            # In training, Inductor fuses a reduction with the work for its gradient.
            reducing = reducing_layer_of(node) if phase == "inference" else None
            if layer := reducing or layer_of(node, precision):
                yield layer
        except UnsupportedError as error:
            note_layer(node, str(error))


def _weights(inputs: Sequence[Node], static: Sequence[int]) -> Iterator[Node]:
    """The parameters and buffers that the graph only reads."""
    for node in map(inputs.__getitem__, static):
        if not objection_to(example(node)) and is_static(shape_of(node)):
            writers = (user for user in node.users if user.is_impure(impure_random=False))
            if not any(writer.args[0] is node for writer in writers):
                yield node


def _compile_aten(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Options,
    precision: Precision,
    notebook: _report.Notebook,
    *,
    static_input_idxs: Sequence[int],
    **keywords: Any,
) -> Any:
    """Compiles one of the graphs that AOTAutograd makes: for inference, forward or backward."""
    phase = next((p for p in ("inference", "backward") if keywords.get(f"is_{p}")), "forward")
    inputs, sizes = module.graph.find_nodes(op="placeholder"), Sizes(module.graph)
    sizes.stop_asking_tensors()
    module.graph.eliminate_dead_code()
    # In training, parameters change between any two calls, and gradients need the work on them.
    weights = list(_weights(inputs, static_input_idxs)) if phase == "inference" else []
    packed = take_out_packing(module.graph, weights) if options.pack_weights else {}
    layers = list(_layers(module, precision, phase))
    links = list(filter(None, map(link_of, module.graph.nodes))) if phase == "inference" else []
    partition = Partition(module.graph, layers, [*weights, *packed], links)

    mode: Any = detect_fake_mode(example_inputs)
    compiler = Compiler(options)
    subgraphs = list(compile_subgraphs(partition, sizes, compiler))
    rewriter, calls = Rewriter(module, sizes, mode), []
    for translation, source in subgraphs:
        rewriter.add(translation, compiler.compile(source))
        kinds = (group.layer.kind for group in translation.groups)
        calls.append((source, Counter(kind for kind in kinds if kind != "elementwise")))
    round_in_inductor(module.graph)
    rewriter.finish()
    note_the_rest(module, phase)

    if "get_decomp_fn" in keywords:
        # Later PyTorch hands on the table itself, which Inductor can neither hash nor cache.
        keywords["get_decomp_fn"] = functools.partial(
            decompositions, options.pack_weights, is_inference=False
        )
    notes, recipes = notebook.take_notes(), list(packed.values())
    record = Record(phase, options, calls, compiler.refusals, notes, recipes)
    static = [*static_input_idxs, *range(len(inputs), len(inputs) + len(packed))]
    given = [*example_inputs, *map(example, packed)]
    code = compile_with_record(module, given, record, static_input_idxs=static, **keywords)
    record.install(code, compiler)
    return code
