"""The stage of scripts/qualify that times attention's gradients, serving and neighbourhoods."""

import sys
from types import SimpleNamespace

import pytest

import convopt
from benchmarks import archive, attention, compare_attention, run
from benchmarks.outcome import CaseError
from benchmarks.timing import Bench
from harness import BUILD, PATIENCE, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:convopt runs CPU tensors")

ENVIRONMENT = {"PYTHON": sys.executable, "CONVOPT_BUILD_DIR": str(BUILD)}
# A case of each kind: its peers that run on a CPU, and the others.
PEERS = {
    "decode_pages_of_16": ({"flex", "masked"}, {"flash_attn", "varlen"}),
    "packed_prefill": ({"flex", "masked"}, {"flash_attn", "varlen"}),
    "wide_d512": ({"flash"}, {"cudnn", "efficient"}),
    "neighborhood_3d": ({"flex", "masked"}, {"natten"}),
    "backward_gqa_causal": ({"flash"}, {"cudnn", "efficient", "flex", "flash_attn"}),
}
# Any other reason would be a fault in the call.
REASONS = "No module named", "No viable backend", "'CPU' backend", "backward on CPU"


def test_each_kind_agrees_with_its_peers_in_the_dry_run(tools):
    flags = "--device=emulator", f"--timeout={PATIENCE}", *(f"--only={name}" for name in PEERS)
    output = tools.succeed(ROOT / "scripts/qualify", "attention", *flags, env=ENVIRONMENT)
    assert "µs" not in output
    records = archive.load(tools.folder / "qualify.zip")["stages"]["attention"]
    assert records.keys() == PEERS.keys()
    for name, (able, unable) in PEERS.items():
        contenders, unavailable = records[name]["contenders"], records[name]["unavailable"]
        assert (contenders.keys(), unavailable.keys()) == ({"convopt", *able}, unable)
        assert all(facts.keys() == {"difference"} for facts in contenders.values())
        assert all(any(map(reason.__contains__, REASONS)) for reason in unavailable.values())


def test_a_pattern_that_matches_no_case_is_refused(tools):
    error = tools.refuse(ROOT / "scripts/qualify", "attention", "--only=conv*", env=ENVIRONMENT)
    assert "matches none of the cases backward_d128_l8192_causal, " in error


def test_one_wrong_gradient_fails_the_case(monkeypatch):
    def spoilt(q, k, v, **keywords):
        return attend(q, k, 2 * v - v.detach(), **keywords)

    attend = convopt.attention
    monkeypatch.setattr(convopt, "attention", spoilt)
    contest = compare_attention.prepare(attention.TASKS["backward_d64_l1024"], Bench())
    with pytest.raises(CaseError, match=r"flash differs from convopt by 5\.0e-01"):
        contest.measure()


def test_a_case_is_printed_and_saved_before_the_next_begins(tools, capsys):
    def call(_, method, task=None):
        if method == "describe":
            return {"device": "a GPU"}
        if task.name == "packed_prefill":
            raise KeyboardInterrupt
        seconds = {"convopt": 2e-4, "flex": 5e-4, "varlen": 3e-4}
        return {
            "contenders": {who: {"time": {"seconds": each}} for who, each in seconds.items()},
            "ceilings": {"flops_per_second": 1e15, "bytes_per_second": task.traffic / 1e-4},
        }

    options = run.Options(tools.folder / "qualify.zip", True, False, 1, None, None)
    started = run.Run(options, SimpleNamespace(call=call), tools.folder)
    with pytest.raises(KeyboardInterrupt):
        started.take_attention(["decode_pages_of_16", "packed_prefill"])
    assert "convopt 200.0 µs, flex 500.0 µs, varlen 300.0 µs" in capsys.readouterr().out
    [table] = attention.tables(archive.load(options.archive))
    [row] = table.replace(" ", "").splitlines()[2:]
    assert row.startswith("|decode_pages_of_16|200.0|500.0|300.0|100.0|")
    assert row.endswith("|1.50|")


def test_work_counts_only_what_is_visible():
    paged = attention.Paged("", (5, 2), heads=(4, 1), width=8)
    # Seven keys and values; and a query and a result for each head of each sequence.
    assert (paged.flops, paged.traffic) == (4 * 7 * 4 * 8, (2 * 7 + 2 * 2 * 4) * 8 * 2)
    assert attention.Packed("", (3, 2), heads=(4, 1), width=8).flops == 4 * (6 + 3) * 4 * 8
