import json
import re
import subprocess
from typing import Any

import pytest

import layers
from harness import EMULATOR, Tools

Entry = dict[str, Any]


def entries(tools: Tools, *flags: str) -> list[Entry]:
    text = tools.succeed("conv-tune", "--export=-", *flags)
    return [json.loads(line) for line in text.splitlines()]


def store(tools: Tools, *given: Entry) -> None:
    tools.succeed("conv-tune", "--import=-", stdin="\n".join(map(json.dumps, given)))


def tuned(tools: Tools, *flags: str) -> Entry:
    """An entry for the small layer, made in another cache."""
    cache = f"--cache=other{len(list(tools.folder.iterdir()))}.sqlite"
    tools.succeed("conv-tune", tools.write(layers.conv()), cache, *flags)
    [entry] = entries(tools, cache)
    return entry


def chosen(tools: Tools, *flags: str) -> tuple[str, str]:
    """The origin and the configuration that compiling takes."""
    kernels = tools.explain(layers.conv(), *flags)["kernels"]
    [kernel] = [kernel for kernel in kernels if kernel["origin"] != "fixed"]
    return kernel["origin"], kernel["config"]


def test_without_a_gpu_the_winner_is_predicted_and_then_used(tools: Tools) -> None:
    text = tools.succeed("conv-tune", tools.write(layers.conv()), "--config=stages=4")
    assert "best, predicted" in text
    [entry] = entries(tools)
    assert (entry["target"], entry["gpu"], entry["origin"]) == ("sm_80", "any", "predicted")
    assert "stages=4" in entry["config"]
    assert chosen(tools) == ("predicted", entry["config"])
    assert chosen(tools, "--config=stages=2")[0] == "model"
    assert chosen(tools, "--target=sm_86")[0] == "model"
    assert entry["config"] in tools.succeed("conv-tune", "--list")


def test_each_distinct_problem_is_tuned_once(tools: Tools) -> None:
    first = tools.write(layers.conv(name="a") + layers.conv(name="b"), "first.mlir")
    second = tools.write(layers.conv() + layers.conv(name="c", outputs=8), "second.mlir")
    assert tools.succeed("conv-tune", first, second).count("best, ") == len(entries(tools)) == 2


def test_run_time_sizes(tools: Tools) -> None:
    tools.succeed("conv-tune", tools.write(layers.DYNAMIC), "--dim=n=1:4,w=4:32")
    kernels = tools.explain(layers.DYNAMIC, "--dim=n=1:4,w=4:32")["kernels"]
    assert "predicted" in [kernel["origin"] for kernel in kernels]


def test_gpu_path_on_the_emulator_measures_nothing(tools: Tools) -> None:
    command = ["conv-tune", str(tools.write(layers.conv())), "--device=cuda", "--trials=3"]
    text = tools.succeed(*command, env={"LD_LIBRARY_PATH": str(EMULATOR.parent)})
    assert re.findall(r"trial (\d), (\w+)", text) == [(n, "predicted") for n in "123"]
    assert entries(tools)[0]["origin"] == "predicted"


def test_time_ends_the_search(tools: Tools) -> None:
    command = ["conv-tune", str(tools.write(layers.conv())), "--device=cuda", "--time=0.001"]
    text = tools.succeed(*command, env={"LD_LIBRARY_PATH": str(EMULATOR.parent)})
    assert text.count("trial ") == 1


def test_tuning_on_a_gpu(tools: Tools) -> None:
    del tools.env["CUDA_VISIBLE_DEVICES"]
    done = tools.attempt("conv-tune", tools.write(layers.conv()), "--trials=3")
    if "on the emulator" in done.stderr:
        pytest.skip("needs a GPU")
    assert chosen(tools, "--require-tuned")[0] == "measured"


def test_random_strategy_follows_the_seed(tools: Tools) -> None:
    flags = ["--strategy=random", "--trials=4"]
    first, again, other = (tuned(tools, *flags, f"--seed={seed}") for seed in (1, 1, 2))
    assert first == again != other


def test_require_tuned_wants_a_measurement(tools: Tools) -> None:
    entry = tuned(tools)
    command = ["conv-compile", "input.mlir", "--require-tuned", "-o", "out.ptx"]
    assert "the cost model's choice, not measured" in tools.refuse(*command)
    store(tools, entry)
    assert "predicted" in tools.refuse(*command)
    store(tools, entry | {"origin": "measured", "gpu": "a100"})
    assert chosen(tools, "--require-tuned") == ("measured", entry["config"])


def test_the_very_gpu_wins_over_its_architecture(tools: Tools) -> None:
    a30 = tuned(tools, "--target=a30", "--config=stages=3")
    sm_80 = tuned(tools, "--target=sm_80", "--config=stages=2")
    store(tools, a30, sm_80)
    assert chosen(tools, "--target=a30")[1] == a30["config"]
    assert chosen(tools, "--target=a100")[1] == sm_80["config"]


def test_export_never_replaces_the_cache(tools: Tools) -> None:
    store(tools, tuned(tools))
    assert "would replace" in tools.refuse("conv-tune", f"--export={tools.cache.name}")
    assert len(entries(tools)) == 1


def test_text_stays_text(tools: Tools) -> None:
    entry = tuned(tools) | {"problem": "'); DROP TABLE entries; --\"\né", "gpu": "it's"}
    store(tools, entry)
    assert entries(tools) == [entry]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"origin": "guessed"}, "'guessed'"),
        ({"target": "sm_20"}, "unknown target"),
        ({"config": "tile=1"}, "unknown configuration key"),
        ({"seconds": -1}, "not negative"),
        ({"problem": 7}, "problem"),
    ],
)
def test_bad_import_stores_nothing(tools: Tools, change: Entry, complaint: str) -> None:
    good = {"problem": "p", "target": "sm_80", "gpu": "any", "origin": "measured"}
    entry = good | {"config": "stages=2", "seconds": 1, "version": 1}
    tools.write(f"{json.dumps(entry)}\n{json.dumps(entry | change)}\n", "bad.jsonl")
    error = tools.refuse("conv-tune", "--import=bad.jsonl")
    assert "bad.jsonl:2: " in error
    assert complaint in error


def test_concurrent_tuners_share_a_cache(tools: Tools) -> None:
    sources = [tools.write(layers.conv(outputs=n), f"{n}.mlir") for n in (8, 16, 24, 32)]
    tuners = [subprocess.Popen(["conv-tune", path], env=tools.env) for path in sources]
    assert [tuner.wait() for tuner in tuners] == [0] * 4
    assert len(entries(tools)) == 4


def test_default_cache_lies_in_the_cache_folder(tools: Tools) -> None:
    env = {"CONVOPT_CACHE": "", "XDG_CACHE_HOME": str(tools.folder / "xdg")}
    tools.succeed("conv-tune", tools.write(layers.conv()), env=env)
    assert (tools.folder / "xdg/convopt/tuning.sqlite").exists()


def test_broken_cache_is_left_as_it_is(tools: Tools) -> None:
    tools.cache.write_text("not a database" * 100)
    assert "--cache" in tools.refuse("conv-tune", tools.write(layers.conv()))
    assert tools.cache.read_text() == "not a database" * 100


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--trials=0", "not a positive integer"),
        ("--time=soon", "not a positive number"),
        ("--time=nan", "not a positive number"),
        ("--strategy=lucky", "default, random, exhaustive"),
        ("--list", "either"),
        ("--device=cuda", "--device=emulator"),
    ],
)
def test_bad_flag(tools: Tools, flag: str, complaint: str) -> None:
    assert complaint in tools.refuse("conv-tune", tools.write(layers.conv()), flag)
