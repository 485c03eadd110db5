"""Gradients through torch.compile."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import convopt
from backend_harness import (
    Model,
    assert_same,
    compiled,
    fresh_backend,  # noqa: F401
    layers,
)
from convopt import backend


def gradients(function, model, x):
    x = x.clone().requires_grad_()
    y = function(x)
    upstream = torch.linspace(-1, 1, y.numel()).view(y.shape)
    return y, torch.autograd.grad(y, [x, *model.parameters()], upstream)


def assert_same_gradients(ours, model, x):
    got, wanted = gradients(ours, model, x), gradients(model, model, x)
    assert_same(got[0], wanted[0])
    torch.testing.assert_close(got[1], wanted[1], rtol=1e-4, atol=1e-4)


def test_a_small_network_trains_as_in_pytorch():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(72, 5),
    )
    twin, ours = copy.deepcopy(model), compiled(model)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, twin)]
    for _ in range(3):
        x, labels = torch.randn(4, 3, 8, 8), torch.randint(5, (4,))
        for function, optimizer in zip((ours, twin), optimizers, strict=True):
            optimizer.zero_grad()
            F.cross_entropy(function(x), labels).backward()
            optimizer.step()
        assert_same([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert layers("forward") == {"conv": 2, "matmul": 1}
    assert layers("backward") == {"conv_transpose": 1, "conv_filter_grad": 2, "matmul": 2}
    assert backend.fallbacks() == []


LAYERS = {
    "1-D": (lambda: nn.Conv1d(4, 6, 3, 3, 2, 2, groups=2, bias=False), (2, 4, 12)),
    "3-D": (lambda: nn.Conv3d(2, 3, 2, (1, 2, 2), bias=False), (1, 2, 3, 4, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, bias=False), (2, 4, 3, 5)),
    "padded by its dilation": (
        lambda: nn.ConvTranspose1d(4, 2, 3, 1, 0, 1, bias=False, dilation=2),
        (2, 4, 5),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_convolutions_gradients(name):
    make, shape = LAYERS[name]
    layer = make()
    assert_same_gradients(compiled(layer), layer, torch.randn(shape))
    assert layers() == {"conv": 1, "conv_transpose": 1, "conv_filter_grad": 1}


def test_symbolic_sizes_compile_once():
    conv, linear = nn.Conv2d(4, 8, 3, 2, 1, bias=False), nn.Linear(8, 3, bias=False)
    model = Model(lambda m, x: m.linear(m.conv(x).permute(0, 2, 3, 1)), conv=conv, linear=linear)
    ours = compiled(model, dynamic=True)
    assert_same_gradients(ours, model, torch.randn(2, 4, 7, 10))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_gradients(ours, model, torch.randn(3, 4, 8, 5))
    assert layers("backward") == {"conv_transpose": 1, "conv_filter_grad": 1, "matmul": 2}
    assert backend.fallbacks() == []


def test_a_flattened_image_of_symbolic_size():
    conv, linear = nn.Conv2d(4, 8, 3, 2, bias=False), nn.Linear(96, 5, bias=False)
    model = nn.Sequential(conv, nn.Flatten(), linear)
    assert_same_gradients(compiled(model, dynamic=True), model, torch.randn(2, 4, 7, 9))
    assert backend.fallbacks() == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_transformer_trains_with_no_fallback(dtype):
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True, norm_first=True)
    model = Model(lambda m, x: m.layer(x, torch.empty(9, 9), is_causal=True), layer=layer)
    x = torch.randn(2, 9, 32)
    convopt.forget()
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        got, wanted = (gradients(f, model, x)[1] for f in (compiled(model), model))
    assert_same(got, wanted, tolerance=1e-4 if dtype == torch.float32 else 0.05)
    assert backend.fallbacks() == []
    assert sum("attention_grad" in source for source in convopt.sources()) == 2


@pytest.mark.parametrize("shape", [(5, 8), (3, 5, 8), (2, 3, 5, 8), (2, 2, 3, 5, 8)])
def test_attention_of_any_rank_trains(shape):
    def forward(m, x):
        return F.scaled_dot_product_attention(m.linear(x), x, x, torch.ones(5, 5).triu(), scale=0.3)

    model = Model(forward, linear=nn.Linear(8, 8, bias=False))
    assert_same_gradients(compiled(model), model, torch.randn(shape))
    assert backend.fallbacks() == []


def test_attentions_result_may_be_changed_in_place():
    model = Model(
        lambda m, x: F.scaled_dot_product_attention(m.linear(x), x, x).add_(1),
        linear=nn.Linear(8, 8),
    )
    # Eager's fused kernels do not allow it.
    with sdpa_kernel(SDPBackend.MATH):
        assert_same_gradients(compiled(model), model, torch.randn(2, 5, 8))
    assert backend.fallbacks() == []


def test_attention_that_the_op_refuses_is_pytorchs():
    def forward(m, x):
        return F.scaled_dot_product_attention(m.linear(x), x[:, :2], x, enable_gqa=True)

    model = Model(forward, linear=nn.Linear(8, 8))
    assert_same_gradients(compiled(model), model, torch.randn(1, 4, 5, 8))
    [fallback] = backend.fallbacks()
    assert "head count of 2" in fallback.reason


def test_attention_within_torch_func():
    gradient = torch.func.grad(lambda x: F.scaled_dot_product_attention(x, x, x).square().sum())
    x = torch.randn(2, 5, 8)
    assert_same(compiled(gradient)(x), gradient(x), tolerance=1e-4)


def test_attention_whose_mask_needs_a_gradient_is_pytorchs():
    def forward(m, x):
        return F.scaled_dot_product_attention(x, x, x, m.linear(x))

    model = Model(forward, linear=nn.Linear(8, 5, bias=False))
    assert_same_gradients(compiled(model), model, torch.randn(1, 2, 5, 8))
    [fallback] = backend.fallbacks()
    assert fallback.op == "aten.scaled_dot_product_attention"
    assert "mask needs a gradient" in fallback.reason


def test_inductor_does_not_pad_the_buffers_that_we_read():
    """It pads rows of over 1,024 elements on a GPU, and on the CPU with this option."""
    model = nn.Sequential(nn.Linear(4, 1025), nn.LayerNorm(1025), nn.Linear(1025, 5))
    ours = compiled(model, options={"disable_padding_cpu": False})
    x, seed = torch.randn(2, 3, 4), torch.randn(2, 3, 5)
    got, wanted = (torch.autograd.grad(f(x), list(model.parameters()), seed) for f in (ours, model))
    assert_same(got, wanted, tolerance=1e-4)
