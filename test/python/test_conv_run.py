import os
import re
from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layers
from harness import EMULATOR, Array, Tools


@pytest.mark.parametrize(("dtype", "saved"), [("f16", "<f2"), ("bf16", "<f4"), ("f32", "<f4")])
def test_result_and_its_type(tools: Tools, dtype: str, saved: str) -> None:
    x, w = layers.operands()
    [y] = tools.run(layers.conv(dtype=dtype), [x, w], "--check")
    assert y.dtype.str == saved
    assert_array_equal(y, layers.answer(x, w))


@pytest.mark.parametrize(
    "resave",
    [
        lambda a: a.astype(np.float64),
        lambda a: a.astype(np.longdouble),
        lambda a: a.astype(">f4"),
        lambda a: np.asfortranarray(a.astype(">f2")),
    ],
    ids=["float64", "long double", "big-endian", "Fortran order"],
)
def test_inputs_as_people_save_them(tools: Tools, resave: Callable[[Array], Array]) -> None:
    x, w = layers.operands()
    [y] = tools.run(layers.conv(), [resave(x), resave(w)])
    assert_array_equal(y, layers.answer(x, w))


def test_arrays_through_standard_input_and_output(tools: Tools) -> None:
    x, w = layers.operands()
    tools.save(x, w)
    tools.write(layers.conv())
    command = "conv-run input.mlir --input=- --input=in1.npy --output=- --check"
    tools.succeed("sh", "-c", f"cat in0.npy | {command} >y.npy")
    assert_array_equal(tools.load("y.npy"), layers.answer(x, w))


def test_one_compilation_serves_several_sizes(tools: Tools) -> None:
    images = [(1, 9, 5, 16), (3, 9, 5, 16), (3, 9, 22, 16), (0, 9, 4, 16)]
    flags = []
    for run, image in enumerate(images):
        inputs = tools.save(*layers.operands(image), stem=f"run{run}-")
        flags += ["--then", *inputs, f"--output=y{run}.npy"]
    tools.succeed("conv-run", tools.write(layers.DYNAMIC), *flags[1:])
    for run, image in enumerate(images):
        assert_array_equal(tools.load(f"y{run}.npy"), layers.answer(*layers.operands(image)))


def test_zero_batch_launches_nothing(tools: Tools) -> None:
    assert tools.stats(layers.DYNAMIC, "--size=n=0,w=9") == []


@pytest.mark.parametrize(
    ("argument", "result"),
    [
        ("convopt.strides = [4000, 432, 48, 1]", ""),
        ("convopt.strides = [1400, 153, 17, 1], convopt.align = 2", ""),
        ("", "convopt.strides = [5184, 576, 64, 1]"),
        ("", "convopt.strides = [2592, 9, 1, 81], convopt.align = 2"),
    ],
)
def test_strided_tensors(tools: Tools, argument: str, result: str) -> None:
    mlir = layers.conv(input_attributes=argument, result_attributes=result)
    x, w = layers.operands()
    assert_array_equal(tools.run(mlir, [x, w])[0], layers.answer(x, w))
    assert "5184 of 5184" in tools.check(mlir)


def test_stride_zero_needs_equal_values(tools: Tools) -> None:
    mlir = layers.conv(input_attributes="convopt.strides = [0, 144, 16, 1]")
    x, w = layers.operands()
    assert "same place" in tools.refuse("conv-run", tools.write(mlir), *tools.save(x, w))
    x[1] = x[0]
    assert_array_equal(tools.run(mlir, [x, w], "--check")[0], layers.answer(x, w))


def test_choosing_a_function(tools: Tools) -> None:
    source = tools.write(layers.conv(name="wide") + layers.conv(name="narrow", outputs=8))
    assert "1296 of 1296" in tools.succeed("conv-run", source, "--function=narrow", "--check")
    assert "wide, narrow" in tools.refuse("conv-run", source)
    assert "no public function 'deep'" in tools.refuse("conv-run", source, "--function=deep")
    empty = tools.refuse("conv-run", tools.write("").name)
    assert empty == "input.mlir: error: there is no public func.func to compile"


def test_random_inputs_follow_the_seed(tools: Tools) -> None:
    first, again, other = (tools.run(layers.conv(), [], f"--seed={n}")[0] for n in (1, 1, 2))
    assert_array_equal(first, again)
    assert np.isfinite(first).all()
    assert (first != other).mean() > 0.9


def test_check_follows_nan_and_overflow(tools: Tools) -> None:
    x, w = layers.operands()
    x[0, 4, 4, 0], x[1, 0, 0] = np.nan, 60000
    [y] = tools.run(layers.conv(), [x, w], "--check")
    assert np.isnan(y).sum() == 9 * 32
    assert np.isinf(y).any()


def test_check_can_take_a_sample(tools: Tools) -> None:
    assert "8192 of 16384" in tools.check(layers.conv("2x16x16x16"), "--check=sample")


def test_auto_says_which_device_it_took(tools: Tools) -> None:
    assert "on the emulator" in tools.attempt("conv-run", tools.write(layers.conv())).stderr


def test_cuda_without_a_gpu(tools: Tools) -> None:
    error = tools.refuse("conv-run", tools.write(layers.conv()), "--device=cuda")
    assert "--device=emulator" in error


@pytest.mark.parametrize("device", ["emulator", "cuda"])
def test_emulator_tells_no_time_even_as_the_driver(tools: Tools, device: str) -> None:
    flags = ["--benchmark", "--check", f"--device={device}"]
    env = {"LD_LIBRARY_PATH": str(EMULATOR.parent)}
    text = tools.succeed("conv-run", tools.write(layers.conv()), *flags, env=env)
    assert "check passed" in text
    assert "not measured" in text
    assert not re.search(r"\d [mu]s\b", text)


def test_benchmark_on_a_gpu(tools: Tools) -> None:
    del tools.env["CUDA_VISIBLE_DEVICES"]
    done = tools.attempt("conv-run", tools.write(layers.conv()), "--check", "--benchmark")
    if "on the emulator" in done.stderr:
        pytest.skip("needs a GPU")
    assert re.search(r"check passed.*\ntime: [\d.]+ us on ", done.stdout), done.stderr


def test_stats_count_the_bytes_of_each_tensor(tools: Tools) -> None:
    launch = tools.stats(layers.conv(), "--config=im2win=off,split_k=1")[-1]
    traffic = {allocation["name"]: allocation for allocation in launch["allocations"]}
    assert traffic["result 0"]["store_bytes"] == 2 * 9 * 9 * 32 * 2
    assert traffic["argument 0"]["load_bytes"] >= 2 * 9 * 9 * 16 * 2
    text = tools.succeed("conv-run", tools.write(layers.conv()), "--stats")
    for part in ["10368 bytes stored", "sector efficiency", "bank conflicts", "mma "]:
        assert part in text


def test_blocks_runs_only_those(tools: Tools) -> None:
    flags = ["--config=im2win=off,split_k=1,tile_m=64,tile_n=32", "--blocks=1:3,-1"]
    mlir = layers.conv("4x16x16x16")
    assert tools.stats(mlir, *flags)[-1]["blocks_run"] == 3
    assert "6144 of 32768 elements checked" in tools.check(mlir, *flags)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--input=in0.npy"], "takes 2 arguments, but got 1"),
        (["--output=a.npy", "--output=b.npy"], "1 result(s), but got 2"),
        (["--input=in1.npy", "--input=in0.npy"], "shape 32x3x3x16, but argument 0 is 2x9x9x16"),
        (["--input=in2.npy", "--input=in1.npy"], "shape 9x9x16, but argument 0 is 2x9x9x16"),
        (["--input=in3.npy", "--input=in1.npy"], "holds uint8, but the argument is f16"),
        (["--input=in4.npy", "--input=in1.npy"], "'<c8'"),
        (["--input=absent.npy", "--input=in1.npy"], "cannot read 'absent.npy'"),
        (["--input=cut.npy", "--input=in1.npy"], "needs 5184 bytes of data, but it has 872"),
        (["--input=input.mlir", "--input=in1.npy"], "not a .npy file"),
        (["--input=both.npz", "--input=in1.npy"], "zip archive"),
        (["--input=-", "--input=-"], "standard input"),
        (["--output=absent/y.npy"], "cannot write 'absent/y.npy'"),
        (["--output=y.npy", "--then", "--output=absent/y.npy"], "cannot write"),
        (["--output=y.npy", "--then", "--output=./y.npy"], "would replace 'y.npy'"),
        (["--input=in0.npy", "--input=in1.npy", "--output=in1.npy"], "would replace 'in1.npy'"),
        (["--output=-", "--stats=json"], "standard output"),
        (["--size=n=2"], "no size 'n'"),
        (["--seed=-1"], "'-1' is not an integer"),
        (["--device=tpu"], "'tpu' is not one of auto, cuda, emulator"),
        (["--blocks=first"], "expected a block"),
        (["--blocks=4:2"], "must hold from 1"),
        (["--blocks=0,9999"], "block 9999 is not within the grid"),
        (["--blocks=0", "--output=y.npy"], "drop --input, --output"),
    ],
)
def test_bad_request(tools: Tools, flags: list[str], complaint: str) -> None:
    x, w = layers.operands()
    tools.save(x, w, x[0], np.abs(x).astype(np.uint8), x.astype(np.complex64))
    (tools.folder / "cut.npy").write_bytes((tools.folder / "in0.npy").read_bytes()[:1000])
    np.savez(tools.folder / "both.npz", x, w)
    assert complaint in tools.refuse("conv-run", tools.write(layers.conv()), *flags)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "--size=n=N,w=N"),
        (["--size=n=1,h=9"], "no size 'h'; use n, w"),
        (["--size=n"], "like n=8"),
        (["--size=n=-1,w=9"], "'n' is -1, but must be at least 0"),
        (["--size=n=9,w=9", "--dim=n=1:8"], "'n' is 9, but must be at most 8"),
        (["--size=n=1,w=0"], "must be at least"),
        (["--size=n=2000000000,w=2000000000"], ""),
        (["--size=n=3", "--input=in0.npy", "--input=in1.npy"], "?x9x?x16, here 3x9x9x16"),
    ],
)
def test_bad_sizes(tools: Tools, flags: list[str], complaint: str) -> None:
    tools.save(*layers.operands())
    assert complaint in tools.refuse("conv-run", tools.write(layers.DYNAMIC), *flags)


def test_problem_larger_than_the_device(tools: Tools) -> None:
    source = tools.write(layers.conv("16384x256x256x512", outputs=512))
    error = tools.refuse("conv-run", source, "--config=im2win=off")
    assert "cannot allocate 1024.0 GiB, as the emulator has 80.0 GiB free of 80.0" in error


def test_problem_larger_than_the_host(tools: Tools) -> None:
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >= 78 << 30:
        pytest.skip("needs a host with less memory than the emulated GPU")
    source = tools.write(layers.conv("624x256x256x512", outputs=512))
    assert "--blocks" in tools.refuse("conv-run", source, "--config=im2win=off")
