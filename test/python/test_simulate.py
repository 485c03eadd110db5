"""conv-run --simulate, and the searches that the simulator judges."""

import json
import os
import re
import resource
import shutil

import numpy as np
import pytest

import layers
from harness import EMULATOR, ROOT
from tuning import RELEASED, VERSION, Page, chosen, entries, sql, store, trials_in

SPLIT = "--config=im2win=off,split_k=2"
DECODE = """
!q = tensor<2x2x1x64xf16>
!k = tensor<2x2x2048x64xf16>
func.func @main(%q: !q, %k: !k, %v: !k, {argument}) -> !q {{
  {derivation}
  %o = convopt.attention %q, %k, %v kv_lengths(%n : tensor<2xi32>) {{layout = "bhld"}}
      : (!q, !k, !k) -> !q
  return %o : !q
}}
"""


def simulate(tools, mlir, *flags):
    text = tools.succeed("conv-run", tools.write(mlir), "--simulate=json", *flags)
    return [json.loads(line) for line in text.splitlines()]


def seconds(tools, mlir, *flags):
    [call] = simulate(tools, mlir, *flags)
    return call["simulated_seconds"]


def logged(tools, *flags):
    text = tools.succeed("conv-tune", tools.write(layers.conv()), "--log=log.jsonl", *flags)
    return text, list(map(json.loads, (tools.folder / "log.jsonl").read_text().splitlines()))


def test_each_launch_has_its_time_and_its_bound(tools):
    [call] = simulate(tools, layers.conv(), "--target=rtx4090", SPLIT)
    plan = tools.explain(layers.conv(), "--target=rtx4090", SPLIT)
    launches = call["launches"]
    assert call["gpu"] == "rtx4090"
    assert [(each["kernel"], each["registers"]) for each in launches] == [
        (kernel["name"], kernel["registers"]) for kernel in plan["kernels"]
    ]
    times = [each["simulated_seconds"] for each in launches]
    assert (len(times), min(times) > 0) == (2, True)
    assert call["simulated_seconds"] == pytest.approx(sum(times), rel=1e-4)
    assert all(each["bound"] in {*each["busy"], "launch", "latency"} for each in launches)

    text = tools.succeed("conv-run", "input.mlir", "--simulate", "--target=rtx4090", SPLIT)
    assert re.findall(r"kernel (\w+): simulated (\S+) us, bound by \w", text) == [
        (each["kernel"], f"{each['simulated_seconds'] * 1e6:.1f}") for each in launches
    ]
    assert text.count("\n  busy ") == text.count("\n  warps wait ") == 2
    assert "on rtx4090, simulated and not measured" in text


@pytest.mark.parametrize(("target", "gpu"), [("sm_80", "a100"), ("sm_90a", "h100")])
def test_an_architecture_means_its_first_gpu(tools, target, gpu):
    [call] = simulate(tools, layers.conv(), f"--target={target}")
    assert [call] == simulate(tools, layers.conv(), f"--target={gpu}")
    assert call["gpu"] == gpu


def test_packing_weights_is_no_part_of_the_call(tools):
    plain = layers.conv().replace('"ohwi"', '"ihwo"').replace("32x3x3x16", "16x3x3x32")
    weighted = plain.replace("16x3x3x32xf16>) -> (", "16x3x3x32xf16> {convopt.weight}) -> (")
    pins = "--config=im2win=off,pack_input=0,pack_filter=1,split_k=1"
    counts = [len(simulate(tools, each, pins)[0]["launches"]) for each in (plain, weighted)]
    assert counts == [2, 1]


def test_run_time_sizes_fill_no_memory(tools):
    """The last call's tensors take 9 GB."""
    sizes = "--size=n=0,w=9", "--then", "--size=n=1,w=9", "--then", "--size=n=10000,w=1024"
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    empty, small, large = simulate(tools, layers.DYNAMIC, *sizes)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss <= max(before, 2**20)
    assert (empty["launches"], empty["simulated_seconds"]) == ([], 0)
    # DRAM alone takes that long.
    assert large["simulated_seconds"] > 8.8e9 / 2039e9 > small["simulated_seconds"]


@pytest.mark.parametrize(
    ("argument", "derivation"),
    [
        ("%n: tensor<2xi32>", ""),
        ("%n: tensor<2xi32> {convopt.weight}", ""),
        ("%m: tensor<2xi32>", "%n = arith.addi %m, %m : tensor<2xi32>"),
    ],
    ids=["argument", "weight", "computed"],
)
def test_attention_has_all_its_keys_unless_lengths_are_given(tools, argument, derivation):
    q, k = (np.zeros((2, 2, length, 64), np.float16) for length in (1, 2048))
    runs = []
    for length in 64, 2048:
        runs += ["--then", *tools.save(q, k, k, np.int32([length] * 2), stem=f"in{length}-")]
    mlir = DECODE.format(argument=argument, derivation=derivation)
    calls = simulate(tools, mlir, "--config=split_k=1", *runs)
    unsaid, short, full = (call["launches"][-1]["simulated_seconds"] for call in calls)
    assert unsaid == full > 2 * short


def test_the_trace_is_in_the_trace_event_format(tools):
    [call] = simulate(tools, layers.conv(), SPLIT, "--trace=t.json")
    events = json.loads((tools.folder / "t.json").read_text())["traceEvents"]
    processes = [each["args"]["name"] for each in events if each["name"] == "process_name"]
    assert processes == [launch["kernel"] for launch in call["launches"]]
    threads = {(each["pid"], each["tid"]) for each in events if each["name"] == "thread_name"}
    spans = [each for each in events if each["ph"] == "X"]
    assert {each["cat"] for each in spans} == {"busy", "run", "stall"}
    assert all((each["pid"], each["tid"]) in threads and each["dur"] > 0 for each in spans)

    # Perfetto merges the threads 0, and drops spans that overlap in its truncated nanoseconds.
    assert all(0 < process < thread for process, thread in threads)
    ends = dict.fromkeys(threads, 0)
    for each in spans:
        thread, start = (each["pid"], each["tid"]), int(1000 * each["ts"])
        assert start >= ends[thread], each
        ends[thread] = start + int(1000 * each["dur"])

    done = tools.attempt("conv-run", "input.mlir", SPLIT, "--simulate", "--trace=-")
    assert json.loads(done.stdout)["traceEvents"] == events
    assert "simulated and not measured" in done.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--simulate --target=b200", "no figures for b200, only for a100, h100, h200, rtx4090"),
        ("--simulate --target=sm_89", "no figures for l4, the GPU of sm_89"),
        ("--simulate --target=a100:sms=14", "no figures for a100:sms=14"),
        ("--simulate --target=a100,h100", "several targets"),
        ("--simulate=fast", "text, json"),
        ("--simulate --output=y.npy", "cannot go with --output"),
        ("--simulate --check", "cannot go with --check"),
        ("--simulate --benchmark", "cannot go with --benchmark"),
        ("--simulate --stats", "cannot go with --stats"),
        ("--simulate --blocks=0", "cannot go with --blocks"),
        ("--simulate --device=cuda", "cannot go with --device=cuda"),
        ("--trace=t.json", "add --simulate"),
        ("--simulate --trace=t.json --then", "--trace holds one call"),
        ("--simulate=json --trace=-", "cannot carry both"),
        ("--simulate --trace=input.mlir", "would replace"),
        ("--simulate --trace=cache.sqlite", "the tuning cache"),
        ("--simulate --trace=absent/t.json", "cannot write"),
        ("--simulate --trace=t.json --size=n=1", "has no size 'n'"),
    ],
)
def test_what_cannot_be_simulated(tools, flags, complaint):
    assert complaint in tools.refuse("conv-run", tools.write(layers.conv()), *flags.split())


VARIABLE = {"CONVOPT_EMULATOR_SIMULATE": "a100:times.jsonl"}
AS_DRIVER = VARIABLE | {"LD_LIBRARY_PATH": str(EMULATOR.parent)}


def test_the_variable_holds_only_for_an_emulator_that_stands_in_for_the_driver(tools):
    path, times = tools.write(layers.conv()), tools.folder / "times.jsonl"
    tools.succeed("conv-run", path, "--check", "--device=emulator", env=VARIABLE)
    assert not times.exists() or not times.read_text()
    tools.succeed("conv-run", path, "--device=cuda", env=AS_DRIVER)
    assert json.loads(times.read_text().splitlines()[0])["simulated_seconds"] > 0


@pytest.mark.parametrize("env", [VARIABLE, AS_DRIVER], ids=["alone", "as-driver"])
def test_the_variable_makes_no_candidate_faulty(tools, env):
    tools.succeed("conv-tune", tools.write(layers.conv()), "--target=a10", "--trials=1", env=env)
    [entry] = entries(tools)
    assert "config" in entry
    assert "faulty" not in entry


def test_a_search_logs_the_times_that_conv_run_gives(tools):
    text, trials = logged(tools, "--target=h100", "--strategy=exhaustive", "--trials=3")
    assert [trial["model_rank"] for trial in trials] == [1, 2, 3]
    assert trials[0]["config"] == chosen(tools, "--target=h100", "--cache=/dev/null")[1]
    assert all(trial["predicted_seconds"] > 0 for trial in trials)
    assert re.findall(r"trial \d, (\w+) .* bound by ", text) == ["simulated"] * 3

    [winner] = [trial for trial in trials if trial["winner"]]
    assert winner == min(trials, key=lambda trial: trial["simulated_seconds"])
    assert text.endswith(f"  bottleneck: {winner['bottleneck']}\n")
    [entry] = entries(tools)
    assert (entry["origin"], entry["simulated"]) == ("predicted", True)
    time = seconds(tools, layers.conv(), "--target=h100")
    assert entry["seconds"] == winner["simulated_seconds"] == time
    assert "simulated" in tools.succeed("conv-tune", "--list")


def test_any_number_of_cores_finds_the_same_and_ptxas_runs_once(tools):
    tools.env["CONVOPT_KERNEL_CACHE"] = str(tools.folder / "kernels")
    _, trials = logged(tools, "--trials=3")
    cubins = {path.stat().st_ino for path in (tools.folder / "kernels").iterdir()}
    command = "conv-tune", "input.mlir", "--trials=3", "--cache=other", "--log=one.jsonl"
    tools.succeed("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command)
    assert list(map(json.loads, (tools.folder / "one.jsonl").read_text().splitlines())) == trials
    assert {path.stat().st_ino for path in (tools.folder / "kernels").iterdir()} == cubins
    assert len(cubins) == 3


@pytest.mark.parametrize(
    ("flags", "ptxas", "reason"),
    [(["--target=a30"], "", "no figures for a30"), ([], "absent", "CONVOPT_PTXAS is 'absent'")],
)
def test_without_the_simulator_the_cost_model_judges(tools, flags, ptxas, reason):
    source = tools.write(layers.conv())
    done = tools.attempt("conv-tune", source, *flags, env={"CONVOPT_PTXAS": ptxas})
    assert re.search(f"predicted by the cost model, not measured .*{reason}", done.stderr)
    assert re.findall(r"trial \d, (\w+)", done.stdout) == ["predicted"] * 4
    assert "simulated" not in entries(tools)[0]


def test_the_cost_model_judges_an_op_that_cannot_be_simulated(tools):
    """Its tensors take 27 GiB, of the GPU's 24."""
    source = tools.write(layers.conv("1200x512x512x16") + layers.conv(name="small"))
    flags = "--target=rtx4090", "--config=im2win=off,split_k=1", "--trials=1", "--report=r.html"
    assert "cannot allocate" in tools.refuse("conv-run", source, "--simulate", *flags[:2])
    done = tools.attempt("conv-tune", source, *flags)
    assert re.search("warning: the cost model judges this op.*cannot allocate", done.stderr)
    assert re.findall(r"best, (\w+)", done.stdout) == ["predicted", "simulated"]
    assert ["simulated" in entry for entry in entries(tools)] == [False, True]
    large, small = Page(tools.folder / "r.html").column("best, simulated")
    assert (large.startswith("predicted "), small[0].isdigit()) == (True, True)


def test_the_models_times_are_never_compared_with_the_simulators(tools):
    command = "conv-tune", tools.write(layers.conv()), "--trials=1"
    unsimulated = {"CONVOPT_PTXAS": "absent"}
    tools.succeed(*command, "--config=stages=2", env=unsimulated)
    sql(tools.cache, "UPDATE entries SET seconds = 1e-12")
    tools.succeed(*command, "--config=stages=1")
    [entry] = entries(tools)
    assert ("stages=1" in entry["config"], entry["simulated"]) == (True, True)
    assert [each.keys() for each in entry["predictions"]] == [{"config", "seconds"}]

    tools.succeed(*command, env=unsimulated)
    assert chosen(tools) == ("predicted", entry["config"])
    exported = entries(tools)
    tools.succeed("conv-tune", "--import=cache.sqlite", "--cache=copy")
    tools.cache.unlink()
    store(tools, *exported)
    assert entries(tools) == entries(tools, "--cache=copy") == exported
    assert "no measured samples" in tools.refuse("conv-tune", "--refit")


def test_a_search_does_not_resume_from_times_of_another_kind(tools):
    source = tools.write(layers.conv())
    problem = json.loads(tools.succeed("conv-tune", source, "--list-ops"))["problem"]
    outcome = {"rejection": "", "registers": 32, "shared_bytes": 0, "seconds": None}
    attempt = {"config": chosen(tools)[1], "proposer": "model", "outcome": outcome}
    tools.cache.write_bytes(RELEASED.read_bytes())
    insert = "INSERT INTO journal VALUES (?, ?, 'sm_80', 'any', 0, 0, ?)"
    sql(tools.cache, insert, problem, VERSION, json.dumps(attempt))
    shutil.copy(tools.cache, tools.folder / "other")

    command = "conv-tune", source, "--trials=1"
    assert "resuming" in tools.succeed(*command, "--cache=other", env={"CONVOPT_PTXAS": "absent"})
    text = tools.succeed(*command)
    assert (len(trials_in(text)), "best, simulated" in text) == (1, True)


def test_the_report_draws_the_winners_timeline(tools):
    source = ROOT / "examples/resnet50_3x3.mlir"
    text = tools.succeed("conv-tune", source, "--target=h100", "--trials=1", "--report=r.html")
    page = Page(tools.folder / "r.html")
    assert f"Bottleneck: {text.partition('bottleneck: ')[2].strip()}." in page.texts
    assert {"tensor 0", "block 0 warp 0", "simulated time (us)"} <= set(page.texts)
    assert (page.tags["svg"], page.tags["path"] >= 3) == (3, True)
    assert len(page.column("simulated")) == len(page.column("bottleneck")) == 1
    assert (tools.folder / "r.html").stat().st_size < 300_000


def test_a_long_launch_evicts_what_the_one_before_left_in_l2(tools):
    def dram_bytes(rows):
        """How often the second launch reads the first one's 16 MiB from DRAM."""
        small, large = "tensor<4096x1024xf32>", f"tensor<4096x{rows}x1024xf32>"
        mlir = f"""func.func @main(%x: {small}) -> ({small}, {large}) {{
          %y = math.absf %x : {small}
          %empty = tensor.empty() : {large}
          %z = linalg.broadcast ins(%y : {small}) outs(%empty : {large}) dimensions = [1]
          return %y, %z : {small}, {large}
        }}"""
        text = tools.succeed("conv-run", tools.write(mlir), "--target=h100", "--simulate=json")
        return json.loads(text)["launches"][-1]["dram_bytes"] / 2**24 - rows

    assert dram_bytes(1) < 0.1
    assert dram_bytes(16) > 0.75


@pytest.mark.parametrize("batch", [63, 64])
def test_the_blocks_at_an_images_edge_do_not_stand_for_all(tools, batch):
    x, y = (f"tensor<{batch}x{side}x{side}x64xf16>" for side in (112, 56))
    mlir = f"""
    func.func @main(%x: {x}) -> {y} {{
      %y = convopt.pool %x {{kind = "max", kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
                            layout = "nhwc"}} : ({x}) -> {y}
      return %y : {y}
    }}"""
    text = tools.succeed("conv-run", tools.write(mlir), "--target=h100", "--simulate=json")
    [launch] = json.loads(text)["launches"]
    assert launch["dram_bytes"] == pytest.approx(batch * (112**2 + 56**2) * 128, rel=0.05)
