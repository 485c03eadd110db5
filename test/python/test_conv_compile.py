import pytest

import layers
from harness import EMULATOR, Tools


@pytest.mark.parametrize(("target", "architecture"), [("sm_75", "sm_75"), ("a10", "sm_86")])
def test_ptx_is_for_the_target(tools: Tools, target: str, architecture: str) -> None:
    assert f".target {architecture}" in tools.ptx(layers.conv(), f"--target={target}")


def test_default_target_is_the_gpu_present_else_sm_80(tools: Tools) -> None:
    source = tools.write(layers.conv())
    assert ".target sm_80" in tools.succeed("conv-compile", source)
    driver = {"LD_LIBRARY_PATH": str(EMULATOR.parent), "CONVOPT_EMULATOR_TARGET": "sm_89"}
    assert ".target sm_89" in tools.succeed("conv-compile", source, env=driver)


def test_cubin_runs_on_tensor_cores(tools: Tools) -> None:
    assert "HMMA" in tools.sass(layers.conv())


def test_output_named_cubin_is_one(tools: Tools) -> None:
    tools.succeed("conv-compile", tools.write(layers.conv()), "-o", "out.cubin")
    assert (tools.folder / "out.cubin").read_bytes().startswith(b"\x7fELF")


def test_output_never_replaces_the_source(tools: Tools) -> None:
    source = tools.write(layers.conv())
    assert "would replace" in tools.refuse("conv-compile", source, "-o", source.name)
    assert source.read_text() == layers.conv()


def test_ptx_needs_no_ptxas_but_a_cubin_does(tools: Tools) -> None:
    source, env = tools.write(layers.conv()), {"CONVOPT_PTXAS": "/absent/ptxas"}
    assert "registers unknown" in tools.succeed("conv-compile", source, "--explain", env=env)
    assert ".entry" in tools.succeed("conv-compile", source, env=env)
    error = tools.refuse("conv-compile", source, "--emit=cubin", "-o", "out.cubin", env=env)
    assert "CONVOPT_PTXAS is '/absent/ptxas'" in error


def test_ptxas_failure_is_passed_on(tools: Tools) -> None:
    ptxas = tools.write("#!/bin/sh\necho 'ptxas fatal   : Out of luck' >&2; exit 255\n", "ptxas")
    ptxas.chmod(0o755)
    command = ["conv-compile", str(tools.write(layers.conv())), "--emit=cubin", "-o", "out.cubin"]
    assert "Out of luck" in tools.refuse(*command, env={"CONVOPT_PTXAS": str(ptxas)})


def test_explain_names_configuration_origin_and_resources(tools: Tools) -> None:
    flags = ["--explain", "--config=im2win=global,tile_m=64"]
    text = tools.succeed("conv-compile", tools.write(layers.conv()), *flags)
    for part in ["tile_m=64", "the cost model's choice", "registers, no spills", "of workspace"]:
        assert part in text
    assert ".entry" not in text


def test_explain_stays_out_of_ptx_on_standard_output(tools: Tools) -> None:
    done = tools.attempt("conv-compile", tools.write(layers.conv()), "--explain", "-o", "-")
    assert done.stdout == tools.ptx(layers.conv())
    assert "resources:" in done.stderr


def test_workspace_holds_what_each_launch_takes(tools: Tools) -> None:
    [function] = tools.explain(layers.conv(), "--config=im2win=global")["functions"]
    buffers = [buffer for launch in function["launches"] for buffer in launch["buffers"]]
    ends = [b["offset"] + b["bytes"] for b in buffers if b["kind"] == "workspace"]
    assert 0 < max(ends) <= function["workspace_bytes"]


def test_dim_bounds_a_size(tools: Tools) -> None:
    [function] = tools.explain(layers.DYNAMIC, "--dim=n=1:8", "--dim=w=7")["functions"]
    assert function["sizes"] == [
        {"name": "n", "min": 1, "max": 8},
        {"name": "w", "min": 7, "max": 7},
    ]


@pytest.mark.parametrize(
    ("path", "reason"),
    [("absent/out.ptx", "No such file"), (".", "Is a directory"), ("/dev/full", "No space")],
)
def test_unwritable_output(tools: Tools, path: str, reason: str) -> None:
    error = tools.refuse("conv-compile", tools.write(layers.conv()), "-o", path)
    assert f"cannot write '{path}': {reason}" in error


def test_write_that_fails_midway_keeps_the_old_file(tools: Tools) -> None:
    tools.write(layers.conv())
    output = tools.write("old", "out.ptx")
    error = tools.refuse("sh", "-c", "ulimit -f 1; exec conv-compile input.mlir -o out.ptx")
    assert "File too large" in error
    assert output.read_text() == "old"


def test_compiling_never_creates_the_cache(tools: Tools) -> None:
    tools.ptx(layers.conv())
    assert not tools.cache.exists()


def test_broken_cache_gives_one_warning(tools: Tools) -> None:
    tools.cache.write_text("not a database" * 100)
    done = tools.attempt("conv-compile", tools.write(layers.conv()))
    assert (done.returncode, done.stderr.count("warning:")) == (0, 1)
    assert ".entry" in done.stdout
    assert tools.cache.read_text() == "not a database" * 100
