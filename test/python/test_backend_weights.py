"""torch.compile sees the current parameters in each call, or on request packs them once."""

import copy
import gc
import weakref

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
    plans,
)
from convopt import backend
from convopt.backend import _runtime, _weights

X = torch.randn(2, 8, 4, 4, generator=torch.Generator().manual_seed(0))
# So that a layer is one kernel, which wants its filter channels-last.
PINS = {"config": "im2win=off,pack_input=0,pack_filter=1,split_k=1"}
ONCE = {"config": "im2win=off,pack_input=0,pack_filter=0,split_k=1", "pack_weights": True}
# Of a block: its filter, and its norm's scale and shift.
PACKED = 3


@pytest.fixture
def packings(monkeypatch):
    """Calls a model, and gives how many tensors that packed."""
    pack, counted = _weights.Recipe.pack, []
    monkeypatch.setattr(_weights.Recipe, "pack", lambda *given: counted.append(1) or pack(*given))

    def count(model, x=X):
        counted.clear()
        with torch.no_grad():
            model(x)
        return len(counted)

    return count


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


COUNTED = {
    "in place": lambda model: model.conv.weight.mul_(2),
    "a buffer": lambda model: model.norm.running_var.add_(1),
    "load_state_dict": lambda model: model.load_state_dict(block().state_dict()),
    "assigned": lambda model: model.load_state_dict(block().state_dict(), assign=True),
    "new data": replace_data,
    "a fused optimizer": fused_step,
}
UNCOUNTED = {
    "through .data": lambda model: model.conv.weight.data.mul_(2),
    "a norm's .data": lambda model: model.norm.weight.data.add_(1),
    "through NumPy": lambda model: model.conv.weight.detach().numpy().__imul__(2),
    "training the norm": lambda model: (model.train()(X), model.eval()),
}


@torch.no_grad()
def test_by_default_each_call_sees_any_change(monkeypatch):
    # Other tests' models may not have been collected yet.
    monkeypatch.setattr(_weights, "_PACKS", {})
    model = block()
    ours = check(model, X)
    for name, change in (COUNTED | UNCOUNTED).items():
        before = model(X)
        change(model)
        assert not torch.equal(model(X), before), name
        assert_same(ours(X), model(X))
    assert (len(backend.subgraphs()), _weights._PACKS) == (1, {})


@pytest.mark.parametrize("options", [{}, {"pack_weights": True}], ids=str)
def test_a_linear_layers_weights_are_read_in_place(options, packings):
    ours = compiled(nn.Sequential(nn.Linear(4, 16), nn.Linear(16, 4)), options=options)
    assert (packings(ours), launches(ours, X)) == (0, 2)
    [plan] = plans()
    assert plan["prepare"]["packed_bytes"] == 0


@pytest.mark.parametrize("autocast", [False, True])
def test_a_subgraph_packs_in_one_launch(autocast):
    layers = [(nn.Conv2d(8, 8, k, padding=k // 2), nn.BatchNorm2d(8)) for k in (3, 5, 3, 3)]
    model = Model(lambda m, x: m.layers(x), layers=nn.Sequential(*sum(layers, ())))
    options = {"config": "im2win=off,pack_input=0,split_k=1"} if autocast else PINS
    with torch.autocast("cpu", torch.bfloat16, autocast):
        x = X.bfloat16() if autocast else X
        assert launches(check(model, x, options=options), x) == 1 + len(layers)


@torch.no_grad()
def test_packing_once_follows_each_change(packings):
    model = block()
    ours = compiled(model, options=ONCE)
    assert [packings(ours), packings(ours), launches(ours, X)] == [PACKED, 0, 1]
    for name, change in (COUNTED | UNCOUNTED).items():
        change(model)
        if name in UNCOUNTED:
            assert packings(ours) == 0, name
            backend.repack()
        assert packings(ours) > 0, name
        assert packings(ours) == 0, name
        assert_same(ours(X), model(X))


@pytest.mark.parametrize("is_global", [False, True])
def test_freezing_packs_once(is_global, packings):
    model = block()
    with torch._inductor.config.patch(freezing=is_global), torch.no_grad():
        ours = compiled(model, options={} if is_global else {"freezing": True})
        assert [packings(ours), packings(ours)] == [PACKED, 0]
        assert_same(ours(X), model(X))


def test_graphs_share_one_packed_copy(packings):
    model = block()
    ours = compiled(model, options={"pack_weights": True})
    inputs = X, torch.randn(1, 8, 9, 9), torch.randn(3, 8, 5, 7)
    assert [packings(ours, x) for x in inputs] == [PACKED, 0, 0]
    assert len(backend.subgraphs()) == len(inputs)
    with torch.no_grad():
        model.conv.weight.mul_(2)
        assert [packings(ours, x) for x in inputs] == [1, 0, 0]
        assert_same(list(map(ours, inputs)), list(map(model, inputs)))


def test_another_models_optimizer_packs_nothing(packings):
    ours = check(block(), X, options=ONCE)
    fused_step(block())
    assert packings(ours) == 0


def test_modules_that_share_a_graph_keep_their_own_weights(packings):
    models = [block(), block()]
    first, second = (check(model, X, options=ONCE) for model in models)
    assert len(backend.subgraphs()) == 1
    assert [packings(ours) for ours in (first, second, first)] == [0] * 3
    with torch.no_grad():
        assert_same(first(X), models[0](X))


def test_a_freed_module_frees_its_packed_weights(packings):
    kept, before = check(block(), X, options=ONCE), set(_weights._PACKS)
    model = block()
    check(model, X, options=ONCE)
    packed = [weakref.ref(_weights._PACKS[key].tensor) for key in _weights._PACKS.keys() - before]
    del model
    gc.collect()
    assert [each() for each in packed] == [None] * PACKED
    assert packings(kept) == 0


def test_what_is_packed_under_inference_mode_serves_outside_it(packings):
    model = block()
    with torch.inference_mode():
        ours = check(model, X, options=ONCE)
        assert packings(check(copy.deepcopy(model), X, options=ONCE)) == 0
    with torch.no_grad():
        model.conv.weight.mul_(2)
        assert_same(ours(X), model(X))


@torch.no_grad()
def test_work_on_weights_that_is_returned_is_not_shared():
    model = Model(lambda m, x: (m.linear(x), 2 * m.linear.weight), linear=nn.Linear(4, 4))
    ours = check(model, X, options=ONCE | {"config": ""})
    ours(X)[1].zero_()
    assert_same(ours(X), model(X))


@torch.no_grad()
def test_a_buffer_that_the_graph_writes_is_no_weight():
    def accumulate(m, x):
        y = m.linear(x) + 2 * m.total
        m.total.copy_(y)
        return y

    model = Model(accumulate, linear=nn.Linear(4, 4), total=nn.Buffer(torch.ones(2, 8, 4, 4)))
    twin, ours = copy.deepcopy(model), compiled(model, options={"pack_weights": True})
    for _ in range(3):
        assert_same(ours(X), twin(X))


def test_a_misaligned_view_is_copied_with_its_strides():
    view = torch.arange(40.0).view(4, 10)[:, 1:8:2].expand(2, -1, -1)
    copied = _runtime.aligned(view)
    assert (view.data_ptr() % 16, copied.data_ptr() % 16) == (4, 0)
    assert copied.stride() == view.stride()
    assert torch.equal(copied, view)
    assert _runtime.aligned(copied) is copied


def test_packing_that_a_cuda_graph_captures_is_not_kept(monkeypatch, packings):
    model = block()
    ours = check(model, X, options=ONCE)
    with monkeypatch.context() as capturing:
        capturing.setattr(_weights, "_is_capturing", lambda: True)
        assert packings(ours) == 0
        backend.repack()
        assert [packings(ours), packings(ours)] == [PACKED, PACKED]
    assert [packings(ours), packings(ours)] == [PACKED, 0]


@torch.no_grad()
def test_a_moving_average_that_is_swapped_in_after_a_step():
    model, x = nn.Conv2d(8, 8, 3), X
    ours, optimizer = compiled(model, options=ONCE), torch.optim.SGD(model.parameters())
    live, average = model.weight.data, model.weight.data.clone()
    for _ in range(2):
        optimizer.step()
        average.add_(1)
        model.weight.data = average
        assert_same(ours(x), model(x))
        model.weight.data = live


@torch.no_grad()
def test_a_buffer_that_is_replaced_keeps_one_packed_copy():
    model = Model(lambda m, x: m.linear(x) + 2 * m.state, linear=nn.Linear(8, 8))
    model.register_buffer("state", torch.zeros(8))
    ours, x, kept = compiled(model, options={"pack_weights": True}), torch.randn(2, 8), []
    ours(x)
    count = len(_weights._PACKS)
    for step in range(6):
        # Every other one is freed first, so that the next may take its place.
        kept += [model.state] * (step % 2)
        model.state = None
        model.state = torch.full([8], step + 1.0)
        assert_same(ours(x), model(x))
    kept.clear()
    assert len(_weights._PACKS) <= count


@torch.no_grad()
@pytest.mark.parametrize("marked", [False, True])
def test_a_weight_whose_rows_keep_varying_gets_one_function_for_all(marked):
    ours, x = compiled(lambda x, w: -F.linear(x, w), dynamic=not marked or None), torch.randn(3, 8)
    for rows in range(10, 20):
        w = torch.randn(rows, 8)
        if marked:
            torch._dynamo.mark_dynamic(w, 0)
        assert_same(ours(x, w), -F.linear(x, w))
    assert len(backend.subgraphs()) == (1 if marked else 5)
    assert backend.fallbacks() == []


@pytest.mark.parametrize("options", [{}, {"pack_weights": True}])
def test_long_arithmetic_on_a_parameter_is_walked_once(options):
    def iterate(m, x):
        scale = m.scale
        # There are 2^40 paths from the parameter to the result.
        for _ in range(40):
            scale = scale * 0.5 + scale * 0.5
        return m.conv(x) * scale

    model = Model(iterate, conv=nn.Conv2d(8, 8, 3), scale=nn.Parameter(torch.randn(8, 1, 1)))
    check(model, X, options=options)
