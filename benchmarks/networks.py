"""The networks that are timed, in plain PyTorch, so that a GPU's host needs no other package."""

from collections.abc import Callable, Sequence
from itertools import pairwise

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


def _norm_conv(channels: int, outputs: int, groups: int) -> nn.Sequential:
    norm = nn.GroupNorm(groups, channels, eps=1e-6)
    return nn.Sequential(norm, nn.SiLU(), nn.Conv2d(channels, outputs, 3, padding=1))


class _Residual(nn.Module):
    def __init__(self, channels: int, outputs: int, groups: int) -> None:
        super().__init__()
        halves = _norm_conv(channels, outputs, groups), _norm_conv(outputs, outputs, groups)
        self.body = nn.Sequential(*halves)
        self.skip = nn.Identity() if channels == outputs else nn.Conv2d(channels, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.skip(x), self.body(x))


class _PixelAttention(nn.Module):
    """One head, as wide as the image has channels."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels, eps=1e-6)
        self.q, self.k, self.v, self.projection = (nn.Linear(channels, channels) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2).unsqueeze(1)
        q, k, v = self.q(pixels), self.k(pixels), self.v(pixels)
        attended = self.projection(functional.scaled_dot_product_attention(q, k, v))
        return torch.add(x, attended.squeeze(1).transpose(1, 2).reshape(x.shape))


def vae_decoder(widths: Sequence[int] = (512, 512, 256, 128), groups: int = 32) -> nn.Module:
    """Stable Diffusion's, from a latent of four channels."""
    first = widths[0]
    layers = [nn.Conv2d(4, first, 3, padding=1), _Residual(first, first, groups)]
    layers += [_PixelAttention(first, groups), _Residual(first, first, groups)]
    for level, (channels, width) in enumerate(pairwise([first, *widths])):
        if level:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(channels, channels, 3, padding=1)]
        layers += [_Residual(inputs, width, groups) for inputs in (channels, width, width)]
    return nn.Sequential(*layers, _norm_conv(widths[-1], 3, groups))


def _conv_silu(channels: int, outputs: int, taps: int, stride: int = 1) -> nn.Sequential:
    return _conv_norm(channels, outputs, taps, stride).append(nn.SiLU())


class _CrossStage(nn.Module):
    """Half of the channels pass through blocks, and every block's result is kept."""

    def __init__(self, channels: int, outputs: int, depth: int = 1, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = outputs // 2, adds
        self.first = _conv_silu(channels, outputs, 1)
        self.blocks = nn.ModuleList(
            _conv_silu(half, half, 3).extend(_conv_silu(half, half, 3)) for _ in range(depth)
        )
        self.last = _conv_silu((2 + depth) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.adds else block(parts[-1]))
        joined: Tensor = self.last(torch.cat(parts, 1))
        return joined


class _PoolPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _conv_silu(channels, channels // 2, 1)
        self.last = _conv_silu(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        joined: Tensor = self.last(torch.cat(parts, 1))
        return joined


def _head(channels: int, outputs: int) -> nn.Module:
    layers = _conv_silu(channels, outputs, 3), _conv_silu(outputs, outputs, 3)
    return nn.Sequential(*layers, nn.Conv2d(outputs, outputs, 1))


class Detector(nn.Module):
    """Like YOLOv8n. It gives each cell's raw box and 80 scores, at three scales."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        fine, middle, coarse = scales = 4 * width, 8 * width, 16 * width

        def stage(outputs: int, depth: int) -> nn.Sequential:
            halving = _conv_silu(outputs // 2, outputs, 3, 2)
            return nn.Sequential(halving, _CrossStage(outputs, outputs, depth, adds=True))

        stem = nn.Sequential(_conv_silu(3, width, 3, 2), stage(2 * width, 1), stage(fine, 2))
        last = stage(coarse, 1).append(_PoolPyramid(coarse))
        self.backbone = nn.ModuleList([stem, stage(middle, 2), last])
        self.up = nn.ModuleList(_CrossStage(3 * each, each) for each in (middle, fine))
        self.halving = nn.ModuleList(_conv_silu(each, each, 3, 2) for each in (fine, middle))
        self.down = nn.ModuleList(_CrossStage(3 * each // 2, each) for each in (middle, coarse))
        self.boxes, self.scores = (
            nn.ModuleList(_head(each, outputs) for each in scales) for outputs in (64, 80)
        )

    def forward(self, x: Tensor) -> Tensor:
        levels = [x := stage(x) for stage in self.backbone]
        for level, stage in zip((1, 0), self.up, strict=True):
            doubled = functional.interpolate(levels[level + 1], scale_factor=2)
            levels[level] = stage(torch.cat([doubled, levels[level]], 1))
        for level, halve, stage in zip((1, 2), self.halving, self.down, strict=True):
            levels[level] = stage(torch.cat([halve(levels[level - 1]), levels[level]], 1))
        heads = zip(levels, self.boxes, self.scores, strict=True)
        return torch.cat([torch.cat([b(y), s(y)], 1).flatten(2) for y, b, s in heads], 2)


Maker = Callable[[], nn.Module]
# By name: the network and its input's channels and side, and then the same for a toy with the same
# kinds of layer.
NETWORKS: dict[str, tuple[tuple[Maker, int, int], tuple[Maker, int, int]]] = {
    "resnet50": ((resnet, 3, 224), (lambda: resnet([1], 8), 3, 32)),
    "vit_b16": (
        (lambda: VisionTransformer(224), 3, 224),
        (lambda: VisionTransformer(32, 1, 32, 2), 3, 32),
    ),
    "vae_decoder": ((vae_decoder, 4, 64), (lambda: vae_decoder([16, 8], 4), 4, 4)),
    "detector": ((Detector, 3, 640), (lambda: Detector(4), 3, 32)),
}
