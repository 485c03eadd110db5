"""Draws programs at random, for the property tests."""

from programs import Attention, Conv, Gated, Matmul


def precision(draw):
    dtype = draw.choice(["f16", "f16", "bf16", "f32"])
    return {"dtype": dtype, "precision": "tf32" if dtype == "f32" and draw.random() < 0.4 else None}


def random_conv(draw, depthwise=False):
    rank = draw.choice([1, 2, 2, 2, 2, 3])
    axes, types = "dhw"[-rank:], precision(draw)
    layouts = [f"nc{axes}", f"n{axes}c"]
    groups = draw.choice([3, 8, 12, 32, 40] if depthwise else [1, 1, 1, 1, 2, 3, 4])

    def each(values, count=rank):
        return tuple(draw.choice(values) for _ in range(count))

    while True:
        conv = Conv(
            batch=draw.randint(1, 3),
            channels=groups * draw.choice([1] if depthwise else [1, 2, 3, 4, 6, 8, 16, 17, 32, 64]),
            outputs=groups * draw.choice([1, 1, 1, 2] if depthwise else [1, 3, 8, 12, 32, 33, 72]),
            image=each(range(1, {1: 90, 2: 20, 3: 8}[rank])),
            kernel=each([1, 1, 2, 3, 3, 5, 7]),
            layout=draw.choice(layouts),
            result_layout=draw.choice(layouts),
            filter_layout=draw.choice([f"o{axes}i", "".join(draw.sample("oi" + axes, rank + 2))]),
            result_dtype=draw.choice([None, None, "f32"]),
            strides=each([1, 1, 1, 2, 3]),
            dilations=each([1, 1, 1, 2]),
            pads=each([-1, 0, 0, 0, 1, 1, 2, 3], 2 * rank),
            groups=groups,
            bias=draw.random() < 0.5,
            finite_inputs=draw.random() < 0.5,
            **types,
        )
        if min(conv.positions) > 0:
            return conv


def random_matmul(draw):
    batches = [(), (), (1,), (3,), (2, 1), (2, 3)]
    return Matmul(
        *(draw.choice([1, 5, 8, 16, 40, 64, 67, 128, 200]) for _ in range(3)),
        a_batch=draw.choice(batches),
        b_batch=draw.choice(batches),
        transpose_a=draw.random() < 0.5,
        transpose_b=draw.random() < 0.5,
        bias=draw.random() < 0.5,
        **precision(draw),
    )


def random_attention(draw):
    batch, key_heads = draw.randint(1, 2), draw.randint(1, 2)
    heads = (key_heads * draw.choice([1, 1, 2, 3, 8]), key_heads)
    lengths = (draw.choice([1, 2, 16, 37, 70]), draw.choice([1, 7, 64, 100, 150]))
    width = draw.choice([1, 5, 8, 20, 32, 64, 72, 128])
    return Attention(
        batch,
        heads,
        lengths,
        (width, draw.choice([width, width, 1, 12, 48])),
        layout=draw.choice(["bhld", "blhd"]),
        scale=draw.choice([None, None, None, 0.25, -0.125, 0.0]),
        softcap=draw.choice([None, None, None, 2.0, 128.0]),
        causal=draw.choice([None, "top_left", "bottom_right"]),
        window=draw.choice([None, None, None, (0, 0), (20, 0), (5, 40), (2**40, 3)]),
        mask=draw.choice([None, None, None, "i1", "i1", "f32", "f16"]),
        mask_shape=(*(draw.choice([1, n]) for n in (batch, heads[0], lengths[0])), lengths[1]),
        kv_lengths=draw.choice(
            [None, None, [draw.randint(-2, lengths[1] + 2) for _ in range(batch)]]
        ),
        **precision(draw),
    )


def with_rows(draw, conv):
    """Mostly channels first, and as often with rows of whole vectors as not."""
    if draw.random() < 0.75:
        conv.layout = f"nc{conv.axes}"
    if draw.random() < 0.6:
        conv.image = (*conv.image[:-1], 8 * (conv.image[-1] // 8 + 1))
    return conv


def random_stem(draw):
    conv = with_rows(draw, random_conv(draw))
    while len(conv.image) == 1:
        conv = with_rows(draw, random_conv(draw))
    conv.dtype, conv.precision = draw.choice(["f16", "bf16"]), None
    conv.groups, conv.channels, conv.outputs = 1, draw.choice([1, 2, 3, 3, 5]), draw.choice([5, 32])
    conv.layout = draw.choice([f"nc{conv.axes}", f"n{conv.axes}c"])
    conv.bias, conv.finite_inputs, conv.result_dtype = False, False, "f32"
    return conv


def for_tma(draw, program, *extents):
    """Mostly what tensor cores and TMA can take: their types, and channels in whole vectors."""
    program.precision = "tf32" if program.dtype == "f32" else None
    if draw.random() < 0.8:
        for name in extents:
            setattr(
                program, name, draw.choice([16, 32, 48, 64, 128]) * getattr(program, "groups", 1)
            )
    return program


def product_for_tma(draw):
    """A convolution or a matmul with many tiles, whose operands TMA can fetch."""
    dtype, outputs = draw.choice(["f16", "bf16"]), draw.choice([16, 40, 64, 136, 256])
    image = draw.choice([(8, 8), (8, 16), (7, 9), (16, 12)])
    conv = Conv(draw.randint(2, 6), 32, outputs, image, (3, 3), dtype, pads=(1,) * 4, bias=True)
    conv.result_layout = draw.choice(["nhwc", "nhwc", "nchw"])
    rows, terms = draw.choice([200, 512, 700]), draw.choice([8, 72, 256])
    matmul = Matmul(rows, outputs, terms, dtype, draw.choice([(), (3,)]))
    return draw.choice([conv, Gated(conv), matmul, matmul, Gated(matmul)])
