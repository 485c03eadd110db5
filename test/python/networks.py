"""Whole networks at sizes that the emulator can run. Each gives a module and its inputs."""

import torch
from torch import nn
from torch.nn import functional

from backend_harness import Model


def _with_statistics(module):
    """A new batch norm changes nothing, and so would hide a mistake."""
    return Model(lambda m, *inputs: m.inner(*inputs), inner=module)


def resnet18():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), [
        torch.randn(1, 3, 64, 64)
    ]


def mobilenet_v3():
    from torchvision.models import mobilenet_v3_small

    return _with_statistics(mobilenet_v3_small(num_classes=10)), [torch.randn(2, 3, 64, 64)]


def vit():
    """Its first two layers, on the four patches of a corner."""
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", num_hidden_layers=2
    )
    embeddings = model.vit.embeddings
    embeddings.position_embeddings = nn.Parameter(embeddings.position_embeddings[:, :5].clone())
    embeddings.image_size = embeddings.patch_embeddings.image_size = 32, 32
    return Model(lambda m, x: m.vit(x).logits, vit=model), [torch.randn(2, 3, 32, 32)]


def _block(inputs, outputs, taps=1, stride=1):
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class _Split(nn.Module):
    """YOLOv8's C2f."""

    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.first, self.last = _block(inputs, outputs), _block(3 * half, outputs)
        self.inner = nn.Sequential(_block(half, half, 3), _block(half, half, 3))

    def forward(self, x):
        a, b = self.first(x).chunk(2, 1)
        return self.last(torch.cat([a, b, b + self.inner(b)], 1))


def detector():
    """Like YOLOv8: splits, a pyramid of pools, a path from the top down, and boxes from bins."""

    def forward(m, x):
        fine = m.stem(x)
        pools = [m.down(fine)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = m.pyramid(torch.cat(pools, 1))
        fine = m.neck(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1))
        heads = [
            head(level).flatten(2) for head, level in zip(m.heads, (fine, coarse), strict=True)
        ]
        bins, classes = torch.cat(heads, 2).split([32, 8], 1)
        boxes = m.expectation(bins.unflatten(1, (4, 8)).transpose(1, 2).softmax(1)).flatten(1, 2)
        return torch.cat([boxes, classes.sigmoid()], 1)

    members = {
        "stem": nn.Sequential(_block(3, 16, 3, 2), _block(16, 32, 3, 2), _Split(32, 32)),
        "down": _block(32, 16, 3, 2),
        "pyramid": _block(64, 32),
        "neck": _Split(64, 32),
        "heads": nn.ModuleList(nn.Conv2d(32, 40, 1) for _ in range(2)),
        "expectation": nn.Conv2d(8, 1, 1, bias=False),
    }
    return Model(forward, **members), [torch.randn(2, 3, 32, 48)]


def unet(**options):
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=32,
        attention_head_dim=2,
        **options,
    )
    inputs = [torch.randn(2, 4, 8, 8), torch.tensor([10, 500]), torch.randn(2, 7, 32)]
    return Model(lambda m, *inputs: m.unet(*inputs).sample, unet=model), inputs


def vae_decoder():
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        block_out_channels=(16, 32),
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        norm_num_groups=8,
    )
    return Model(lambda m, z: m.vae.decode(z).sample, vae=model), [torch.randn(2, 4, 8, 8)]


NETWORKS = [resnet18, mobilenet_v3, vit, detector, unet, vae_decoder]
