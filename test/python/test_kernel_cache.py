"""Compiled kernels on disk."""

import json
import os
import re
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import convopt
from harness import BUILD, ROOT
from layers import DYNAMIC, answer, conv, operands
from tuning import entries, store, use_mock_gpu


@pytest.fixture(autouse=True)
def folder(tools, monkeypatch):
    folder = tools.folder / "kept kernels"
    settings = {"CONVOPT_CACHE": str(tools.cache), "CONVOPT_KERNEL_CACHE": str(folder)}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    tools.env |= settings | {"PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'test/python'}"}
    return folder


@contextmanager
def counts(**expected):
    before = Counter(convopt.stats())
    yield
    after = Counter(convopt.stats()) - before
    del after["launches"]
    assert after == Counter(expected)


def emulated(text, **options):
    return convopt.compile(text, **{"device": "emulator", "target": "sm_80"} | options)


def copy(count):
    tensor = f"tensor<{count}xf32>"
    return f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"


CONVOLVE = """
import json, numpy, convopt, layers
x, w = layers.operands((1, 5, 5, 16))
y = convopt.conv(x, w, padding=1, layout="nhwc", filter_layout="ohwi")
assert (y == layers.answer(x, w)).all()
print(json.dumps(convopt.stats()))
"""


def work_of_a_process(tools, **settings):
    stats = json.loads(tools.succeed(sys.executable, "-c", CONVOLVE, env=settings))
    return stats["compilations"], stats["assemblies"], stats["disk_hits"]


def test_a_second_process_on_a_gpu_neither_compiles_nor_assembles(tools):
    use_mock_gpu(tools)
    assert work_of_a_process(tools) == (1, 1, 0)
    assert work_of_a_process(tools) == (0, 0, 1)


def test_another_build_of_the_compiler_compiles_again(tools):
    library = (BUILD / "lib/libconvopt.so").read_bytes()
    note = library.index(b"\3\0\0\0GNU\0") + 8
    other = tools.folder / "other/lib"
    shutil.copytree(BUILD / "lib/emulator", other / "emulator")
    (other / "libconvopt.so").write_bytes(library[:note] + b"12345678" + library[note + 8 :])
    assert work_of_a_process(tools) == (1, 0, 0)
    assert work_of_a_process(tools, CONVOPT_BUILD_DIR="other") == (1, 0, 0)
    assert work_of_a_process(tools) == (0, 0, 1)


CONSTANT = """
func.func @main(%x: tensor<?x2xf32>, %b: tensor<2xf32> {convopt.weight}) -> tensor<?x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %y = convopt.matmul %x, %w bias(%b : tensor<2xf32>)
      : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}"""


@pytest.mark.parametrize(
    ("text", "options", "arguments"),
    [
        (DYNAMIC, {"dims": {"n": (0, 1, 4)}, "config": "im2win=global"}, operands()),
        (conv("2x9x9x64"), {"target": "h100", "config": "producer=1"}, operands((2, 9, 9, 64))),
        (CONSTANT, {}, [np.ones((3, 2), np.float32), np.ones(2, np.float32)]),
    ],
    ids=["variants", "tensor maps", "constants and weights"],
)
def test_a_kept_program_is_the_compiled_one(text, options, arguments):
    with counts(compilations=1, disk_hits=1):
        fresh, kept = emulated(text, **options), emulated(text, **options)
    assert (kept.ptx(), kept.explain()) == (fresh.ptx(), fresh.explain())
    np.testing.assert_array_equal(kept(*arguments), fresh(*arguments))


def test_a_cubin_is_kept_with_its_resources_for_one_ptxas(tools, monkeypatch):
    with counts(compilations=1, assemblies=1, disk_hits=1):
        fresh, kept = emulated(copy(8)), emulated(copy(8))
        assert (fresh.cubin(), fresh.explain()) == (kept.cubin(), kept.explain())
    real = shutil.which("ptxas", path=tools.env["PATH"])
    other = tools.write(f'#!/bin/sh\nexec "{real}" "$@"\n', "ptxas")
    other.chmod(0o755)
    monkeypatch.setenv("CONVOPT_PTXAS", str(other))
    with counts(assemblies=1, disk_hits=1):
        emulated(copy(8)).cubin()


def test_the_text_and_every_option_are_in_the_key():
    cases = [{}, {"target": "sm_86"}, {"target": "a10"}, {"config": "stages=2"}]
    cases += [{"dims": {"n": sizes}} for sizes in [(0, 4), (0, 2, 4)]]
    with counts(compilations=len(cases) + 1):
        for options in cases:
            emulated(DYNAMIC, **options)
        emulated(DYNAMIC.replace("@main", "@other"))


def test_a_new_tuning_result_is_used_and_others_change_nothing(tools):
    def chosen(**options):
        kernels = emulated(conv(), **options).explain()["kernels"]
        return next((k["origin"], k["config"]) for k in kernels if k["origin"] != "fixed")

    assert chosen()[0] == "model"
    tools.succeed("conv-tune", tools.write(conv()), "--trials=1", "--target=sm_80")
    [entry] = entries(tools)
    with counts(compilations=1):
        assert chosen() == ("predicted", entry["config"])
    with counts(disk_hits=1), pytest.raises(convopt.CompileError, match="not measured"):
        chosen(require_tuned=True)

    better = chosen(config="unroll=2", kernel_cache=False)[1]
    assert better != entry["config"]
    store(tools, entry | {"config": better, "origin": "measured", "seconds": 1e-6})
    with counts(compilations=1):
        assert chosen() == ("measured", better)
    store(tools, entry | {"problem": "another"})
    with counts(disk_hits=1):
        assert chosen(require_tuned=True) == ("measured", better)


def test_a_kept_program_repeats_its_warnings():
    text = CONSTANT.replace("@main", "@warned")
    with counts(compilations=1, disk_hits=1):
        for _ in range(2):
            with pytest.warns(UserWarning, match="the pin on im2win has no effect"):
                emulated(text, config="im2win=off")


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own.replace(b"st.global", b"ld.global"),
        lambda own, other: other,
    ],
    ids=["empty", "truncated", "altered", "another's"],
)
def test_a_damaged_entry_is_a_warning_and_is_replaced(folder, damage):
    emulated(copy(4))
    [own] = folder.iterdir()
    emulated(copy(8))
    [other] = set(folder.iterdir()) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    with counts(compilations=1), pytest.warns(UserWarning, match="is damaged; compiling again"):
        function = emulated(copy(4))
    assert function(np.arange(4, dtype=np.float32)).tolist() == [0, 1, 2, 3]
    with counts(disk_hits=1):
        emulated(copy(4))


def test_a_folder_that_cannot_be_written_is_a_warning(tools):
    blocked = tools.write("a file", "blocked") / "kernels"
    complaint = f"kernel cache: cannot write in '{re.escape(str(blocked))}'"
    with pytest.warns(UserWarning, match=complaint):
        function = emulated(conv(), kernel_cache=blocked)
    np.testing.assert_array_equal(function(*operands()), answer(*operands()))
    with pytest.warns(UserWarning, match=complaint):
        assert function.cubin().startswith(b"\x7fELF")


def test_drops_what_was_used_longest_ago_and_nothing_of_others(folder, monkeypatch):
    emulated(copy(4))
    [first] = folder.iterdir()
    emulated(copy(5))
    for age, file in enumerate(sorted(folder.iterdir(), key=first.samefile)):
        os.utime(file, (1000 - age, 1000 - age))
    (folder / "notes").write_text("mine" * 10000)
    monkeypatch.setenv("CONVOPT_KERNEL_CACHE_BYTES", str(first.stat().st_size * 5 // 2))
    with counts(disk_hits=2, compilations=1):
        for count in 4, 6, 4:
            emulated(copy(count))
    assert len(list(folder.iterdir())) == 3
    assert (folder / "notes").exists()

    monkeypatch.setenv("CONVOPT_KERNEL_CACHE_BYTES", "1GB")
    with pytest.raises(ValueError, match="CONVOPT_KERNEL_CACHE_BYTES is '1GB', but must be"):
        emulated(copy(4))


def test_writers_at_once_leave_one_whole_entry(folder):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: emulated(copy(4)).ptx(), range(16)))) == 1
    assert len(list(folder.iterdir())) == 1
    with counts(disk_hits=1):
        emulated(copy(4))


def test_lies_under_the_users_caches_unless_it_is_off(tools, monkeypatch):
    monkeypatch.chdir(tools.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tools.folder / "caches"))
    emulated(copy(4), kernel_cache=False)
    monkeypatch.setenv("CONVOPT_KERNEL_CACHE", "off")
    emulated(copy(4))
    assert not list(tools.folder.iterdir())
    monkeypatch.delenv("CONVOPT_KERNEL_CACHE")
    emulated(copy(4))
    assert len(list(Path("caches/convopt/kernels").iterdir())) == 1


HANDLERS = """
import convopt, layers
def handled():
    return int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16) % 2**31
before = handled()
convopt.compile(layers.conv()).cubin()
print(handled() == before)
"""


def test_leaves_the_hosts_signal_handlers_alone(tools):
    assert tools.succeed(sys.executable, "-c", HANDLERS) == "True\n"
