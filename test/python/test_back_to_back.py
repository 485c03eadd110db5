"""Two products in one kernel, with the intermediate on chip."""

import re
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pytest

from programs import tensor
from test_property import HOPPER_KEYS, ILLEGAL, MATMUL_KEYS, SEEDS


@dataclass(frozen=True)
class Pair:
    """`depth` inputs become `hidden` channels, and those `width` outputs, in each of the rows."""

    rows: tuple
    depth: int
    hidden: int
    width: int
    # A convolution's layout, or None for matmuls.
    layout: str | None = None
    dtype: str = "f16"
    function: str = "relu"
    residuals: tuple = (False, False)
    keeps_hidden: bool = False
    mark: str = "true"

    def type(self, channels):
        first, *others = self.rows
        shape = (first, channels, *others) if self.layout == "nchw" else (*self.rows, channels)
        return tensor(shape, self.dtype)

    def product(self, number, source, inputs, outputs, mark):
        """Its arguments, and the ops that compute `%s<number>`."""
        weight = (outputs, inputs, 1, 1) if self.layout else (outputs, inputs)
        w, b, y = tensor(weight, self.dtype), tensor([outputs], self.dtype), self.type(outputs)
        arguments = [f"%w{number}: {w} {{convopt.weight}}", f"%b{number}: {b} {{convopt.weight}}"]
        op, attributes = "matmul", ["transpose_b"]
        if self.layout:
            op, attributes = "conv", [f'layout = "{self.layout}"', 'filter_layout = "oihw"']
        attributes += [f"convopt.back_to_back = {mark}"] * bool(mark)
        has_residual = self.residuals[number]
        text = f"""
  %{"p" if has_residual else "s"}{number} = convopt.{op} {source}, %w{number} bias(%b{number} : {b})
      {{{", ".join(attributes)}}} : ({self.type(inputs)}, {w}) -> {y}"""
        if has_residual:
            arguments.append(f"%r{number}: {y}")
            text += f"\n  %s{number} = arith.addf %p{number}, %r{number} : {y}"
        return arguments, text

    def mlir(self):
        h, y = self.type(self.hidden), self.type(self.width)
        first, before = self.product(0, "%x", self.depth, self.hidden, "")
        second, after = self.product(1, "%h", self.hidden, self.width, self.mark)
        function = {
            "relu": f"%n = arith.subf %s0, %s0 : {h}\n  %h = arith.maximumf %s0, %n : {h}",
            "tanh": f"%h = math.tanh %s0 : {h}",
            "ratio": f"%h = arith.divf %s0, %s0 : {h}",
        }[self.function]
        values, types = ("%s1, %h", f"{y}, {h}") if self.keeps_hidden else ("%s1", y)
        arguments = ", ".join([f"%x: {self.type(self.depth)}", *first, *second])
        return f"""func.func @main({arguments}) -> ({types}) {{{before}
  {function}{after}
  return {values} : {types}
}}"""


# The end of one of ResNet-50's first blocks, and the start of the next.
BOTTLENECK = Pair((128, 56, 56), 64, 256, 64, "nhwc", residuals=(True, False), keeps_hidden=True)
SMALL = Pair((40,), 32, 72, 24)


def random_pair(draw, is_aligned):
    def channels(*more):
        return draw.choice([8, 16, 24, 64, 96, 136, *more] + [1, 5, 67] * (not is_aligned))

    layout = draw.choice([None, None, "nhwc", "nchw"])
    rows = (draw.randint(1, 3), draw.choice([1, 4, 8]), 8 if is_aligned else draw.choice([3, 8]))
    return Pair(
        rows if layout else draw.choice([(1,), (200,), (512,), (3, 50)]),
        channels(320),
        channels(200, 256),
        channels(256),
        layout,
        draw.choice(["f16", "bf16"]),
        draw.choice(["relu", "tanh"]),
        (draw.random() < 0.6, draw.random() < 0.4),
        draw.random() < 0.5,
    )


def kernels_of(tools, mlir, *flags):
    [main] = tools.explain(mlir, *flags)["functions"]
    return [launch["kernel"] for launch in main["launches"]]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("on_hopper", [False, True])
def test_random_pairs_under_random_pins(tools, on_hopper, seed):
    draw = Random(f"back to back {on_hopper} {seed}")
    pair = random_pair(draw, is_aligned=on_hopper)
    keys = HOPPER_KEYS | {"turns": [0, 1]} if on_hopper else MATMUL_KEYS
    keys = {key: keys[key] for key in keys if key not in {"tile_k", "warps_n", "split_k"}}
    keys |= {"hoist": [0, 0, 1], "tile_n": [16, 32, 48, 64, 128]}
    target = "sm_90a" if on_hopper else draw.choice(["sm_75", "sm_80", "sm_86"])
    command = ["conv-run", tools.write(pair.mlir()), f"--target={target}", "--check=all"]
    for attempt in range(200):
        pins = [f"{k}={draw.choice(keys[k])}" for k in keys if draw.random() < 0.85 - attempt / 40]
        flags = "--verify-each", f"--config={','.join(pins)}"
        done = tools.attempt(*command, *flags, env={"CONVOPT_EMULATOR_MULTIPROCESSORS": "2"})
        if not ILLEGAL.search(done.stderr):
            break
    assert "check passed" in done.stdout, f"{pair.mlir()}\n{target} {flags}\n{done.stderr}"


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_the_cost_model_pairs_what_memory_bounds(tools, target):
    def kernels(pair, *flags):
        return kernels_of(tools, replace(pair, mark="").mlir(), f"--target={target}", *flags)

    assert kernels(BOTTLENECK) == ["main_conv_conv"]
    assert kernels(Pair((1 << 17,), 96, 384, 96, function="tanh")) == ["main_matmul_matmul"]
    # So few rows would leave most of the GPU idle.
    assert "main_matmul_matmul" not in kernels(Pair((64,), 256, 16384, 256))
    assert len(kernels(BOTTLENECK, "--config=tile_k=32")) == 2
    apart = replace(BOTTLENECK, mark="false").mlir()
    assert len(kernels_of(tools, apart, f"--target={target}")) == 2


@pytest.mark.parametrize("layout", [None, "nchw"])
def test_the_cost_model_weighs_pairs_whose_batch_varies(tools, layout):
    mlir = Pair(("?", 8, 8), 32, 64, 32, layout, mark="").mlir()
    assert any(name.count("conv" if layout else "matmul") == 2 for name in kernels_of(tools, mlir))
    assert "check passed" in tools.check(mlir, "--size=arg0_0=3")


@pytest.mark.parametrize("keeps_hidden", [False, True])
def test_the_intermediate_is_never_read_and_is_written_only_for_others(tools, keeps_hidden):
    pair = Pair((256,), 64, 256, 32, keeps_hidden=keeps_hidden)
    assert tools.explain(pair.mlir())["functions"][0]["workspace_bytes"] == 0
    [launch] = tools.stats(pair.mlir(), "--config=tile_m=128")
    assert launch["global"]["store_bytes"] == 2 * 256 * (32 + 256 * keeps_hidden)


def test_padding_makes_no_nan(tools):
    """The columns past the intermediate's last are 0 / 0."""
    shapes = [(40, 32), (72, 32), (72,), (24, 72), (24,)]
    inputs = [np.ones(shape, np.float32) for shape in shapes]
    [got] = tools.run(replace(SMALL, function="ratio").mlir(), inputs, "--config=tile_n=64")
    np.testing.assert_array_equal(got, np.full((40, 24), 73))


def test_an_earlier_reader_of_the_intermediate_waits_for_the_pair(tools):
    h = SMALL.type(72)
    mlir = replace(SMALL, keeps_hidden=True).mlir().replace("%s1, %h", "%s1, %e")
    mlir = mlir.replace("\n  %s1 =", f"\n  %e = math.exp %h : {h}\n  %s1 =")
    assert kernels_of(tools, mlir) == ["main_matmul_matmul", "main_elementwise"]
    assert "check passed" in tools.check(mlir)


def test_the_rows_may_be_a_run_time_size(tools):
    mlir = replace(SMALL, rows=("?",), residuals=(True, True), keeps_hidden=True).mlir()
    sizes = ["--size=arg0_0=0", "--then", "--size=arg0_0=3", "--then", "--size=arg0_0=4200"]
    assert tools.check(mlir, "--target=h100", *sizes).count("check passed") == 3


def test_a_pair_is_tuned_as_one_problem(tools):
    path = tools.write(replace(SMALL, keeps_hidden=True).mlir())
    assert len(tools.succeed("conv-tune", path, "--list-ops").splitlines()) == 1
    assert "+ bias, matmul" in tools.succeed("conv-tune", path, "--trials=2")
    [kernel] = tools.explain(path.read_text())["kernels"]
    assert kernel["origin"] == "predicted"


SQUARE = replace(SMALL, width=72, residuals=(False, True))


@pytest.mark.parametrize(
    ("mlir", "cause"),
    [
        (replace(SMALL, depth=520).mlir(), "520 terms in the first's sum, but .* 512"),
        (replace(SMALL, width=264).mlir(), "264 columns in the second's result, but .* 256"),
        (replace(SMALL, dtype="f32").mlir(), "the same 16-bit type"),
        (replace(SMALL, mark="1").mlir(), "must be true or false"),
        (SQUARE.mlir().replace("%p1, %r1", "%p1, %h"), "needs its first operand a second time"),
        (SQUARE.mlir().replace("matmul %h", "matmul %r1"), "first operand comes from another"),
        (
            SMALL.mlir().replace(
                "{transpose_b}", "{transpose_b, config = #tile.config<stages = 2>}"
            ),
            "which has the second's config",
        ),
    ],
    ids=["deep", "wide", "f32", "no boolean", "read twice", "no first", "configured"],
)
def test_a_pair_that_cannot_be_is_an_error_only_if_it_is_asked_for(tools, mlir, cause):
    assert re.search(cause, tools.refuse("conv-compile", tools.write(mlir), "--explain"))
    unmarked = re.sub(r", convopt.back_to_back = \w+", "", mlir)
    assert "check passed" in tools.check(unmarked)
