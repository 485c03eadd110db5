"""What can go wrong with the cache's file."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

import layers
from tuning import chosen, entries, sql, store, use_mock_gpu

ENTRY = {"problem": "p", "target": "sm_80", "gpu": "a100", "multiprocessors": 108, "version": 1}
ENTRY |= {"origin": "measured", "config": "stages=2", "seconds": 1}
TUNE = ["conv-tune", "input.mlir", "--trials=2"]
# Permissions bind root too, once it has given up its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture(autouse=True)
def source(tools):
    tools.write(layers.conv())


def rescued(tools, done):
    """The entries of the file that a run saved in place of the cache."""
    assert (done.returncode, done.stderr.count("cannot use the tuning cache")) == (0, 1), (
        done.stderr
    )
    [name] = re.findall(r"the results are in '(.*)'", done.stderr)
    tools.succeed("conv-tune", f"--import={name}", "--cache=rescued.sqlite")
    return entries(tools, "--cache=rescued.sqlite")


@pytest.mark.parametrize("start", ["", "not a database" * 100], ids=["empty", "corrupt"])
def test_concurrent_tuners_share_a_cache(tools, start):
    tools.cache.write_text(start)
    sources = [tools.write(layers.conv(outputs=n), f"{n}.mlir") for n in (8, 16, 24, 32)]
    tuners = [
        subprocess.Popen(["conv-tune", path, "--trials=2"], cwd=tools.folder, env=tools.env)
        for path in sources
    ]
    assert [tuner.wait() for tuner in tuners] == [0] * 4
    assert len(entries(tools)) == 4
    assert len(list(tools.folder.glob("*.corrupt*"))) == bool(start)


def test_of_many_writers_the_fastest_stays(tools):
    def start(n):
        sample = {"config": "stages=2", "seconds": n}
        line = json.dumps(ENTRY | {"seconds": n, "samples": [sample]})
        command = ["conv-tune", f"--import={tools.write(line, f'{n}.jsonl')}"]
        return subprocess.Popen(command, env=tools.env)

    assert [writer.wait() for writer in list(map(start, range(12, 0, -1)))] == [0] * 12
    [entry] = entries(tools)
    assert (entry["seconds"], len(entry["samples"])) == (1, 12)


def test_a_writer_killed_in_the_middle_of_a_transaction_spoils_nothing(tools):
    tools.succeed(*TUNE)
    # With so small a page cache, the changes reach the file before any commit.
    writer = f"""
import os, sqlite3
database = sqlite3.connect({str(tools.cache)!r})
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE entries SET config = hex(zeroblob(999999))")
os.kill(os.getpid(), 9)
"""
    whole = tools.cache.read_bytes()
    assert tools.attempt(sys.executable, "-c", writer).returncode == -signal.SIGKILL
    assert tools.cache.read_bytes() != whole
    assert chosen(tools)[0] == "predicted"


def scribble(cache):
    cache.write_bytes(cache.read_bytes()[:4096].ljust(cache.stat().st_size, b"\xaa"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda cache: cache.write_text("not a database" * 100),
        lambda cache: os.truncate(cache, 6000),
        scribble,
        lambda cache: sql(cache, "UPDATE entries SET config = 'stages=many'"),
    ],
    ids=["text", "cut", "scribbled", "garbled"],
)
def test_a_corrupt_cache_is_set_aside(tools, damage):
    tools.succeed(*TUNE)
    damage(tools.cache)
    damaged = tools.cache.read_bytes()
    compiled = tools.attempt("conv-compile", "input.mlir", "-o", "out.ptx")
    assert (compiled.returncode, compiled.stderr.count("warning: ")) == (0, 1)
    assert "set aside as" in tools.attempt(*TUNE).stderr
    assert (tools.folder / "cache.sqlite.corrupt").read_bytes() == damaged
    assert chosen(tools)[0] == "predicted"


def test_a_garbled_sample_costs_only_itself(tools):
    use_mock_gpu(tools)
    command = [*TUNE, "--config=tile_m=32,tile_n=32"]
    tools.succeed(*command)
    sql(tools.cache, "UPDATE samples SET config = 'stages=many' WHERE rowid = 1")
    done = tools.attempt(*command)
    assert (done.returncode, "warning" in done.stderr) == (0, False)
    assert "left out: 1 of 4" in tools.attempt("conv-tune", "--list").stderr
    assert len(entries(tools)[0]["samples"]) == 3


def test_a_read_only_cache_still_serves_and_no_result_is_lost(tools):
    tools.succeed(*TUNE)
    tools.cache.chmod(0o444)
    before = tools.cache.read_bytes()
    explained = tools.succeed(*UNPRIVILEGED, "conv-compile", "input.mlir", "--explain")
    assert "from the cache" in explained
    done = tools.attempt(*UNPRIVILEGED, *TUNE, "--config=stages=1")
    assert "readonly" in done.stderr
    assert "stages=1" in rescued(tools, done)[0]["config"]
    assert tools.cache.read_bytes() == before


def test_a_cache_that_cannot_be_made(tools):
    assert len(rescued(tools, tools.attempt(*TUNE, "--cache=input.mlir/cache.sqlite"))) == 1


def test_a_disk_that_fills_up_loses_nothing(tools):
    # The cache is by far the largest file, so a limit on size stops only that from growing.
    store(tools, ENTRY | {"problem": "p" * 2**20})
    use_mock_gpu(tools)
    full = ["prlimit", f"--fsize={tools.cache.stat().st_size}:"]
    done = tools.attempt(*full, *TUNE, "--trials=10", "--config=tile_m=32,tile_n=32")
    [entry] = rescued(tools, done)
    assert sql(tools.cache, "PRAGMA integrity_check") == [("ok",)]
    kept = {config for (config,) in sql(tools.cache, "SELECT config FROM samples")}
    assert 0 < len(kept) < 10
    assert len(kept | {sample["config"] for sample in entry["samples"]}) == 10
    assert ["config" in line for line in entries(tools)] == [True, False]


def test_a_newer_schema_is_refused_by_name(tools):
    store(tools, ENTRY)
    sql(tools.cache, "PRAGMA user_version = 99")
    before = tools.cache.read_bytes()
    for command in (TUNE, ["conv-tune", "--list"], ["conv-tune", "--import=-"]):
        assert "version 99, from a newer convopt" in tools.refuse(*command)
    assert "version 99" in tools.attempt("conv-compile", "input.mlir", "-o", "out.ptx").stderr
    assert tools.cache.read_bytes() == before


def test_merging_another_cache(tools):
    samples = [{"config": "stages=2", "seconds": 1}]
    theirs = [ENTRY | {"samples": samples}, ENTRY | {"problem": "q", "origin": "predicted"}]
    store(tools, *theirs)
    tools.cache.rename(tools.folder / "theirs.sqlite")
    ours = ENTRY | {"problem": "q", "seconds": 5}
    store(tools, ENTRY | {"seconds": 2}, ours)
    tools.succeed("conv-tune", "--import=theirs.sqlite")
    assert entries(tools) == [theirs[0], ours]


def test_samples_travel_without_an_entry(tools):
    line = {name: ENTRY[name] for name in ENTRY.keys() - {"origin", "config", "seconds"}}
    line["samples"] = [{"config": "stages=2", "seconds": 1}]
    store(tools, line)
    assert entries(tools) == [line]


def test_nothing_is_never_exported_over_something(tools):
    kept = tools.write(json.dumps(ENTRY), "t.jsonl")
    error = tools.refuse("conv-tune", "--cache=typo.sqlite", "--export=t.jsonl")
    assert "'typo.sqlite' does not exist" in error
    assert json.loads(kept.read_text()) == ENTRY


def test_an_import_that_nests_without_end(tools):
    assert "nest more than" in tools.refuse("conv-tune", "--import=-", stdin="[" * 10**6)
