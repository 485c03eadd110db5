"""torch.compile on one layer or a few: values, strides, and what is fused."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from backend_harness import (
    Model,
    assert_same,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    layers,
    left_to_inductor,
    unfused,
)
from convopt import backend


def assert_one_call(**kinds):
    assert [subgraph.layers for subgraph in backend.subgraphs()] == [kinds]
    assert (left_to_inductor(), unfused()) == ([], [])


CONVOLUTIONS = {
    "1-D": (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2), (2, 4, 11)),
    "3-D": (lambda: nn.Conv3d(2, 4, (1, 2, 3), padding=(0, 1, 1)), (1, 2, 3, 4, 5)),
    "depthwise": (lambda: nn.Conv2d(8, 8, 5, padding=2, groups=8), (2, 8, 6, 7)),
    "uneven padding": (lambda: nn.Conv2d(4, 6, (2, 4), padding="same", groups=2), (1, 4, 5, 6)),
    "no batch": (lambda: nn.Conv2d(3, 4, 3), (3, 6, 6)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 3, 5)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    make, shape = CONVOLUTIONS[name]
    check(make(), torch.randn(shape))
    assert_one_call(**{"conv_transpose" if name == "transposed" else "conv": 1})


def residual_block():
    def forward(m, x):
        y = m.norm2(m.conv2(F.relu(m.norm1(m.conv1(x)))))
        return F.relu(y + m.norm3(m.skip(x)))

    norms = {f"norm{index}": nn.BatchNorm2d(16) for index in (1, 2, 3)}
    conv1, conv2 = nn.Conv2d(8, 16, 3, 2, 1, bias=False), nn.Conv2d(16, 16, 3, padding=1)
    return Model(forward, conv1=conv1, conv2=conv2, skip=nn.Conv2d(8, 16, 1, 2), **norms)


@pytest.mark.parametrize(
    ("dtype", "memory_format"),
    [
        (torch.float32, torch.contiguous_format),
        (torch.float16, torch.channels_last),
        (torch.bfloat16, torch.contiguous_format),
    ],
)
def test_norms_activations_and_the_residual_are_fused(dtype, memory_format):
    x = torch.randn(2, 8, 6, 6).to(dtype, memory_format=memory_format)
    check(residual_block().to(dtype, memory_format=memory_format), x)
    assert_one_call(conv=3)
    assert "linalg.transpose" not in backend.subgraphs()[0].mlir


def test_activations_are_fused():
    activations = [
        *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.ReLU6()),
        *(nn.LeakyReLU(), nn.ELU(), nn.PReLU(), nn.Softplus(), nn.Sigmoid(), nn.Tanh()),
    ]
    branches = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), each) for each in activations)
    model = Model(lambda m, x: [branch(x) for branch in m.branches], branches=branches)
    check(model, 4 * torch.randn(2, 3, 8))
    assert_one_call(matmul=len(activations))


def test_a_norm_on_the_residual_is_fused():
    model = Model(
        lambda m, x: F.relu(m.conv(x) + m.norm(x)), conv=nn.Conv2d(8, 8, 1), norm=nn.BatchNorm2d(8)
    )
    check(model, torch.randn(2, 8, 4, 4))
    assert_one_call(conv=1)


def test_products():
    def products(a, b, c):
        return (
            a @ b,
            torch.addmm(c, a[0, 1], b[1].t().t(), beta=0.5, alpha=2),
            a[..., -3:, :] @ b[0],
        )

    check(products, torch.randn(2, 3, 5, 8), torch.randn(3, 8, 4), torch.randn(5, 4))
    assert layers() == {"matmul": 3}


@pytest.mark.parametrize("beta", [0, 1, 0.5])
def test_a_product_with_a_factor_of_zero_is_not_read(beta):
    a, b, c = torch.full((2, 3, 4), torch.nan), torch.ones(2, 4, 5), torch.ones(5)
    ours = compiled(
        lambda a, b, c: (
            torch.addmm(c, a[0], b[0], alpha=0, beta=beta),
            torch.baddbmm(c, a, b, alpha=0, beta=beta),
        )
    )
    assert_same(ours(a, b, c), (torch.full((3, 5), beta + 0.0), torch.full((2, 3, 5), beta + 0.0)))


COPIES = {
    "a clone": lambda y: (y, y.clone()),
    "two clones": lambda y: (y.clone(), y.clone()),
    "a view's clone": lambda y: (y.flatten(), y.mT.clone().mT, y[0].clone()),
    "other copies": lambda y: (y, y.repeat(1, 1, 1), torch.cat([y]), y.to(y.dtype, copy=True)),
    "idle arithmetic": lambda y: (y, y * 1, y + 0, y * torch.ones_like(y)),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("is_training", [False, True])
def test_copies_share_no_memory(name, is_training):
    model = Model(lambda m, x: COPIES[name](m.conv(x)), conv=nn.Conv1d(4, 4, 1))
    x = torch.randn(1, 4, 8)
    with torch.set_grad_enabled(is_training):
        results = compiled(model)(x)
        assert_same(results, model(x))
    assert len({each.untyped_storage().data_ptr() for each in results}) == len(results)


def test_idle_arithmetic_shares_no_memory_with_an_input():
    def function(m, x):
        return m.conv(x), x + torch.zeros_like(x), (m.conv.bias * torch.ones(4))[1:]

    model, x = Model(function, conv=nn.Conv1d(4, 4, 1)), torch.randn(1, 4, 8)
    with torch.no_grad():
        tensors = x, model.conv.bias, *check(model, x)(x)
    assert len({each.untyped_storage().data_ptr() for each in tensors}) == len(tensors)


def test_autocast_converts_the_weights_in_the_call():
    model = Model(lambda m, x: m.second(F.relu(m.first(x))), first=nn.Linear(8, 16))
    model.second = nn.Linear(16, 8)
    with torch.autocast("cpu", torch.bfloat16):
        check(model, torch.randn(3, 8, dtype=torch.bfloat16))
    assert_one_call(matmul=2)


def qkv(queries=(2, 4, 5, 16), keys=(2, 4, 7, 16), width=16, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for shape in (queries, keys, (*keys[:-1], width))]


def with_a_hidden_row(mask, hidden):
    mask[..., 1, :] = hidden
    return mask


ATTENTIONS = {
    "causal, more keys": lambda: (qkv(dtype=torch.float16), {"is_causal": True}),
    "causal, more queries": lambda: (qkv(keys=(2, 4, 3, 16)), {"is_causal": True, "scale": 0.3}),
    "grouped": lambda: (qkv(keys=(2, 2, 7, 16), dtype=torch.bfloat16), {"enable_gqa": True}),
    "boolean mask": lambda: (qkv(), {"attn_mask": with_a_hidden_row(torch.rand(5, 7) > 0.3, 0)}),
    "float mask": lambda: (
        qkv(width=8),
        {"attn_mask": with_a_hidden_row(torch.randn(2, 1, 5, 7), -torch.inf)},
    ),
    "three axes": lambda: (qkv((2, 5, 16), (2, 7, 16)), {"attn_mask": torch.randn(2, 5, 1)}),
    "five axes": lambda: (qkv((2, 3, 2, 5, 16), (2, 3, 2, 7, 16)), {}),
    "shared queries": lambda: (qkv(queries=(1, 1, 5, 16)), {}),
    "shared keys": lambda: (qkv(keys=(1, 1, 7, 16)), {}),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name):
    tensors, keywords = ATTENTIONS[name]()
    check(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, **keywords), *tensors)
    assert_one_call(attention=1)


def self_attention():
    def forward(m, x):
        batch, length, width = x.shape
        q, k, v = m.qkv(x).reshape(batch, length, 3, 2, width // 2).permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + m.out(attended.transpose(1, 2).reshape(batch, length, width))
        return x + m.down(F.gelu(m.up(x)))

    sizes = {"qkv": (16, 48), "out": (16, 16), "up": (16, 24), "down": (24, 16)}
    return Model(forward, **{name: nn.Linear(*size) for name, size in sizes.items()})


def test_a_transformer_block_is_one_call_with_no_copy():
    check(self_attention(), torch.randn(2, 5, 16))
    assert_one_call(matmul=4, attention=1)


def test_pytorchs_own_encoder_layer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    # It is an error if AOTAutograd cannot cache the graph.
    with torch._functorch.config.patch(strict_autograd_cache=True):
        check(lambda x: layer(x, src_key_padding_mask=padding), torch.randn(2, 5, 16))
    assert (layers(), backend.fallbacks()) == ({"matmul": 4, "attention": 1, "norm": 2}, [])


def test_inductor_keeps_the_work_that_would_not_fuse():
    def forward(m, x):
        y = m.first(x)
        # One cycle through Inductor, and one edge that is ours throughout.
        sums = y.cumsum(1)
        return m.third(m.second(y) + sums), torch.cos(sums) + 1

    convs = {name: nn.Conv2d(8, 8, 1) for name in ("first", "second", "third")}
    check(Model(forward, **convs), torch.randn(2, 8, 4, 4))
    assert [subgraph.layers["conv"] for subgraph in backend.subgraphs()] == [1, 2]
    assert {"aten.cumsum", "aten.cos"} <= set(left_to_inductor())
    assert unfused() == []


def test_views_are_read_where_they_lie():
    conv = nn.Conv2d(4, 6, 3)
    wide = torch.randn(2, 8, 7, 13)
    views = wide[:, 1:5, :, 1::2], wide[:1, :4].expand(2, -1, -1, -1), wide[:, :4].transpose(2, 3)
    check(lambda *images: [conv(image) for image in images], *views)
    assert layers() == {"conv": 3}
    assert (left_to_inductor(), unfused()) == ([], [])


def test_outputs_have_eagers_strides():
    def forward(m, x):
        y = m.conv(x)
        shuffled = F.pixel_shuffle(m.conv(x + 0), 2)
        return y.permute(0, 2, 3, 1), y[:, ::2], y.flatten(2).mT, shuffled, m.linear(y).mT

    model = Model(forward, conv=nn.Conv2d(4, 8, 3), linear=nn.Linear(4, 3))
    check(model, torch.randn(2, 4, 5, 6))
    check(model, torch.randn(2, 4, 5, 6).to(memory_format=torch.channels_last))


def test_an_empty_batch():
    check(residual_block(), torch.randn(0, 8, 6, 6))


class TestSymbolicSizes:
    @staticmethod
    def check_one_compile(model, *shapes):
        ours = check(model, torch.randn(shapes[0]), dynamic=True)
        with torch.compiler.set_stance("fail_on_recompile"), torch.no_grad():
            for x in map(torch.randn, shapes[1:]):
                torch.testing.assert_close(ours(x), model(x))

    def test_images(self):
        self.check_one_compile(residual_block(), (2, 8, 6, 7), (3, 8, 9, 4), (5, 8, 12, 12))
        assert_one_call(conv=3)

    def test_sequences(self):
        self.check_one_compile(self_attention(), (2, 5, 16), (3, 70, 16))
        assert_one_call(matmul=4, attention=1)

    def test_transposed_with_output_padding(self):
        self.check_one_compile(nn.ConvTranspose2d(4, 2, 3, 2, 0, 1), (2, 4, 3, 5), (3, 4, 6, 2))
        assert_one_call(conv_transpose=1)

    def test_a_size_that_no_tensor_tells(self):
        def forward(m, x):
            tokens = m.linear(x.flatten(2).mT.cumsum(1))
            return m.conv(tokens.mT.unflatten(2, x.shape[2:]))

        model = Model(forward, linear=nn.Linear(4, 8), conv=nn.Conv2d(8, 3, 3))
        self.check_one_compile(model, (2, 4, 5, 6), (3, 4, 7, 4))
        assert [subgraph.layers for subgraph in backend.subgraphs()] == [{"matmul": 1, "conv": 1}]

    def test_an_image_flattened_for_a_linear_layer(self):
        model = nn.Sequential(nn.Conv2d(4, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(96, 5))
        self.check_one_compile(model, (2, 4, 7, 9), (3, 4, 8, 10))
        assert (layers(), backend.fallbacks()) == ({"conv": 1, "matmul": 1}, [])

    def test_a_marked_maximum_bounds_the_size(self):
        x = torch.randn(3, 8)
        torch._dynamo.mark_dynamic(x, 0, min=2, max=32)
        check(nn.Linear(8, 4), x)
        [function] = backend.subgraphs()[0].function.explain()["functions"]
        assert [size["max"] for size in function["sizes"]] == [32]

    def test_a_filter_that_is_an_argument(self):
        check(F.conv2d, torch.randn(2, 4, 7, 8), torch.randn(5, 4, 3, 3), dynamic=True)
        assert_one_call(conv=1)
