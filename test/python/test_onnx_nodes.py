"""ONNX's own node tests, for the ops that the importer takes."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from onnx_harness import OPS, by_onnxruntime, run, save

TYPES = {"float32", "float16", "int32", "int64", "bool"}
# The inputs that decide a shape. A model has them as constants, but the tests pass them in.
FIXED = {
    "ConstantOfShape": [0],
    "CumSum": [1],
    "Dropout": [1, 2],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    **{
        op: [1] for op in ("Expand", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze", "Upsample")
    },
    **{op: [1] for op in OPS if op.startswith("Reduce")},
}
# The tests that are refused, by their names, and the words of the error.
REFUSED = {
    "qk_matmul|attention_local_window_gqa_rank4_mask|maxpool_with_argmax": "is an optional output",
    "training_mode|training_dropout(?!_zero)": "training mode",
    "gemm_linear_empty_features": "K is 0",
    "cumsum.*int32": "cast from booleans",
    "mod_.*float": "the remainder of floats",
    "constant_pad_negative_pads": "need at least 4",
    "pow_types_int": "only to a constant",
    "reduce_prod_empty_set": "takes 1 to 64 terms",
    "resize.*(cubic|crop|antialias|not_larger|not_smaller|_symmetric)": "is not supported",
}


def is_taken(case):
    [(inputs, outputs), *_] = case.data_sets
    [node, *others] = case.model.graph.node
    if others or node.op_type not in OPS or case.name.endswith("_expanded"):
        return False
    return all(
        getattr(x, "dtype", np.dtype("O")).name in TYPES for x in map(array, [*inputs, *outputs])
    )


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = list(filter(is_taken, collect_testcases(None)))


def with_constants(case):
    """The model, and the inputs that it still takes."""
    model, [(inputs, _), *_] = onnx.ModelProto(), case.data_sets
    model.CopyFrom(case.model)
    [node], kept = model.graph.node, []
    fixed = {name for index, name in enumerate(node.input) if index in FIXED.get(node.op_type, [])}
    for declared, value in zip(model.graph.input, map(array, inputs), strict=True):
        if declared.name in fixed:
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(value), declared.name)
            )
        else:
            kept.append(value)
    return model, kept


def test_every_op_has_a_test():
    # Einsum's are all in float64, so test_onnx.py has its own.
    assert OPS - {case.model.graph.node[0].op_type for case in CASES} == {"Einsum"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_node(tools, case):
    model, inputs = with_constants(case)
    path = save(tools, model)
    for pattern, words in REFUSED.items():
        if re.search(pattern, case.name):
            assert re.search(words, tools.refuse("conv-compile", path))
            return
    wanted = map(array, case.data_sets[0][1])
    if case.name.endswith("dilations_large_count_include_pad_is_1_ceil_mode_is_True"):
        # It divides by taps that lie past the padding, unlike onnxruntime and PyTorch.
        wanted = by_onnxruntime(path, inputs)
    for ours, theirs in zip(run(tools, path, inputs), wanted, strict=True):
        # Their own tolerance is relative to each element, which no other order of a sum can meet.
        allowed = 2e-3 if theirs.dtype == np.float16 else 1e-6
        np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=allowed, strict=True)
