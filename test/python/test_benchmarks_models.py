"""The benchmarks' whole networks."""

import sys

import timm
import torch

from benchmarks import archive, models, networks
from harness import BUILD, ROOT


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
    flags = "models", "--device=emulator", "--only=vit*128", "--tune=0.01"
    environment = {"PYTHON": sys.executable, "CONVOPT_BUILD_DIR": str(BUILD)}
    output = tools.succeed(ROOT / "scripts/qualify", *flags, env=environment)
    assert "No speed is reported" in output
    [(name, record)] = archive.load(tools.folder / "qualify.zip")["stages"]["models"].items()
    assert (name, record["calls"], record["layers"]) == ("vit_b16_batch128", 4, 7)
    assert list(record["contenders"]) == ["convopt", *models.PEERS]
    assert not any("time" in facts for facts in record["contenders"].values())


def test_the_table_compares_with_the_best_peer():
    seconds = {"convopt": 0.004, "inductor": 0.006, "inductor-frozen": 0.005, "eager": 0.009}
    contenders = {name: {"time": {"seconds": value}} for name, value in seconds.items()}
    records = {"net": {"status": "passed", "contenders": contenders}, "other": {"status": "hung"}}
    [table] = models.figures({"measured": True, "stages": {"models": records}})
    assert table.splitlines()[2].replace(" ", "") == "|net|4.00|6.00|5.00|9.00|1.25|"
