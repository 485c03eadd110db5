"""scripts/qualify from an unpacked bundle: the emulator is the device, PyTorch's CPU the peer."""

import json
import math
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from benchmarks import archive
from benchmarks.job import Job, OutOfTimeError
from benchmarks.outcome import CaseError, HungError
from benchmarks.probes import PROBES
from benchmarks.stages import MOST_MINUTES, STAGES
from benchmarks.worker import Worker
from harness import BUILD, PATIENCE, Tools
from tuning import sql

LAYER, SINGLE, DEPTHWISE, MATMUL = SHAPES = [
    "conv12_f32_nchw",
    "resnet50_batch1_c512_h7",
    "convnext_dw7",
    "hgemm_4096",
]
# A later --timeout wins.
DRY = ["--device=emulator", "--tune=0.01", f"--timeout={PATIENCE}"]


def only(*names):
    return [f"--only={name}" for name in names]


def host(top, folder):
    """A machine with a bundle, and with nothing of the checkout's but Python and ptxas."""
    tools = Tools(folder, bin_folder=folder)
    tools.env |= {"PYTHON": sys.executable, "PYTHONPATH": "", "CONVOPT_BUILD_DIR": "/nowhere"}
    tools.qualify = top / "scripts/qualify"
    return tools


def install(path, script):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{script}\n")
    path.chmod(0o755)


def stages_in(tools):
    return archive.load(tools.folder / "qualify.zip")["stages"]


def statuses(tools, stage):
    return {name: record["status"] for name, record in stages_in(tools).get(stage, {}).items()}


@pytest.fixture(scope="module")
def first(bundle, tmp_path_factory):
    """A host that has done the default run."""
    tools = host(bundle, tmp_path_factory.mktemp("first host"))
    tools.output = tools.succeed(tools.qualify, *DRY, *only(*SHAPES))
    return tools


@pytest.fixture
def second(bundle, tmp_path):
    return host(bundle, tmp_path)


@pytest.fixture
def faulty(bundle, tmp_path):
    """A host whose tools can be made to misbehave on the text that holds a word."""
    top = tmp_path / "top"
    shutil.copytree(bundle, top, ignore=shutil.ignore_patterns("lib", "__pycache__"))
    (top / "lib").symlink_to(bundle / "lib")
    tools = host(top, tmp_path)

    def spoil(tool, actions):
        cases = " ".join(f"*{word}*) {action} ;;" for word, action in actions.items())
        real = f'exec "{bundle / "bin" / tool}" "$@" <<<"$text"'
        install(top / "bin" / tool, f"text=$(cat); case $text in {cases} esac; {real}")

    tools.spoil = spoil
    return tools


def test_the_default_run_passes_every_stage(first):
    assert list(stages_in(first)) == [name for name, s in STAGES.items() if not s.optional]
    for stage in stages_in(first):
        expected = [LAYER] if stage == "ablation" else SHAPES
        assert statuses(first, stage) == dict.fromkeys(expected, "passed"), stage


def test_it_fits_twenty_minutes_in_stages_of_eight():
    assert sum(stage.minutes for stage in STAGES.values() if not stage.optional) == 20
    assert max(stage.minutes for stage in STAGES.values()) <= MOST_MINUTES == 8


def test_it_compares_the_tuned_kernel_with_every_peer(first):
    stages = stages_in(first)
    assert stages["defaults"][LAYER]["contenders"]["convopt"]["origin"] == "model"
    assert stages["ratios"][LAYER]["contenders"]["convopt"]["origin"] == "predicted"
    assert stages["ratios"][LAYER]["tuning"]["trials"] >= 1
    assert list(stages["baselines"][SINGLE]["contenders"]) == [
        "convopt",
        "pytorch",
        "im2col",
        "direct",
    ]
    assert "cudnn" in stages["ratios"][DEPTHWISE]["unavailable"]
    assert all(record["identical_share"] == 1 for record in stages["emulator"].values())


def test_each_ablation_changes_only_its_own_keys(first):
    contenders = stages_in(first)["ablation"][LAYER]["contenders"]
    pins = {name: set(c["config"].split(",")) for name, c in contenders.items() if "config" in c}
    whole = pins["convopt"]
    assert {"im2win=global", "atom=fma"} <= whole
    assert pins["no vector loads"] - whole == {"vector_bytes=4"}
    assert pins["no double buffering"] - whole == {"stages=1", "prefetch=0"} - whole
    one_result_a_thread = {"tile_m=16", "tile_n=16", "warps_m=4", "warps_n=2"}
    assert pins["no micro-kernel"] - whole == one_result_a_thread - whole
    assert {"im2win=off", "stages=0", "vector_bytes=4"} <= pins["direct"]
    assert contenders["direct"]["spill_bytes"] == 0


def test_it_reports_no_speed(first):
    assert "No speed is reported" in first.output
    assert not re.search(r"FLOP|µs|best peer|\d to pytorch", first.output)
    saved = json.dumps(stages_in(first))
    assert not re.search(r"second|latency|peak_bytes", saved)

    path = {"PYTHONPATH": str(first.qualify.parents[1])}
    report = [sys.executable, "-m", "benchmarks.report", "qualify.zip"]
    assert first.succeed(*report, env=path).strip() in first.output
    assert "no time that was measured" in first.refuse(*report, "--docs", env=path)


def test_another_host_goes_on_from_the_archive(first, second, bundle):
    shutil.copy(first.folder / "qualify.zip", second.folder)
    install(second.folder / "compute-sanitizer", 'echo "$2" >>checks; exec "${@:7}"')
    stages = ["correctness", "baselines", "sanitizer"]
    output = second.succeed(second.qualify, *stages, *DRY, *only(LAYER, "conv07_f16_nhwc"))

    assert "correctness: 1 case(s)" in output
    before, after = stages_in(first), stages_in(second)
    assert all(before[stage].items() <= after[stage].items() for stage in before)
    assert statuses(second, "baselines")["conv07_f16_nhwc"] == "passed"
    checks = (second.folder / "checks").read_text().split()
    assert sorted(checks) == sorted(["memcheck", "racecheck", "synccheck"] * 2)

    with zipfile.ZipFile(second.folder / "qualify.zip") as saved:
        cache = saved.extract("tuning.sqlite", second.folder)
    tuned = second.succeed(bundle / "bin/conv-tune", f"--cache={cache}", "--export=-")
    assert len(tuned.splitlines()) == len(SHAPES)


def test_another_build_retries_what_failed_and_another_gpu_is_refused(first, second):
    path, no_cache = second.folder / "qualify.zip", second.folder / "none"
    results = archive.load(first.folder / "qualify.zip")
    records = results["stages"]["correctness"]
    records[LAYER] |= {"status": "failed", "reason": "wrong", "build": "older"}
    records[SINGLE] |= {"status": "failed", "reason": "wrong"}
    archive.save(path, results, no_cache)
    done = second.attempt(second.qualify, "correctness", *DRY, *only(LAYER, SINGLE))
    assert done.returncode == 1
    assert [statuses(second, "correctness")[name] for name in (LAYER, SINGLE)] == [
        "passed",
        "failed",
    ]

    results["host"]["device"] = "NVIDIA L4"
    archive.save(path, results, no_cache)
    assert "holds results from NVIDIA L4" in second.refuse(second.qualify, *DRY)


def test_a_refusal_a_hang_and_a_crash_each_cost_one_case(faulty):
    faulty.spoil("conv-compile", {"matmul": "echo '<stdin>:2:3: error: no kernel' >&2; exit 1"})
    faulty.spoil("conv-run", {"bias": "exec sleep infinity", "f32": "kill -SEGV $$"})
    # The hang alone has a short limit, and the other cases come after it.
    faulty.succeed(faulty.qualify, "compile", *DRY, *only(DEPTHWISE))
    done = faulty.attempt(faulty.qualify, "correctness", *DRY, "--timeout=0.1", *only(DEPTHWISE))
    assert done.returncode == 1
    done = faulty.attempt(faulty.qualify, "correctness", *DRY, *only(MATMUL, SINGLE, LAYER))

    assert done.returncode == 1
    assert statuses(faulty, "compile")[MATMUL] == "refused"
    assert f"Refused in compile:\n\n- no kernel ({MATMUL})" in done.stdout
    assert statuses(faulty, "correctness") == {SINGLE: "passed", DEPTHWISE: "hung", LAYER: "failed"}


def test_a_refusal_or_a_tuner_that_fails_does_not_stop_the_timing(faulty):
    faulty.spoil("conv-compile", {"matmul": "echo '<stdin>:2:3: error: no kernel' >&2; exit 1"})
    faulty.spoil("conv-tune", {"conv": "echo 'conv-tune: error: out of luck' >&2; exit 1"})
    output = faulty.succeed(faulty.qualify, "ratios", *DRY, *only(MATMUL, SINGLE))
    assert statuses(faulty, "ratios") == {SINGLE: "passed"}
    assert f"Timed without tuning:\n\n- out of luck ({SINGLE})" in output


def on_mock_gpu(sabotage=""):
    """An action for `spoil`. test/unit/Search/MockGpu.cpp says what it does."""
    driver = f'LD_LIBRARY_PATH="{BUILD}/test/mock-gpu"'
    return f"export {driver} MOCK_GPU_LOG=loads MOCK_GPU_SABOTAGE={sabotage}"


def test_a_bad_candidate_fails_the_run_but_not_the_timing(faulty):
    faulty.spoil("conv-tune", {"matmul": on_mock_gpu("1:stray,2:fault")})
    command = faulty.qualify, "ratios", *DRY, *only(MATMUL)
    done = faulty.attempt(*command)
    assert (done.returncode, statuses(faulty, "ratios")) == (1, {MATMUL: "passed"})
    news, overview = done.stdout.split("ratios: 1 case(s)")
    listed = overview.partition("Bad candidates")[2]
    for reason in ("wrote out of bounds", "running the kernels failed"):
        assert re.search(rf"ratios {MATMUL}: bad candidate: \w+=\S+: {reason}", news)
        assert re.search(rf"- {MATMUL} with \w+=\S+: {reason}", listed)
    assert "the tuner dropped" not in overview

    path = faulty.folder / "qualify.zip"
    results = archive.load(path)
    for key in ("stages", "bad_candidates"):
        results[key]["ratios"][MATMUL]["build"] = "older"
    archive.save(path, results, faulty.folder / "none")
    faulty.spoil("conv-tune", {})
    assert "Bad candidates" not in faulty.succeed(*command)


def test_a_bad_candidate_counts_even_if_its_tuner_is_cut_off():
    log = """matmul f16 8x8, 8x8 -> 8x8
  trial 1, dropped: stages=1: spills 8 bytes a thread (255 registers, from model)
  trial 2, dropped: stages=2: problem:2:8: error: too much shared memory (from model)
  trial 3, dropped: stages=3: hung, and was stopped after 20.0 s (64 registers, from search)
  on a second check, dropped: stages=4: 1 of 8 elements differ from the reference
"""

    def cut_off(*_):
        raise HungError("late", log)

    heard, tools = [], SimpleNamespace(run=cut_off)
    job = Job(None, "sm_80", None, tools, None, math.inf, time.monotonic() + 1e9, 2, heard.extend)
    with pytest.raises(OutOfTimeError):
        job.tune({})
    assert heard == [
        "stages=3: hung, and was stopped after 20.0 s",
        "stages=4: 1 of 8 elements differ from the reference",
    ]


def test_it_says_when_the_driver_refuses_a_cubin(first, faulty):
    faulty.spoil("conv-run", {"matmul": on_mock_gpu()})
    output = faulty.succeed(faulty.qualify, "correctness", *DRY, *only(MATMUL))
    assert re.search(r"- compiled by the driver, from PTX: .*NO_BINARY_FOR_GPU", output)
    assert "compiled by the driver" not in first.output


def test_a_killed_run_keeps_what_had_ended(faulty):
    faulty.spoil("conv-run", {"conv": "echo 'conv-run: error: wrong' >&2; exit 1"})
    command = [faulty.qualify, "correctness", "ratios", *DRY, *only(SINGLE)]
    with subprocess.Popen(
        command, cwd=faulty.folder, env=faulty.env, stdout=subprocess.PIPE, text=True
    ) as run:
        assert any("failed: wrong" in line for line in run.stdout)
        run.send_signal(signal.SIGKILL)
    assert statuses(faulty, "correctness") == {SINGLE: "failed"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["speed"], "there is no stage 'speed'"),
        (["--only=vgg*"], "'vgg*' matches no shape"),
        (["--minutes=0"], "--minutes: invalid positive value: '0'"),
        ([*DRY, "--archive=notes.txt"], "cannot read notes.txt as an archive"),
        ([], "finds no GPU"),
    ],
    ids=["stage", "shape", "minutes", "archive", "gpu"],
)
def test_refuses_with_one_error(second, flags, message):
    notes = second.write("mine", "notes.txt")
    done = second.attempt(second.qualify, *flags)
    [error] = [line for line in done.stderr.splitlines() if "error: " in line]
    assert done.returncode
    assert message in error
    assert list(second.folder.iterdir()) == [notes]
    assert notes.read_text() == "mine"


def test_says_when_python_lacks_pytorch(second):
    assert "lacks PyTorch" in second.refuse(second.qualify, env={"PYTHON": "false"})


def test_a_worker_outlives_an_error_a_crash_and_a_hang(tmp_path):
    # Opening a pipe waits for a writer.
    os.mkfifo(pipe := tmp_path / "pipe")
    with closing(Worker("importlib:import_module", "os")) as worker:
        pids = {worker.call(PATIENCE, "getpid"), worker.call(PATIENCE, "getpid")}
        assert len(pids) == 1
        for seconds, call, kind, reason in [
            (PATIENCE, ["stat", "/nowhere"], CaseError, "FileNotFoundError"),
            (PATIENCE, ["_exit", 3], CaseError, "died with status 3"),
            (0.2, ["open", pipe, os.O_RDONLY], HungError, "no answer"),
        ]:
            with pytest.raises(kind, match=reason):
                worker.call(seconds, *call)
            pids.add(worker.call(PATIENCE, "getpid"))
        assert len(pids) == 4


def test_the_archive_holds_hours_of_samples_in_16_mib(first, tmp_path):
    cache, path, count = tmp_path / "cache.sqlite", tmp_path / "hours.zip", 100_000
    results = archive.load(first.folder / "qualify.zip", cache)
    with closing(sqlite3.connect(cache)) as database, database:
        entries = database.execute("SELECT * FROM entries").fetchall()
        samples = [(*entries[i % len(entries)][:-1], 1 / (i + 7)) for i in range(count)]
        marks = ", ".join("?" * len(entries[0]))
        # A winner that a later search beat has left a sample.
        database.execute("DELETE FROM samples")
        database.executemany(f"INSERT INTO samples VALUES ({marks})", samples)
    archive.save(path, results, cache)
    assert path.stat().st_size < 16 << 20

    archive.load(path, tmp_path / "restored.sqlite")
    with closing(sqlite3.connect(tmp_path / "restored.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM samples").fetchone() == (count,)


def test_the_archive_needs_no_serialize(first, tmp_path, monkeypatch):
    class Lacking(sqlite3.Connection):
        serialize = None

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Lacking))
    cache, restored = tmp_path / "cache.sqlite", tmp_path / "restored.sqlite"
    archive.save(tmp_path / "new.zip", archive.load(first.folder / "qualify.zip", cache), cache)
    archive.load(tmp_path / "new.zip", restored)
    assert sql(restored, "SELECT * FROM entries") == sql(cache, "SELECT * FROM entries") != []


def test_a_step_cut_off_by_the_end_of_its_stage_has_not_hung(monkeypatch):
    def never_ends(seconds, *_, **__):
        limits.append(seconds)
        raise HungError("late")

    monkeypatch.setattr("benchmarks.job.time", SimpleNamespace(monotonic=lambda: 0))
    limits, tools = [], SimpleNamespace(run=never_ends)
    for left, kind in [(1000, HungError), (30, OutOfTimeError), (-1, OutOfTimeError)]:
        job = Job(None, "sm_80", None, tools, None, 60, left, 0, None)
        with pytest.raises(kind):
            job.run("conv-run")
    assert limits == [60, 30]


def test_it_simulates_what_it_has_tuned(first):
    assert re.search(r"^([4-9]) of \1 tuning samples are simulated\.$", first.output, re.MULTILINE)


def test_the_constants_stage_runs_and_simulates_every_probe(second):
    hopper = {"CONVOPT_EMULATOR_TARGET": "sm_90a"}
    output = second.succeed(second.qualify, "constants", *DRY, env=hopper)
    assert statuses(second, "constants") == dict.fromkeys(PROBES, "passed")
    assert "The simulated GPU is h100" in output
    assert re.findall(r"^\| (.*?) +\|.*\| +\| [\d.]+ +\| +\|$", output, re.MULTILINE) == [*PROBES]


def test_the_library_stage_runs_the_example(second):
    second.succeed(second.qualify, "library", *DRY)
    [(name, record)] = stages_in(second).items()
    assert (name, record["example"]["status"]) == ("library", "passed")
    assert record["example"]["output"][-1] == "batch 9: 0 of 92160 values wrong"

    assert second.attempt(second.qualify, "library", *DRY, env={"CC": "false"}).returncode == 1
    assert "no C compiler" in second.succeed(second.qualify, "library", *DRY, env={"CC": "absent"})
