"""Every example compiles for every architecture, within its registers."""

import pytest

from harness import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.mlir"))


@pytest.mark.parametrize(
    "target", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]
)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_default_configuration_does_not_spill(tools, example, target):
    kernels = tools.explain(example.read_text(), f"--target={target}")["kernels"]
    assert {kernel["spill_bytes"] for kernel in kernels} == {0}
