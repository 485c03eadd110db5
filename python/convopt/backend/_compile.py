"""The backend: Inductor's own pipeline, with our subgraphs taken out just before it makes code."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor.compile_fx import compile_fx
from torch.fx import Graph, GraphModule, Node

from . import _report
from ._attention import attention_kept_whole
from ._cache import key_setting, tracing_conditions
from ._decompositions import decompositions
from ._fallbacks import note_layer, note_the_rest
from ._inductor import safe_passes
from ._layers import layer_of
from ._merging import merge_added_convolutions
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
from ._weights import Recipe, drop_packed_inputs, take_out_packing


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


def _partition(
    graph: Graph,
    weights: Sequence[Node],
    precision: Precision,
    phase: str,
    note_refusal: Callable[[Node, str], None],
) -> Partition:
    layers = []
    for node in graph.nodes:
        try:
            # In training, Inductor fuses a reduction with the work for its gradient.
            reducing = reducing_layer_of(node) if phase == "inference" else None
            if layer := reducing or layer_of(node, precision):
                layers.append(layer)
        except UnsupportedError as error:
            note_refusal(node, str(error))
    links = list(filter(None, map(link_of, graph.nodes))) if phase == "inference" else []
    return Partition(graph, layers, weights, links)


def _pack_once(
    graph: Graph, weights: Sequence[Node], precision: Precision, options: Options
) -> dict[Node, Recipe]:
    if not (options.pack_weights and weights):
        return {}
    trial = functools.partial(_partition, graph, weights, precision, "inference", lambda *_: None)
    # As in the compiler, pins keep layers apart.
    joined = [] if options.config else merge_added_convolutions(graph, weights, trial)
    return take_out_packing(graph, weights, joined)


def _weights(inputs: Sequence[Node], static: Sequence[int]) -> Iterator[Node]:
    """The parameters and buffers that the graph only reads."""
    for node in map(inputs.__getitem__, static):
        if not objection_to(example(node)) and is_static(shape_of(node)):
            writers = (user for user in node.users if user.is_impure(impure_random=False))
            if not any(writer.args[0] is node for writer in writers):
                yield node


def _as_one_cuda_graph(inputs: Sequence[Any]) -> dict[str, Any]:
    """Inductor's settings for a graph that is all ours, and so has no op to partition it at.

    Partitions are replayed from a function with a variable for each parameter. A frame of that size
    tends to overflow a chunk of CPython's stack, and each call then maps and unmaps another.
    """
    devices = {each.device for each in inputs if isinstance(each, torch.Tensor)}
    is_replayed = torch._inductor.config.triton.cudagraphs and len(devices) == 1
    return {"graph_partition": False} if is_replayed else {}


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
    packed = _pack_once(module.graph, weights, precision, options)
    partition = _partition(module.graph, [*weights, *packed], precision, phase, note_layer)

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
    recipes = list(packed.values())
    dropped = drop_packed_inputs(module.graph, recipes)
    module.recompile()
    note_the_rest(module, phase)

    if "get_decomp_fn" in keywords:
        # Later PyTorch hands on the table itself, which Inductor can neither hash nor cache.
        keywords["get_decomp_fn"] = functools.partial(
            decompositions, options.pack_weights, is_inference=False
        )
    kept = [place for place in range(len(inputs)) if place not in dropped]
    given = [*map(example_inputs.__getitem__, kept), *map(example, packed)]
    static = [index for index, place in enumerate(kept) if place in static_input_idxs]
    static += range(len(kept), len(given))
    notes = notebook.take_notes()
    settings = _as_one_cuda_graph(given) if calls and not notes and phase == "inference" else {}
    record = Record(phase, options, calls, compiler.refusals, notes, recipes, kept, settings)
    code = compile_with_record(module, given, record, static_input_idxs=static, **keywords)
    record.install(code, compiler)
    return code
