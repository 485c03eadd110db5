"""The benchmarks' whole networks."""

import itertools
import sys
from types import SimpleNamespace

import pytest
import timm
import torch
import torch._inductor.freezing
from diffusers.models.autoencoders.vae import Decoder

import convopt
from benchmarks import archive, compare_models, models, networks, run
from benchmarks.timing import Bench
from convopt import backend
from harness import BUILD, PATIENCE, ROOT


def test_the_networks_are_the_published_ones():
    with torch.device("meta"):
        vae = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), layers_per_block=2)
        pairs = [
            (networks.vae_decoder(), vae),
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
    stages = archive.load(tools.folder / "qualify.zip")["stages"]
    [first], [(name, record)] = stages["untuned-models"].values(), stages["models"].items()
    assert list(first["contenders"]) == ["convopt-packed", "inductor-frozen"]
    contenders = record["contenders"]
    assert name == "vit_b16_batch128"
    assert list(contenders) == ["convopt", "convopt-packed", "inductor", "inductor-frozen", "eager"]
    assert not any("time" in facts for facts in contenders.values())
    for facts in map(contenders.get, models.CONTESTS):
        assert (facts["calls"], facts["layers"]) == (1, 11)
        assert facts["origins"].keys() - {"fixed"} == {"predicted"}
    assert len(record["tuning"]["trials_by_op"]) == 6


def test_every_model_is_saved_untuned_before_any_is_tuned(tools, capsys):
    def call(_, method, *arguments):
        if method == "describe":
            return {"device": "a GPU"}
        if method == "list_subgraphs":
            raise KeyboardInterrupt
        return {"contenders": {who: {"time": {"seconds": 0.002}} for who in arguments[-1]}}

    options = run.Options(tools.folder / "qualify.zip", True, False, 1, None, None)
    with pytest.raises(KeyboardInterrupt):
        run.Run(options, SimpleNamespace(call=call), tools.folder).take_models(models.MODELS, True)
    [table] = models.figures(archive.load(options.archive))
    assert [name for name in models.MODELS if name in table] == list(models.MODELS)
    assert capsys.readouterr().out.count("convopt-packed 2.000 ms") == len(models.MODELS)


@pytest.mark.parametrize("batch", [1, 128])
@torch.no_grad()
def test_resnet50_takes_at_most_50_launches_on_an_h100(monkeypatch, batch):
    # It is only compiled.
    monkeypatch.setattr(convopt.Function, "__call__", lambda *_: torch.empty(batch, 1000).half())
    torch.compiler.reset()
    form = {"dtype": torch.float16, "memory_format": torch.channels_last}
    options = {"pack_weights": True, "target": "h100"}
    model = torch.compile(networks.resnet().eval().to(**form), backend="convopt", options=options)
    model(torch.empty(batch, 3, 224, 224, **form))
    [whole] = backend.subgraphs()
    assert len(whole.function.explain()["functions"][0]["launches"]) <= 50


@pytest.mark.parametrize("network", ["vae_decoder", "detector"])
@torch.no_grad()
def test_a_toy_is_one_call_and_agrees_with_eager(network):
    torch.compiler.reset()
    backend.clear_report()
    model, images = compare_models._build(models.Model(network, 1), torch.device("cpu"))
    got = torch.compile(model, backend="convopt", fullgraph=True)(images)
    assert compare_models._coverage()["calls"] == 1
    compare_models._warm_up_and_check(network, lambda: got, model.float()(images.float()))


def test_eager_is_captured_after_every_compiler_has_recorded_its_graph(monkeypatch):
    def compile_(network, images, backend, options):
        def call():
            events.append((backend, options.get("pack_weights") or options.get("freezing")))
            return network(images)

        return call

    class Watched(Bench):
        def capture(self, call):
            events.append("capture")
            return call

    events = []
    monkeypatch.setattr(compare_models, "_compile", compile_)
    monkeypatch.setattr(compare_models, "take_turns", lambda _: {})
    compare_models.compare(models.MODELS["resnet50_batch1"], Watched(), None, True)
    compilers = [(name, packs) for name in ("convopt", "inductor") for packs in (None, True)]
    assert [event for event, _ in itertools.groupby(events)] == [*compilers, "capture"]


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


def test_the_tables_compare_like_with_like():
    seconds = {"convopt": 0.004, "inductor": 0.006, "eager": 0.009}
    seconds |= {"convopt-packed": 0.002, "inductor-frozen": 0.005}
    contenders = {name: {"time": {"seconds": value}} for name, value in seconds.items()}
    records = {"net": {"status": "passed", "contenders": contenders}, "other": {"status": "hung"}}
    tables = models.figures({"measured": True, "stages": {"models": records}})
    rows = [table.splitlines()[2].replace(" ", "") for table in tables]
    assert rows == ["|net|4.00|6.00|9.00|1.50|", "|net|2.00|5.00|2.50|"]
