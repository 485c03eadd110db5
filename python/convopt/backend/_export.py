"""Writes a `torch.export` program as one function, through the backend's own translation."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_export_module
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from .. import _bytecode
from .._library import CompileError
from ._attention import attention_kept_whole
from ._builder import Builder, Value, as_it_lies
from ._decompositions import decompositions
from ._fallbacks import name_of
from ._layers import layer_of
from ._moving import link_of
from ._nodes import UnsupportedError, example, objection_to, shape_of
from ._partition import Partition
from ._precision import Precision
from ._reducing import reducing_layer_of
from ._resampling import resizes_kept_whole
from ._sizes import Sizes
from ._translate import write_nodes
from ._whole import fuse_written_layers
from ._written_attention import fuse_written_attention

# An exported model computes in f32, until the tools' --precision says otherwise.
_EXACT = Precision(cuda_conv=False, cpu_conv=False, cuda_matmul=False, cpu_matmul=False)
_CHUNK_BYTES, _MOST_BYTES_AS_TEXT = 1 << 24, 1 << 30


def _in_aten(program: ExportedProgram) -> GraphModule:
    """The program's graph, in the forms that the backend gets from `torch.compile`."""
    inputs = [example(node) for node in program.graph.find_nodes(op="placeholder")]
    table = decompositions(packs_once=True, is_inference=True)
    with torch.no_grad(), attention_kept_whole(), resizes_kept_whole(is_inference=True):
        module, _ = aot_export_module(
            program.graph_module, inputs, decompositions=table, trace_joint=False
        )
    assert isinstance(module, GraphModule)
    with detect_fake_mode(inputs) or torch.no_grad():
        fuse_written_attention(module.graph)
        fuse_written_layers(module.graph)
        Sizes(module.graph).stop_asking_tensors()
    # Assertions go too. The function's own sizes are checked at each call.
    module.graph.eliminate_dead_code(lambda node: node.op != "call_function")
    return module


def _weights(program: ExportedProgram, module: GraphModule) -> dict[Node, torch.Tensor]:
    stored: dict[Any, Any] = {**program.state_dict, **program.constants}
    inputs = module.graph.find_nodes(op="placeholder")
    weights = {
        node: stored[spec.target]
        for node, spec in zip(inputs, program.graph_signature.input_specs, strict=True)
        if spec.kind != InputKind.USER_INPUT
    }
    return weights | {
        n: getattr(module, str(n.target)) for n in module.graph.find_nodes(op="get_attr")
    }


def _partition(module: GraphModule, weights: Mapping[Node, Any]) -> tuple[Partition, list[Node]]:
    """With the nodes that the outputs need, in order. It fails if one of those is not ours."""
    layers, reasons = [], {}
    for node in module.graph.nodes:
        try:
            if layer := reducing_layer_of(node) or layer_of(node, _EXACT):
                layers.append(layer)
        except UnsupportedError as error:
            reasons[node] = f": {error}"
    links = list(filter(None, map(link_of, module.graph.nodes)))
    partition = Partition(module.graph, layers, weights, links, takes_all=True)

    needed, missing = set(module.graph.output_node().all_input_nodes), set()
    for node in reversed(module.graph.nodes):
        if node in needed and node.op == "call_function":
            if partition.is_ours(node):
                needed.update(partition.operands(node))
            elif isinstance(example(node), torch.Tensor):
                missing.add(name_of(node) + reasons.get(node, ""))
                needed.update(node.all_input_nodes)
            else:
                needed.update(node.all_input_nodes)
    if missing:
        raise CompileError(
            "the program has ops that convopt does not compile; export it without them, or use "
            "torch.compile, which leaves them to Inductor:\n  " + "\n  ".join(sorted(missing))
        )
    return partition, [node for node in module.graph.nodes if node in needed]


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    """The tensor's own memory, if that is the host's and is dense."""
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def _resources_text(blobs: Iterable[bytes | memoryview]) -> Iterator[str]:
    # A blob starts with its alignment.
    alignment = _bytecode.ALIGNMENT.to_bytes(4, "little").hex()
    yield "\n{-#\n  dialect_resources: {builtin: {"
    for index, blob in enumerate(blobs):
        yield f'{"," * bool(index)}\n    weights_{index}: "0x{alignment}'
        yield from (blob[at : at + _CHUNK_BYTES].hex() for at in range(0, len(blob), _CHUNK_BYTES))
        yield '"'
    yield "\n  }}\n#-}\n"


def _write(path: Path, text: str, weights: Sequence[torch.Tensor]) -> None:
    if path.suffix == ".mlirbc" or sum(each.nbytes for each in weights) > _MOST_BYTES_AS_TEXT:
        text += "".join(_resources_text(map(_bytecode.stand_in, range(len(weights)))))
        resources = [_bytecode.Resource(each.nbytes, partial(_bytes_of, each)) for each in weights]
        _bytecode.write(path, text, resources)
    else:
        with path.open("w", encoding="ascii") as file:
            file.writelines(itertools.chain([text], _resources_text(map(_bytes_of, weights))))


def export(program: ExportedProgram, path: str | os.PathLike[str]) -> None:
    """What `convopt.export` does."""
    if not isinstance(program, ExportedProgram):
        raise TypeError(
            f"export takes what torch.export.export gives, not {type(program).__name__}"
        )
    program = program.run_decompositions({})
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        raise CompileError("the program writes to an input or a buffer; export the model's eval()")
    module = _in_aten(program)
    weights = _weights(program, module)
    partition, nodes = _partition(module, weights)

    builder = Builder()
    values: dict[Node, Value] = {}
    resources: list[torch.Tensor] = []
    for node in module.graph.nodes:
        if node in weights and node in nodes:
            text = f"arith.constant dense_resource<weights_{len(resources)}> :"
            resources.append(weights[node])
            values[node] = as_it_lies(builder.op(text, shape_of(node), example(node).dtype))
        elif node.op == "placeholder" and node not in weights:
            if objection := objection_to(example(node)):
                raise CompileError(f"an input cannot be compiled: {objection}")
            values[node] = as_it_lies(builder.argument(shape_of(node), example(node).dtype, {}))
    write_nodes(partition, builder, [node for node in nodes if node not in values], values)
    outputs: Any = module.graph.output_node().args[0]
    if not all(isinstance(node, Node) for node in outputs) or builder.sizes:
        raise CompileError(
            "the program gives something that is no tensor, or has a size that follows from no "
            "tensor's; return tensors, and export it with static shapes"
        )
    text = builder.finish([builder.arrange(values[node]) for node in outputs], {})
    _write(Path(path), text, resources)
