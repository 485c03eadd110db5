"""Pretrained models through torch.compile, on the emulator. They come from Hugging Face's hub."""

import re

import pytest
import timm
import torch
import transformers
from torch import nn

import convopt
from backend_harness import (
    assert_same,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    launches,
    layers,
    left_to_inductor,
    plans,
    unfused,
)
from convopt import backend
from networks import NETWORKS, unet, vae_decoder


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@torch.no_grad()
def run(model, image, apart=()):
    """Checks the result, and that our kernels ran, each once."""
    ours = compiled(model)
    got, wanted = ours(image), model(image)
    assert_same(got, wanted, tolerance=1e-4)
    assert (backend.fallbacks(), unfused()) == ([], list(apart))
    functions = (each.function.explain()["functions"][0] for each in backend.subgraphs())
    assert launches(ours, image) == sum(len(function["launches"]) for function in functions)


def test_resnet18():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    run(model, torch.randn(1, 3, 224, 224))
    assert count(model, nn.Conv2d) == 20
    [whole] = backend.subgraphs()
    assert whole.layers == {"conv": 20, "pool": 1, "reduce": 1, "matmul": 1}
    assert left_to_inductor() == []


def test_a_vision_transformer():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    # The top left corner of an image, since the whole takes the emulator a minute.
    embeddings = model.vit.embeddings
    embeddings.position_embeddings = nn.Parameter(embeddings.position_embeddings[:, :4])
    embeddings.image_size = embeddings.patch_embeddings.image_size = (16, 48)
    # The class token is copied in front of the patches, and then the positions are added.
    apart = ["main_copy", "main_elementwise"]
    run(lambda image: model(image).logits, torch.randn(1, 3, 16, 48), apart)
    linears = count(model, nn.Linear)
    assert layers() == {"conv": 1, "concat": 1, "attention": 12, "matmul": linears, "norm": 25}
    assert len(backend.subgraphs()) == 1


def test_swin_attention_is_fused():
    """Its second block's windows are shifted, and so have a mask."""
    sizes = {"img_size": 32, "window_size": 4, "embed_dim": 16, "depths": [2], "num_heads": [2]}
    model = timm.models.SwinTransformer(num_classes=4, **sizes).eval()
    for name, parameter in model.named_parameters():
        if "relative_position" in name:
            nn.init.normal_(parameter)
    check(model, torch.randn(2, 3, 32, 32))
    assert (layers()["attention"], backend.fallbacks()) == (2, [])


@pytest.mark.parametrize("projects_linearly", [False, True])
@torch.no_grad()
def test_no_kernel_of_a_unet_only_copies(projects_linearly):
    model, (x, steps, text) = unet(use_linear_projection=projects_linearly)
    model, inputs = model.half(), (x.half(), steps, text.half())
    ours = compiled(model, options={"pack_weights": True, "target": "h100"})
    assert_same(ours(*inputs), model(*inputs), 1e-2)
    [plan] = plans()
    assert not [each for each in plan["launches"] if re.search("copy|pack", each["kernel"])]


@pytest.mark.parametrize("network", NETWORKS)
@torch.no_grad()
def test_a_whole_network_is_one_call(tools, network):
    model, inputs = network()
    wanted = model(*inputs)
    assert_same(compiled(model)(*inputs), wanted, 1e-4)
    assert (len(backend.subgraphs()), left_to_inductor()) == (1, [])
    if network in {unet, vae_decoder}:
        assert not [name for name in unfused() if "copy" in name]

    convopt.export(torch.export.export(model, tuple(inputs)), tools.folder / "model.mlir")
    exported = convopt.compile(tools.folder / "model.mlir", device="emulator")
    assert_same(exported(*inputs), wanted.contiguous(), 1e-4)
