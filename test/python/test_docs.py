"""The generated pages are current, and the others name all that they must."""

import re

import pytest

from harness import BUILD, ROOT


@pytest.mark.parametrize(
    ("page", "generated"), [("ops.md", "ConvOpt/ConvOptOps.md"), ("tile-ops.md", "Tile/TileOps.md")]
)
def test_reference_is_current(page, generated):
    fresh = (BUILD / "include/convopt/Dialect" / generated).read_text()
    assert (ROOT / "docs" / page).read_text() == fresh, "run scripts/build docs"


def test_every_key_is_explained(tools):
    refusal = tools.refuse("conv-compile", ROOT / "examples/vit_mlp.mlir", "--config=none=0")
    keys = refusal.partition("use one of ")[2].split(", ")
    assert len(keys) > 10
    assert set(keys) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/tuning.md").read_text()))


def test_every_pass_is_explained(tools):
    passes = set(re.findall(r"--(convopt-[\w-]+)", tools.succeed("conv-opt", "--help")))
    assert len(passes) > 10
    assert passes <= set(re.findall(r"convopt-[\w-]+", (ROOT / "docs/architecture.md").read_text()))
