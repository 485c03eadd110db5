"""The benchmarks' whole networks."""

import sys
from types import SimpleNamespace

import pytest
import timm
import torch
import torch._inductor.freezing

from benchmarks import archive, compare_models, models, networks
from harness import BUILD, PATIENCE, ROOT


def test_the_networks_are_the_published_ones():
    with torch.device("meta"):
        pairs = [
            (networks.resnet(), timm.create_model("resnet50")),
            (networks.VisionTransformer(224), timm.create_model("vit_base_patch16_224")),
        ]
    for pair in pairs:
        ours, theirs = (sorted(p.shape for p in model.parameters()) for model in pair)
        assert ours == theirs


def test_the_stage_runs_a_toy_under_every_compiler(tools):
    flags = "models", "--device=emulator", "--only=vit*128", "--tune=0.01", f"--timeout={PATIENCE}"
    environment = {"PYTHON": sys.executable, "CONVOPT_BUILD_DIR": str(BUILD)}
    output = tools.succeed(ROOT / "scripts/qualify", *flags, env=environment)
    assert "No speed is reported" in output
    [(name, record)] = archive.load(tools.folder / "qualify.zip")["stages"]["models"].items()
    assert (name, record["calls"], record["layers"]) == ("vit_b16_batch128", 4, 7)
    assert list(record["contenders"]) == ["convopt", *models.PEERS]
    assert not any("time" in facts for facts in record["contenders"].values())
    assert record["origins"].keys() - {"fixed"} == {"predicted"}
    assert len(record["tuning"]["trials_by_op"]) == 7


def test_the_frozen_peer_has_no_batch_norms(monkeypatch):
    class FrozenError(BaseException):
        """Saves generating the code."""

    def stop_after_freezing(*arguments):
        raise FrozenError(freeze(*arguments)[0].graph)

    freeze = torch._inductor.freezing.freeze
    monkeypatch.setattr(torch._inductor.freezing, "freeze", stop_after_freezing)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)).eval()
    with torch.no_grad(), pytest.raises(FrozenError) as caught:
        compare_models.compile_frozen(network, torch.randn(1, 3, 8, 8), {})
    torch.compiler.reset()
    [graph] = caught.value.args
    assert len(graph.find_nodes(op="placeholder")) == 1
    assert not any(word in str(graph) for word in ("sqrt", "aten.mul", "aten.sub", "batch_norm"))


@pytest.mark.parametrize(("ops", "seconds"), [(1, 5), (23, 115), (100, 160)])
def test_tuning_time_goes_with_the_ops_within_the_models_time(ops, seconds):
    def run_with(limit, tool, *arguments):
        flags.append(arguments[-1])
        return "{}\n" * ops

    def call(limit, method, *_):
        return ["one", "two"] if method == "list_subgraphs" else {}

    flags, tools, comparer = [], SimpleNamespace(run_with=run_with), SimpleNamespace(call=call)
    models.ModelJob(None, None, tools, comparer, 480, 5, flags.extend).run()
    assert float(flags[-1].removeprefix("--time=")) == seconds


def test_the_table_compares_with_the_best_peer():
    seconds = {"convopt": 0.004, "inductor": 0.006, "inductor-frozen": 0.005, "eager": 0.009}
    contenders = {name: {"time": {"seconds": value}} for name, value in seconds.items()}
    records = {"net": {"status": "passed", "contenders": contenders}, "other": {"status": "hung"}}
    [table] = models.figures({"measured": True, "stages": {"models": records}})
    assert table.splitlines()[2].replace(" ", "") == "|net|4.00|6.00|5.00|9.00|1.25|"
