"""The activations that epilogues compute by formulas of their own: accuracy, and cost."""

import math

import numpy as np
import pytest

import sass

MAGNITUDES = np.concatenate([np.geomspace(1e-30, 3e38, 1500), np.linspace(0, 6, 2500), [np.inf]])
X = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.nan]]).astype(np.float32)
ULP = 2.0**-23
erf = np.vectorize(math.erf)

GELU = """%root = arith.constant dense<1.41421356> : !t
  %0 = arith.divf %x, %root : !t
  %1 = math.erf %0 : !t
  %2 = arith.addf %1, %one : !t
  %out = arith.mulf %x, %2 : !t"""
SILU = """%0 = arith.negf %x : !t
  %1 = math.exp %0 : !t
  %2 = arith.addf %one, %1 : !t
  %out = arith.divf %x, %2 : !t"""


def function(body, shape=X.size):
    return f"""!t = tensor<{shape}xf32>
    func.func @main(%x: !t) -> !t {{
      %one = arith.constant dense<1.0> : !t
      {body}
      return %out : !t
    }}"""


@pytest.mark.parametrize(("name", "exact"), [("erf", erf), ("tanh", np.tanh)])
def test_within_two_units_in_the_last_place(tools, name, exact):
    [got] = tools.run(function(f"%out = math.{name} %x : !t"), [X])
    np.testing.assert_allclose(got, exact(X.astype(float)), rtol=2 * ULP)
    np.testing.assert_array_equal(np.signbit(got[:-1]), np.signbit(X[:-1]))
    [got] = tools.run(function(f"%0 = math.{name} %x : !t\n%out = arith.addf %one, %0 : !t"), [X])
    np.testing.assert_allclose(got, 1 + exact(X.astype(float)), atol=2 * ULP, rtol=0)


def test_a_sigmoid_holds_up_to_the_largest_float(tools):
    body = "%0 = math.exp %x : !t\n%1 = arith.addf %0, %one : !t\n%out = arith.divf %0, %1 : !t"
    x = np.linspace(-80, 88.7, X.size, dtype=np.float32)
    [got] = tools.run(function(body), [x])
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-x.astype(float))), rtol=1e-5)


@pytest.mark.parametrize("divisor", [3.0, 6.0, 49.0, 0.1, -7.0, 1e-35])
def test_division_by_a_constant_is_exact(tools, divisor):
    body = f"%c = arith.constant dense<{divisor:e}> : !t\n%out = arith.divf %x, %c : !t"
    with np.errstate(over="ignore"):
        want = X / np.float32(divisor)
    [got] = tools.run(function(body), [X])
    np.testing.assert_array_equal(got[:-1].view(np.int32), want[:-1].view(np.int32))
    assert np.isnan(got[-1])


@pytest.mark.parametrize(("body", "most"), [(GELU, 15), (SILU, 7)], ids=["gelu", "silu"])
def test_instructions_for_each_element(tools, body, most):
    def opcodes(text):
        listing = tools.sass(function(text, "4096x4096"), "--target=sm_90a")
        return [op for _, op, _ in sass.instructions(listing) if op != "NOP"]

    plain, activated = opcodes("%out = arith.addf %x, %one : !t"), opcodes(body)
    elements = plain.count("FADD")
    assert "CALL" not in activated
    assert len(activated) - (len(plain) - elements) <= most * elements + 8
