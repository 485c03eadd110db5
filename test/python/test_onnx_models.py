"""Whole networks, from their ONNX files. The pretrained ones come from Hugging Face."""

import re
import warnings

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download

from harness import BUILD, ROOT
from networks import NETWORKS, detector, unet, vae_decoder
from onnx_harness import assert_same, by_onnxruntime, launches, run


def export(tools, model, inputs, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, tuple(inputs), tools.folder / "model.onnx", **keywords)
    return tools.folder / "model.onnx"


@torch.no_grad()
def check(tools, path, model, inputs, *flags, tolerance=1e-4):
    got = run(tools, path, [each.numpy() for each in inputs], *flags)
    assert_same(got, [model(*inputs).numpy()], tolerance)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_matches_pytorch(tools, network):
    """From the exporter of today, which saves external data."""
    torch.manual_seed(0)
    model, inputs = network()
    path = export(tools, model, inputs)
    check(tools, path, model, inputs)
    check(tools, path, model, inputs, "--precision=f16", "--target=h100", tolerance=1e-2)
    if network in {unet, vae_decoder}:
        for precision in "f32", "f16":
            kernels = launches(tools, path, "--target=h100", f"--precision={precision}")
            assert not [name for name in kernels if "copy" in name]


@pytest.mark.parametrize("network", [detector, unet, vae_decoder])
def test_the_older_exporter_with_run_time_sizes(tools, network):
    torch.manual_seed(0)
    model, inputs = network()
    names = [f"x{index}" for index in range(len(inputs))]
    axes = {name: {0: "batch"} for name in names} | {"x0": {0: "batch", 2: "height", 3: "width"}}
    path = export(
        tools, model, inputs, dynamo=False, opset_version=14, input_names=names, dynamic_axes=axes
    )
    others = [inputs[0][:1].transpose(2, 3).repeat(1, 1, 1, 2), *(x[:1] for x in inputs[1:])]
    check(tools, path, model, others)


def test_minilm_matches_onnxruntime(tools):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 9))
    inputs = [ids, np.int64(np.arange(9) < [[9], [6]]), np.zeros_like(ids)]
    wanted = by_onnxruntime(path, inputs)
    assert_same(run(tools, path, inputs), wanted, 1e-4)
    assert_same(run(tools, path, inputs, "--precision=f16"), wanted, 1e-2)
    kernels = launches(tools, path, "--precision=f16")
    assert (kernels.count("attention"), sum("norm" in name for name in kernels)) == (6, 13)


@torch.no_grad()
def test_the_readmes_classifier(tools):
    commands = re.search(r"## From ONNX.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[
        1
    ]
    (tools.folder / "build").symlink_to(BUILD)
    (tools.folder / "examples").symlink_to(ROOT / "examples")
    rows, columns = np.indices((224, 224))
    board = 255 * ((rows // 28 + columns // 28) % 2)
    picture = np.stack([board, board, rows], -1).astype(np.uint8)
    (tools.folder / "picture.ppm").write_bytes(b"P6\n# A board\n224 224\n255\n" + picture.tobytes())
    printed = tools.succeed("bash", "-e", stdin=re.sub(r".*# needs a GPU", "", commands))

    image = (picture / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    wanted = 100 * model(torch.tensor(image).float().permute(2, 0, 1)[None])[0].softmax(0)
    found = re.findall(r"class (\d+): (.*)%", printed)
    assert (len(found), int(found[0][0])) == (5, wanted.argmax())
    for number, share in found:
        assert float(share) == pytest.approx(wanted[int(number)].item(), abs=0.3)
