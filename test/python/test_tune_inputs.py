"""A search's candidates share one filling of the inputs."""

import re

import pytest

import layers
from harness import BUILD, ROOT
from tuning import trials_in, use_mock_gpu

# One small kernel, which does not spill.
PINS = "--config=im2win=off,pack_input=0,pack_filter=0,tile_m=32,tile_n=32,split_k=1"


@pytest.fixture(autouse=True)
def gpu(tools):
    # The mock has the driver's own soname, so it is linked by its path, through a stub.
    mock, shared = BUILD / "test/mock-gpu/libcuda.so.1", ("cc", "-shared", "-fPIC")
    tools.succeed(*shared, "-xc", "-", "-Xlinker", f"-soname={mock}", "-o", "stub.so")
    source = "-D_GNU_SOURCE", ROOT / "test/python/c/inputs.c"
    tools.succeed(*shared, *source, "-Wl,--no-as-needed", "stub.so", "-ldl", "-o", "libcuda.so.1")
    use_mock_gpu(tools)
    tools.env["LD_LIBRARY_PATH"] = str(tools.folder)
    tools.write(layers.conv())


def test_inputs_are_filled_for_the_search_and_again_for_the_winner(tools):
    assert len(trials_in(tools.succeed("conv-tune", "input.mlir", PINS, "--trials=4"))) == 4
    sizes = [str(operand.nbytes) for operand in layers.operands()]
    assert (tools.folder / "uploads").read_text().split() == sizes * 2


def test_a_candidate_that_damages_an_input_is_the_only_one_blamed(tools):
    tools.write("", "damage")
    text = tools.succeed("conv-tune", "input.mlir", PINS, "--trials=4")
    [line] = re.findall(".*dropped.*", text)
    assert re.search(r"trial 2, .* after it was timed, .* differ from the reference", line)
