"""A gated MLP's two products and their gate, in one kernel."""

import re
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pytest

from programs import tensor
from test_back_to_back import kernels_of
from test_property import HOPPER_KEYS, MATMUL_KEYS, SEEDS, run_with_legal_pins


@dataclass(frozen=True)
class Mlp:
    """max(gate, 0) * up + skip, of the two halves of one matmul, or of two `siblings`."""

    rows: tuple = (3, 20)
    depth: int = 40
    width: int = 96
    siblings: bool = False
    # Whether the matmul takes the rows as one axis, which is then cut.
    flat: bool = False
    transposed: bool = True
    has_bias: bool = True
    has_skip: bool = False
    # Whether the gate is the second half.
    swapped: bool = False
    mark: str = ""

    def type(self, columns, flat=False):
        return tensor(
            [int(np.prod(self.rows))] * flat + [*self.rows] * (not flat) + [columns], "f16"
        )

    def product(self, number, outputs):
        """Its weights, and the ops that compute `%p<number>`."""
        shape = (outputs, self.depth) if self.transposed else (self.depth, outputs)
        w, b, y = tensor(shape, "f16"), tensor([outputs], "f16"), self.type(outputs, self.flat)
        weights = [f"%w{number}: {w}"] + [f"%b{number}: {b}"] * self.has_bias
        attributes = ["transpose_b"] * self.transposed + [f"convopt.gated = {self.mark}"] * bool(
            self.mark
        )
        text = f"""
  %{"f" if self.flat else "p"}{number} = convopt.matmul %x, %w{number}
      {f"bias(%b{number} : {b})" * self.has_bias} {{{", ".join(attributes)}}}
      : ({self.type(self.depth, self.flat)}, {w}) -> {y}"""
        if self.flat:
            text += f"""
  %p{number} = tensor.expand_shape %f{number} [[0, 1], [2]] output_shape {[*self.rows, outputs]}
      : {y} into {self.type(outputs)}"""
        return [f"{each} {{convopt.weight}}" for each in weights], text

    def mlir(self):
        y = self.type(self.width)
        if self.siblings:
            (first, before), (second, after) = (self.product(n, self.width) for n in range(2))
            weights, text, halves = first + second, before + after, ["%p0", "%p1"]
        else:
            (weights, text), halves = self.product(0, 2 * self.width), ["%h0", "%h1"]
            for n in range(2):
                text += f"""
  %h{n} = tensor.extract_slice %p0[0, 0, {n * self.width}] {[*self.rows, self.width]} [1, 1, 1]
      : {self.type(2 * self.width)} to {y}"""
        gate, up = halves[::-1] if self.swapped else halves
        arguments = [f"%x: {self.type(self.depth, self.flat)}", *weights]
        arguments += [f"%skip: {y}"] * self.has_skip
        return f"""func.func @main({", ".join(arguments)}) -> {y} {{{text}
  %zero = arith.constant dense<0.0> : {y}
  %open = arith.maximumf {gate}, %zero : {y}
  %y = arith.mulf %open, {up} : {y}
  %z = arith.addf %y, {"%skip" if self.has_skip else "%zero"} : {y}
  return %z : {y}
}}"""

    def case(self, seed=0):
        """Small integers, and the answer, which is then exact until it is rounded."""
        rng = np.random.default_rng(seed)
        x, w, b, skip = (
            rng.integers(-2, 3, shape).astype(np.float32)
            for shape in [
                (*self.rows, self.depth),
                (2 * self.width, self.depth),
                2 * self.width,
                (*self.rows, self.width),
            ]
        )
        halves = np.split(x @ w.T + b * self.has_bias, 2, axis=-1)
        gate, up = halves[::-1] if self.swapped else halves
        inputs = [x.reshape(-1, self.depth) if self.flat else x]
        parts = 1 + self.siblings
        for weight, bias in zip(np.split(w, parts), np.split(b, parts), strict=True):
            inputs += [weight if self.transposed else weight.T.copy()] + [bias] * self.has_bias
        answer = np.maximum(gate, 0) * up + skip * self.has_skip
        return inputs + [skip] * self.has_skip, answer.astype(np.float16)


def random_mlp(draw, **fixed):
    rows = draw.choice([(1, 1), (3, 20), (2, 128), (5, 77)])
    depth, width = draw.choice([8, 40, 67, 192]), draw.choice([32, 96, 160, 256])
    choices = {
        name: draw.random() < 0.5
        for name in ("flat", "transposed", "has_bias", "has_skip", "swapped")
    }
    return replace(Mlp(rows, depth, width, **choices), **fixed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("on_hopper", [False, True])
def test_random_gates_under_random_pins(tools, on_hopper, seed):
    draw = Random(f"gated {on_hopper} {seed}")
    mlp = random_mlp(draw, mark="true")
    keys = (
        HOPPER_KEYS | {"ping_pong": [0, 0, 1], "residual_stages": [0, 2]}
        if on_hopper
        else MATMUL_KEYS
    )
    keys = keys | {"tile_n": [64, 128, 192], "split_k": [1], "pack_b": [0, 0, 1]}
    inputs, answer = mlp.case(seed)
    np.testing.assert_array_equal(run_with_legal_pins(tools, draw, mlp, keys, inputs), answer)


@pytest.mark.parametrize("seed", range(12))
def test_siblings_and_halves_are_one_kernel_by_default(tools, seed):
    mlp = random_mlp(Random(seed), siblings=seed % 2 == 0, depth=64)
    target = f"--target={'h100' if seed % 4 < 2 else 'a100'}"
    assert kernels_of(tools, mlp.mlir(), target) == ["main_matmul"]
    inputs, answer = mlp.case(seed)
    np.testing.assert_array_equal(tools.run(mlp.mlir(), inputs, target)[0], answer)


@pytest.mark.parametrize(
    ("mlp", "flags"),
    [
        (Mlp(width=40), []),
        (Mlp(mark="false"), []),
        (Mlp(), ["--config=split_k=2"]),
        (Mlp((1, 1), 4096, 64), []),
        (Mlp((1, 1), 4096, 64, siblings=True), []),
    ],
    ids=["narrow", "marked", "pinned", "long sum", "long sums"],
)
def test_a_gate_stays_apart(tools, mlp, flags):
    assert len(kernels_of(tools, mlp.mlir(), *flags)) > 1
    assert "check passed" in tools.check(mlp.mlir(), *flags)


def test_a_gate_stays_apart_without_tensor_cores(tools):
    mlir = Mlp().mlir().replace("f16", "bf16")
    assert kernels_of(tools, mlir, "--target=sm_75") == ["main_matmul", "main_elementwise"]
    assert "check passed" in tools.check(mlir, "--target=sm_75")


def test_a_gate_yields_to_a_marked_pair(tools):
    mlir = """
!x = tensor<128x64xf16>
!w = tensor<64x64xf16>
func.func @main(%x: !x, %a: !w {convopt.weight}, %b: !w {convopt.weight}, %c: !w) -> !x {
  %g = convopt.matmul %x, %a : (!x, !w) -> !x
  %u = convopt.matmul %x, %b : (!x, !w) -> !x
  %p = arith.mulf %g, %u : !x
  %y = convopt.matmul %p, %c {convopt.back_to_back = true} : (!x, !w) -> !x
  return %y : !x
}"""
    assert len(kernels_of(tools, mlir)) == 2
    assert "check passed" in tools.check(mlir)


def test_halves_that_overlap_are_no_gate(tools):
    mlir = Mlp().mlir().replace("[0, 0, 96]", "[0, 0, 64]")
    assert kernels_of(tools, mlir) == ["main_matmul", "main_elementwise"]
    assert "check passed" in tools.check(mlir)


@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ("tile_n=96", "multiple of 64 for tile_n"),
        ("swap_ab=1", "needs swap_ab=0"),
        ("split_k=2", "needs .* split_k=1"),
    ],
)
def test_impossible_pins_are_explained(tools, pins, cause):
    path = tools.write(Mlp(mark="true").mlir())
    assert re.search(cause, tools.refuse("conv-compile", path, "--explain", f"--config={pins}"))
