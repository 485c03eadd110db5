"""The shapes that are measured. Unless it says otherwise, each is f16 and channels-last."""

from dataclasses import replace
from typing import Any

from .shapes import Attention, Convolution, Extents, Matmul, Shape

# The twelve layers of "Im2win: An Efficient Convolution Paradigm on GPU" (arXiv 2306.14316), at
# batch 128 and without padding. Layer 4 has the 64 input channels of its authors' CPU benchmark.
# Here and below: channels in, channels out, image side, kernel side, stride.
TWELVE_LAYERS = [
    (3, 96, 227, 11, 4),
    (3, 96, 231, 11, 4),
    (3, 64, 227, 7, 2),
    (64, 64, 224, 7, 2),
    (96, 256, 24, 5, 1),
    (256, 512, 12, 3, 1),
    (3, 64, 224, 3, 1),
    (64, 128, 112, 3, 1),
    (64, 64, 56, 3, 1),
    (128, 128, 28, 3, 1),
    (256, 256, 14, 3, 1),
    (512, 512, 7, 3, 1),
]

# Every distinct convolution of ResNet-50.
_RESNET50 = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 1, 1),
    (64, 64, 56, 3, 1),
    (64, 256, 56, 1, 1),
    (256, 64, 56, 1, 1),
    (256, 128, 56, 1, 1),
    (128, 128, 56, 3, 2),
    (128, 512, 28, 1, 1),
    (256, 512, 56, 1, 2),
    (512, 128, 28, 1, 1),
    (128, 128, 28, 3, 1),
    (512, 256, 28, 1, 1),
    (256, 256, 28, 3, 2),
    (256, 1024, 14, 1, 1),
    (512, 1024, 28, 1, 2),
    (1024, 256, 14, 1, 1),
    (256, 256, 14, 3, 1),
    (1024, 512, 14, 1, 1),
    (512, 512, 14, 3, 2),
    (512, 2048, 7, 1, 1),
    (1024, 2048, 14, 1, 2),
    (2048, 512, 7, 1, 1),
    (512, 512, 7, 3, 1),
]


def _conv(
    name: str, batch: int, channels: tuple[int, int], image: Extents, kernel: Extents, **rest: Any
) -> Convolution:
    """Padded so that stride 1 keeps the image's size."""
    rest.setdefault("padding", tuple((taps - 1) // 2 for taps in kernel))
    return Convolution(
        name=name, batch=batch, channels=channels, image=image, kernel=kernel, **rest
    )


def _paper(dtype: str, layout: str) -> list[Shape]:
    common = {"dtype": dtype, "channels_last": layout == "nhwc", "padding": (0, 0)}
    return [
        _conv(f"conv{i:02}_{dtype}_{layout}", 128, (c, k), (h, h), (r, r), stride=s, **common)
        for i, (c, k, h, r, s) in enumerate(TWELVE_LAYERS, start=1)
    ]


def _resnet50() -> list[Shape]:
    return [
        _conv(f"resnet50_c{c}_k{k}_h{h}_r{r}_s{s}", 128, (c, k), (h, h), (r, r), stride=s)
        for c, k, h, r, s in _RESNET50
    ]


def _depthwise() -> list[Shape]:
    large = [
        _conv("unireplknet_dw13", 64, (256, 256), (14, 14), (13, 13), groups=256),
        _conv("replknet_dw31", 64, (128, 128), (56, 56), (31, 31), groups=128),
    ]
    large = [replace(shape, channels_last=False) for shape in large]
    return [
        _conv("convnext_dw7", 128, (96, 96), (56, 56), (7, 7), groups=96, bias=True),
        _conv("inceptionnext_dw1x11", 128, (24, 24), (28, 28), (1, 11), groups=24),
        *large,
        *(replace(shape, name=f"{shape.name}_finite", finite_inputs=True) for shape in large),
    ]


def _others() -> list[Shape]:
    middle = _conv("resnet50_c128_h28", 128, (128, 128), (28, 28), (3, 3))
    return [
        _conv("resnet50_batch1_c256_h14", 1, (256, 256), (14, 14), (3, 3)),
        _conv("resnet50_batch1_c512_h7", 1, (512, 512), (7, 7), (3, 3)),
        replace(middle, name="simt_c128_h28", dtype="f32"),
        replace(middle, name="resnet50_filter_grad_c128_h28", op="conv_filter_grad"),
        _conv("plksr_17x17", 1, (16, 16), (360, 640), (17, 17), channels_last=False),
        _conv("espcn_5x5", 1, (1, 64), (360, 640), (5, 5), channels_last=False, bias=True),
        _conv("resnext_grouped", 128, (256, 256), (28, 28), (3, 3), groups=32),
        _conv("video_vae_3d", 1, (128, 128), (16, 64, 64), (3, 3, 3), dtype="bf16", bias=True),
        _conv("unet_upsample", 16, (256, 128), (64, 64), (4, 4), stride=2, op="conv_transpose"),
        Matmul(name="hgemm_4096", m=4096, n=4096, k=4096),
    ]


def _odd() -> list[Shape]:
    """Few or awkward channels, and odd images."""
    layers = [
        _conv("inception_stem", 64, (3, 32), (299, 299), (3, 3), stride=2, padding=(0, 0)),
        _conv("inception_c80", 64, (80, 192), (73, 73), (3, 3), padding=(0, 0)),
        _conv("yolo_stem", 16, (3, 32), (640, 640), (6, 6), stride=2),
        _conv("yolo_c32_s2", 16, (32, 64), (320, 320), (3, 3), stride=2),
        _conv("esrgan_c64_k32", 1, (64, 32), (512, 512), (3, 3)),
        _conv("hrnet_c18", 16, (18, 18), (128, 256), (3, 3)),
        _conv("regnet_groups_of_24", 64, (216, 216), (28, 28), (3, 3), groups=9),
        _conv("conformer_dw31", 32, (512, 512), (400,), (31,), groups=512),
        _conv("hifigan_up8", 4, (256, 128), (2048,), (16,), stride=8, op="conv_transpose"),
    ]
    gradients = [
        _conv("stem_filter_grad", 64, (3, 64), (224, 224), (7, 7), stride=2),
        _conv("resnext_filter_grad", 64, (256, 256), (28, 28), (3, 3), groups=32),
    ]
    layers += [replace(shape, op="conv_filter_grad") for shape in gradients]
    return [
        replace(shape, name=f"{shape.name}_{layout}", channels_last=layout == "last")
        for shape in layers
        for layout in ("first", "last")
    ]


def _attention() -> list[Shape]:
    # 16,384 tokens of 2,048 features, divided in different ways.
    square = [
        Attention(
            name=f"attention_d{width}_l{length}{'_causal' if causal else ''}",
            batch=16384 // length,
            heads=(2048 // width, 2048 // width),
            lengths=(length, length),
            width=width,
            causal=causal,
        )
        for width in (64, 128)
        for length in (2048, 16384)
        for causal in (False, True)
    ]
    grouped: dict[str, Any] = {"dtype": "bf16", "heads": (32, 8), "width": 128, "layout": "blhd"}
    vision: dict[str, Any] = {"batch": 128, "heads": (12, 12), "width": 64, "layout": "blhd"}
    return [
        *square,
        Attention(name="attention_vit_b16", lengths=(197, 197), **vision),
        Attention(name="attention_gqa_prefill", lengths=(8192, 8192), causal=True, **grouped),
        Attention(name="attention_gqa_decode", lengths=(1, 16384), **grouped),
    ]


SUITES: dict[str, list[Shape]] = {
    "im2win-f32-nchw": _paper("f32", "nchw"),
    "im2win-f16-nchw": _paper("f16", "nchw"),
    "im2win-f16-nhwc": _paper("f16", "nhwc"),
    "resnet50": _resnet50(),
    "depthwise": _depthwise(),
    "others": _others(),
    "odd": _odd(),
    "attention": _attention(),
}
# The layers as the paper ran them, which is also where it took its optimisations away.
ABLATED = SUITES["im2win-f32-nchw"]
SHAPES = {shape.name: shape for shapes in SUITES.values() for shape in shapes}
