"""torch.compile packs parameters once, and again whenever they change."""

import copy
import gc
import weakref
from unittest.mock import Mock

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
    launches,
)
from convopt import backend
from convopt.backend import _runtime, _weights

X = torch.randn(2, 8, 4, 4, generator=torch.Generator().manual_seed(0))
# So that a call is one kernel. Folding the norm is then the packing: a scale, and a shift.
PINS = {"config": "im2win=off,pack_input=0,pack_filter=0,split_k=1"}
CALL, PACKING = 1, 2


def forward(m, x):
    return F.relu(m.norm(m.conv(x)))


def block():
    return Model(forward, conv=nn.Conv2d(8, 8, 3), norm=nn.BatchNorm2d(8))


def fused_step(model):
    with torch.enable_grad():
        model(X).sum().backward()
    torch.optim.Adam(model.conv.parameters(), lr=0.1, fused=True).step()


def replace_data(model):
    model.conv.weight.data = torch.randn(8, 8, 3, 3)


CHANGES = {
    "in place": lambda model: model.conv.weight.mul_(2),
    "a buffer": lambda model: model.norm.running_var.add_(1),
    "load_state_dict": lambda model: model.load_state_dict(block().state_dict()),
    "assigned": lambda model: model.load_state_dict(block().state_dict(), assign=True),
    "new data": replace_data,
    "a fused optimizer": fused_step,
    "training the norm": lambda model: (model.train()(X), model.eval()),
    "forced": lambda model: (model.conv.bias.data.add_(1), backend.repack()),
}


@pytest.mark.filterwarnings("error:convopt. a parameter changed")
@torch.no_grad()
def test_each_change_packs_once():
    model = block()
    ours = compiled(model, options=PINS)
    assert [launches(ours, X) for _ in range(2)] == [PACKING + CALL, CALL]
    for name, change in CHANGES.items():
        before = model(X)
        change(model)
        assert not torch.equal(model(X), before), name
        assert [launches(ours, X) for _ in range(2)] == [PACKING + CALL, CALL], name
        assert_same(ours(X), model(X))


@torch.no_grad()
def test_the_emulator_reports_a_write_that_a_gpu_would_miss():
    model = block()
    ours = check(model, X, options=PINS)
    model.conv.weight.data.mul_(2)
    with pytest.warns(UserWarning, match=r"on a GPU that goes unseen.*repack\(\)"):
        assert_same(ours(X), model(X))


def test_another_models_optimizer_packs_nothing():
    ours = check(block(), X, options=PINS)
    fused_step(block())
    assert launches(ours, X) == CALL


def test_modules_that_share_a_graph_keep_their_own_weights():
    models = [block(), block()]
    first, second = (check(model, X, options=PINS) for model in models)
    assert len(backend.subgraphs()) == 1
    assert [launches(ours, X) for ours in (first, second, first)] == [CALL] * 3
    with torch.no_grad():
        assert_same(first(X), models[0](X))


def test_a_freed_module_frees_its_packed_weights():
    kept, before = check(block(), X, options=PINS), set(_runtime.PREPARED.values())
    model = block()
    check(model, X, options=PINS)
    [packed] = map(weakref.ref, set(_runtime.PREPARED.values()) - before)
    del model
    gc.collect()
    assert packed() is None
    assert launches(kept, X) == CALL


def test_tensors_with_no_version_are_packed_in_each_call():
    ordinary = block()
    with torch.inference_mode():
        assert launches(check(ordinary, X, options=PINS), X) == CALL
        model = copy.deepcopy(ordinary)
        ours = check(model, X, options=PINS)
        assert launches(ours, X) == PACKING + CALL
        model.conv.weight.mul_(2)
        assert_same(ours(X), model(X))


def test_packing_can_be_turned_off():
    check(nn.Linear(4, 4), X, options={"pack_weights": False})
    assert "convopt.weight" not in backend.subgraphs()[0].mlir


@torch.no_grad()
def test_a_buffer_that_the_graph_writes_is_no_weight():
    def accumulate(m, x):
        y = m.linear(x) + m.total
        m.total.copy_(y)
        return y

    model = Model(accumulate, linear=nn.Linear(4, 4), total=nn.Buffer(torch.ones(2, 8, 4, 4)))
    twin, ours = copy.deepcopy(model), compiled(model)
    for _ in range(2):
        assert_same(ours(X), twin(X))
    assert backend.subgraphs()[0].mlir.count("convopt.weight") == 2


def test_a_misaligned_view_is_copied_with_its_strides():
    view = torch.arange(40.0).view(4, 10)[:, 1:8:2].expand(2, -1, -1)
    copied = _runtime.aligned(view)
    assert (view.data_ptr() % 16, copied.data_ptr() % 16) == (4, 0)
    assert copied.stride() == view.stride()
    assert torch.equal(copied, view)
    assert _runtime.aligned(copied) is copied


def test_a_gpu_waits_for_another_streams_packing_and_captures_its_own(monkeypatch):
    gpu, first, second = torch.device("cuda", 1), Mock(), Mock()
    current, capturing = {gpu: first}, Mock(return_value=False)
    monkeypatch.setattr(torch.cuda, "current_stream", current.__getitem__)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", capturing)
    subgraph = Mock(device=gpu)
    prepare = subgraph.function.prepare
    prepare.side_effect = lambda _: Mock(memory=Mock(device=gpu, is_cuda=True))
    weight = nn.Parameter(torch.ones(4))
    run = _weights.WithWeights(lambda inputs: inputs[-1], [_weights.Recipe(subgraph, [(0, (0,))])])

    buffer = run([weight])
    current[gpu] = second
    assert run([weight]) is buffer
    second.wait_event.assert_called_once_with(first.record_event())
    buffer.record_stream.assert_called_once_with(second)
    assert prepare.call_count == 1

    capturing.return_value = True
    assert run([weight]) is not buffer
    assert prepare.call_count == 2


@pytest.mark.filterwarnings("error:convopt. a parameter changed")
@torch.no_grad()
def test_a_moving_average_that_is_swapped_in_after_a_step():
    model, x = nn.Linear(8, 8), torch.randn(2, 8)
    ours, optimizer = compiled(model), torch.optim.SGD(model.parameters())
    live, average = model.weight.data, model.weight.data.clone()
    for _ in range(2):
        optimizer.step()
        average.add_(1)
        model.weight.data = average
        assert_same(ours(x), model(x))
        model.weight.data = live


@pytest.mark.filterwarnings("error:convopt. a parameter changed")
@torch.no_grad()
def test_a_buffer_that_is_replaced_keeps_one_packed_copy():
    model = Model(lambda m, x: m.linear(x) + m.state, linear=nn.Linear(8, 8))
    model.register_buffer("state", torch.zeros(8))
    ours, x, kept = compiled(model), torch.randn(2, 8), []
    ours(x)
    packs = set(_weights._PACKS)
    for step in range(6):
        # Every other one is freed first, so that the next may take its place.
        kept += [model.state] * (step % 2)
        model.state = None
        model.state = torch.full([8], step + 1.0)
        assert_same(ours(x), model(x))
    assert set(_weights._PACKS) <= packs


@torch.no_grad()
@pytest.mark.parametrize("marked", [False, True])
def test_a_weight_whose_rows_keep_varying_falls_back(marked):
    ours, x = compiled(lambda x, w: -F.linear(x, w), dynamic=not marked or None), torch.randn(3, 8)
    for rows in range(10, 20):
        w = torch.randn(rows, 8)
        if marked:
            torch._dynamo.mark_dynamic(w, 0)
        assert_same(ours(x, w), -F.linear(x, w))
    assert len(backend.subgraphs()) == (0 if marked else 4)
    assert [fallback.op for fallback in backend.fallbacks()] == ["aten.mm"]
