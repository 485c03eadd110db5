"""Short chains of layers on an image: their text, and what PyTorch makes of them in f64."""

import re

import numpy as np
import torch
from torch.nn import functional

from convopt import _mlir
from test_property import ILLEGAL

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


class Chain:
    """Each method adds a layer to `mlir()`, and applies it to `expected`, which is `nchw`."""

    def __init__(self, shape, layout="nhwc", dtype="f16", dynamic=(), seed=0):
        self.layout, self.dtype, self.dynamic = layout, dtype, dynamic
        self.function, self.inputs = _mlir.Function(), []
        self.generator = torch.Generator().manual_seed(seed)
        self.expected = self.random(*shape)
        self.value = self.argument(self.stored(self.expected), self.image_type())

    def rounded(self, tensor):
        return tensor.to(TYPES[self.dtype]).double()

    def random(self, *shape, scale=1.0, mean=0.0):
        return self.rounded(torch.randn(shape, generator=self.generator) * scale + mean)

    def stored(self, image):
        return image.permute(*map("nchw".index, self.layout))

    def image_type(self):
        extents = dict(zip("nchw", self.expected.shape, strict=True))
        shape = [None if axis in self.dynamic else extents[axis] for axis in self.layout]
        return _mlir.tensor_type(shape, self.dtype)

    def argument(self, tensor, type=None):
        self.inputs.append(tensor.float().contiguous().numpy())
        own = _mlir.tensor_type(tensor.shape, self.dtype)
        return self.function.argument(type or own, {"convopt.weight": not type})

    def add(self, expected, op, operands, attributes, **optional):
        self.expected = expected
        operands = [self.value, *map(self.argument, operands)]
        optional = {name: self.argument(tensor) for name, tensor in optional.items()}
        text = _mlir.named_op(op, operands, {"layout": self.layout, **attributes}, optional)
        self.value = self.function.op(text, self.image_type())
        return self

    def conv(self, outputs, taps=3, stride=1, groups=1, dilation=1, mean=0.0, mark=None):
        """`mean` is the bias's, and `mark` says whether it runs back to back."""
        depth, pad = self.expected.shape[1] // groups, dilation * (taps // 2)
        w = self.random(outputs, depth, taps, taps, scale=(depth * taps * taps) ** -0.5)
        b = self.random(outputs, scale=0.5, mean=mean)
        y = functional.conv2d(self.rounded(self.expected), w, b, stride, pad, dilation, groups)
        attributes = {"convopt.back_to_back": mark and _mlir.Verbatim(mark)}
        attributes |= {"filter_layout": "oihw", "pads": [pad] * 4, "groups": groups}
        attributes |= {"strides": [stride] * 2, "dilations": [dilation] * 2}
        return self.add(y, "conv", [w], attributes, bias=b)

    def upsample(self, outputs):
        w = self.random(self.expected.shape[1], outputs, 2, 2, scale=0.2)
        y = functional.conv_transpose2d(self.rounded(self.expected), w, stride=2)
        return self.add(y, "conv_transpose", [w], {"filter_layout": "iohw", "strides": [2, 2]})

    def norm(self, groups, affine=("scale", "bias")):
        given = {name: self.random(self.expected.shape[1], scale=0.3, mean=1) for name in affine}
        y = functional.group_norm(self.rounded(self.expected), groups)
        y = y * given.get("scale", torch.ones(1))[:, None, None]
        y = y + given.get("bias", torch.zeros(1))[:, None, None]
        return self.add(y, "norm", [], {"kind": "group", "groups": groups}, **given)

    def global_pool(self):
        self.dynamic = set(self.dynamic) - set("hw")
        y = self.rounded(self.expected).mean((2, 3), keepdim=True)
        return self.add(y, "pool", [], {"kind": "average"})

    def elementwise(self, op, *operands):
        text = f"{op} {_mlir.names(operands)} :"
        return self.function.op(text, self.image_type())

    def tanh(self):
        self.expected, self.value = self.expected.tanh(), self.elementwise("math.tanh", self.value)
        return self

    def relu(self):
        zero = self.function.op("arith.constant dense<0.0> :", self.image_type())
        self.value = self.elementwise("arith.maximumf", self.value, zero)
        self.expected = self.expected.relu()
        return self

    def silu(self):
        one = self.function.op("arith.constant dense<1.0> :", self.image_type())
        power = self.elementwise("math.exp", self.elementwise("arith.negf", self.value))
        self.value = self.elementwise(
            "arith.divf", self.value, self.elementwise("arith.addf", power, one)
        )
        self.expected = functional.silu(self.expected)
        return self

    def shift(self, axes):
        """Adds a tensor that varies along `axes`, of "nc"."""
        extents = dict(zip("nchw", self.expected.shape, strict=True))
        addend = self.random(*(extents[axis] for axis in axes))
        source, type = self.argument(addend), self.image_type()
        others = [index for index, axis in enumerate(self.layout) if axis not in axes]
        empty = self.function.op("tensor.empty() :", type)
        spread = self.function.write(
            f"linalg.broadcast ins({source.name} : {source.type}) "
            f"outs({empty.name} : {type}) dimensions = {others}"
        )
        self.value = self.elementwise("arith.addf", self.value, _mlir.Value(spread, type))
        self.expected = self.expected + addend.reshape(
            [extents[axis] if axis in axes else 1 for axis in "nchw"]
        )
        return self

    def residual(self):
        addend = self.random(*self.expected.shape)
        other = self.argument(self.stored(addend), self.image_type())
        self.value = self.elementwise("arith.addf", self.value, other)
        self.expected = self.expected + addend
        return self

    def mlir(self):
        return self.function.finish([self.value])

    def assert_close(self, got, roundings=4):
        """Within so many units in the last place of a typical element."""
        expected = self.stored(self.expected).numpy()
        unit = roundings * torch.finfo(TYPES[self.dtype]).eps
        np.testing.assert_allclose(got, expected, rtol=unit, atol=unit * expected.std())

    def check(self, tools, *flags):
        self.assert_close(tools.run(self.mlir(), self.inputs, *flags)[0])

    def check_under_random_pins(self, tools, draw, keys, target):
        """Gives the pins that the compiler took. A key with one value is always pinned."""
        command = ["conv-run", tools.write(self.mlir()), *tools.save(*self.inputs)]
        command += ["--output=out.npy", "--verify-each", f"--target={target}"]
        for attempt in range(200):
            chosen = [k for k in keys if draw.random() < 0.85 - attempt / 40 or len(keys[k]) == 1]
            pins = "--config=" + ",".join(f"{key}={draw.choice(keys[key])}" for key in chosen)
            # On two multiprocessors, a persistent block takes many tiles.
            done = tools.attempt(*command, pins, env={"CONVOPT_EMULATOR_MULTIPROCESSORS": "2"})
            if not ILLEGAL.search(done.stderr):
                break
        print(self.mlir(), target, pins)
        assert done.returncode == 0, done.stderr
        self.assert_close(tools.load("out.npy"))
        return pins

    def kernels(self, tools, *flags):
        """The launches of a call, without the function's name or any number."""
        [main] = tools.explain(self.mlir(), *flags)["functions"]
        return [re.sub(r"^main_|_\d+$", "", launch["kernel"]) for launch in main["launches"]]
