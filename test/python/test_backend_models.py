"""Pretrained models through torch.compile, on the emulator. They come from Hugging Face's hub."""

import timm
import torch
import transformers
from torch import nn

from backend_harness import (
    assert_same,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    launches,
    layers,
    left_to_inductor,
    unfused,
)
from convopt import backend


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@torch.no_grad()
def run(model, image):
    """Checks the result, and that our kernels ran, each once."""
    ours = compiled(model)
    got, wanted = ours(image), model(image)
    assert_same(got, wanted, tolerance=1e-4)
    assert (backend.fallbacks(), unfused()) == ([], [])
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
    run(lambda image: model(image).logits, torch.randn(1, 3, 16, 48))
    assert layers() == {"conv": 1, "attention": 12, "matmul": count(model, nn.Linear), "norm": 25}
    # Inductor joins the class token to the patches.
    assert len(backend.subgraphs()) == 2


def test_swin_attention_is_fused():
    """Its second block's windows are shifted, and so have a mask."""
    sizes = {"img_size": 32, "window_size": 4, "embed_dim": 16, "depths": [2], "num_heads": [2]}
    model = timm.models.SwinTransformer(num_classes=4, **sizes).eval()
    for name, parameter in model.named_parameters():
        if "relative_position" in name:
            nn.init.normal_(parameter)
    check(model, torch.randn(2, 3, 32, 32))
    assert (layers()["attention"], backend.fallbacks()) == (2, [])
