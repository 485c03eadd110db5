"""Runs ONNX models with the tools, and compares them with onnxruntime."""

import json
import re

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from harness import ROOT

_RULES = "".join(path.read_text() for path in (ROOT / "lib/Import/Onnx").glob("*.cpp"))
# Those that the importer takes.
OPS = set(re.findall(r'rules\["(\w+)"\]', _RULES))

onnxruntime.set_default_logger_severity(4)


def model_of(text, opset=18, **initializers):
    """`text` is a graph in ONNX's own syntax, from its inputs on; any functions follow it."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def save(tools, model, name="model.onnx", **keywords):
    onnx.save(model, tools.folder / name, **keywords)
    return tools.folder / name


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype("f4")


def run(tools, path, inputs, *flags):
    count = len(onnx.load(path, load_external_data=False).graph.output)
    outputs = [f"out{index}.npy" for index in range(count)]
    files = [*tools.save(*inputs), *(f"--output={name}" for name in outputs)]
    tools.succeed("conv-run", path, "--device=emulator", *files, *flags)
    return [tools.load(name) for name in outputs]


def by_onnxruntime(path, inputs):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_same(got, wanted, tolerance=2e-5):
    """Floats are within the tolerance of the largest finite element."""
    for ours, theirs in zip(got, wanted, strict=True):
        largest = np.abs(theirs[np.isfinite(theirs)].astype("f8")).max(initial=0)
        allowed = tolerance * largest if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, strict=True)


def check(tools, model, *inputs, flags=("--check", "--verify-each"), tolerance=2e-5):
    """Gives the model's path, once it has given onnxruntime's results."""
    path = save(tools, model)
    assert_same(run(tools, path, inputs, *flags), by_onnxruntime(path, inputs), tolerance)
    return path


def launches(tools, path, *flags):
    """What each kernel of a call is, such as "conv" or "copy"."""
    text = tools.succeed("conv-compile", path, "--explain=json", *flags)
    [function] = json.loads(text)["functions"]
    return [re.sub(r"^main_|(_\d+)+$", "", each["kernel"]) for each in function["launches"]]
