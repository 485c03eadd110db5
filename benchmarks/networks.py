"""ResNet-50 and ViT-B/16 in plain PyTorch, so that a GPU's host needs no other package."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_CLASSES = 1000


def _conv_norm(channels: int, outputs: int, taps: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(channels, outputs, taps, stride, taps // 2, bias=False)
    # PyTorch's default would let the signal die out, and any result would then agree.
    nn.init.kaiming_normal_(conv.weight, nonlinearity="linear")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(_conv_norm(channels, width, 1), nn.ReLU()),
            *(_conv_norm(width, width, 3, stride), nn.ReLU()),
            _conv_norm(width, 4 * width, 1),
        )
        is_same = channels == 4 * width
        self.skip = nn.Identity() if is_same else _conv_norm(channels, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.skip(x))


def resnet(depths: Sequence[int] = (3, 4, 6, 3), width: int = 64) -> nn.Module:
    layers = [_conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(_Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, _CLASSES)
    return nn.Sequential(*layers, *head)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


class VisionTransformer(nn.Module):
    def __init__(self, side: int, depth: int = 12, width: int = 768, heads: int = 12) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 1 + (side // 16) ** 2, width))
        self.blocks = nn.Sequential(*(_Block(width, heads) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, _CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        tokens = [self.token.expand(len(images), -1, -1), self.patches(images).flatten(2).mT]
        logits: Tensor = self.head(self.blocks(torch.cat(tokens, 1) + self.positions)[:, 0])
        return logits
