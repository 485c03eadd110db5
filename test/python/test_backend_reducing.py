"""Reductions, pools, softmax and norms under torch.compile."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from backend_harness import (
    Model,
    assert_same,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    layers,
    left_to_inductor,
    plans,
)
from convopt import backend


def with_random_parameters(module):
    for parameter in module.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return module


LAYERS = {
    "layer norm": ("norm", nn.LayerNorm([9, 10])),
    "rms norm": ("norm", nn.RMSNorm(10)),
    "group norm": ("norm", nn.GroupNorm(2, 8)),
    "instance norm": ("norm", nn.InstanceNorm2d(8, affine=True)),
    "softmax": ("softmax", nn.Softmax(1)),
    "log-softmax": ("softmax", nn.LogSoftmax(-1)),
    "max pool": ("pool", nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    "pool with no batch": ("pool", nn.MaxPool3d(2)),
    "average pool": ("pool", nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    "adaptive pool": ("pool", nn.AdaptiveAvgPool2d((4, 3))),
    "global pool": ("reduce", nn.AdaptiveAvgPool2d(1)),
    "sum": ("reduce", lambda x: x.sum((0, -1))),
    "minimum": ("reduce", lambda x: x.min(2).values),
    "maximum of all": ("reduce", lambda x: x.max()),
}


@pytest.mark.parametrize(
    ("dtype", "memory_format"),
    [(torch.float32, torch.contiguous_format), (torch.float16, torch.channels_last)],
)
@pytest.mark.parametrize("name", LAYERS)
def test_each_is_ours_with_the_work_around_it(name, dtype, memory_format):
    kind, layer = LAYERS[name]
    if (name, dtype) == ("pool with no batch", torch.float16):
        memory_format = torch.contiguous_format
    model = Model(lambda self, x: self.layer(x * 2).tanh(), layer=layer)
    x = torch.randn(2, 8, 9, 10).to(dtype, memory_format=memory_format)
    check(with_random_parameters(model).to(dtype), x)
    assert (layers(), left_to_inductor()) == ({kind: 1}, [])


def network():
    return nn.Sequential(
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(16), nn.Linear(16, 8), nn.Softmax(1)),
    ).eval()


def test_a_network_is_one_call_with_a_kernel_for_each_layer():
    check(network(), torch.randn(2, 8, 12, 12))
    [plan] = plans()
    names = [launch["kernel"].split("_")[1] for launch in plan["launches"]]
    expected = ["conv", "pool", "norm", "conv", "reduce", "norm", "matmul", "softmax"]
    assert (names[names.index("conv") :], left_to_inductor()) == (expected, [])


@torch.no_grad()
def test_sizes_may_vary():
    model = network()
    ours = check(model, torch.randn(2, 8, 12, 14), dynamic=True)
    x = torch.randn(3, 8, 18, 10)
    assert_same(ours(x), model(x))
    assert (len(backend.subgraphs()), left_to_inductor()) == (1, [])


def test_in_training_they_stay_with_inductor():
    compiled(network())(torch.randn(2, 8, 12, 12))
    assert set(layers()) == {"conv", "matmul"}


def test_a_pool_whose_indices_are_read_stays_with_inductor():
    def forward(x):
        y, indices = functional.max_pool2d(x, 2, return_indices=True)
        return y + indices

    check(forward, torch.randn(2, 3, 4, 4))
    assert not layers()
