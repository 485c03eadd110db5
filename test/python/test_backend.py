"""The torch.compile backend's registration, options, fallbacks and notices."""

import json
import shutil
import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from backend_harness import (
    Model,
    check,
    compiled,
    fresh_backend,  # noqa: F401
    launches,
    layers,
)
from convopt import backend
from harness import ROOT

FIRST_USE = """
import sys, warnings, torch
with warnings.catch_warnings(record=True, action="always") as caught, torch.no_grad():
    for width in (4, 8):
        torch.compile(torch.nn.Linear(width, 4), backend="convopt")(torch.ones(2, width))
notices = [each.message for each in caught if "convopt" in str(each.message)]
print(sys.modules["convopt"].stats()["launches"], *notices)
"""
NOTICE = "convopt runs CPU tensors on its GPU emulator, which is for checking, not for speed"


def python(tools, script):
    path = {"PYTHONPATH": f"{ROOT / 'python'}:{tools.folder}"}
    return tools.succeed(sys.executable, "-c", script, env=path)


def test_the_entry_point_needs_no_import_and_the_notice_comes_once(tools):
    (tools.folder / "convopt-0.dist-info").mkdir()
    tools.write("Name: convopt\nVersion: 0\n", "convopt-0.dist-info/METADATA")
    entry = "[torch_dynamo_backends]\nconvopt = convopt.backend:compile_graph\n"
    tools.write(entry, "convopt-0.dist-info/entry_points.txt")
    assert python(tools, FIRST_USE) == f"2 {NOTICE}\n"


def test_a_type_that_we_lack_falls_back():
    check(Model(lambda m, x: m.head(x), head=nn.Linear(4, 4).double()), torch.randn(2, 4).double())
    [fallback] = backend.fallbacks()
    assert str(fallback).startswith("aten.addmm in head, File ")
    assert fallback.reason.startswith("its tensors are torch.float64, but must be float32")
    assert backend.subgraphs() == []


def test_a_product_that_varies_in_depth_compiles_once():
    ours = check(torch.bmm, torch.randn(2, 3, 4), torch.randn(2, 4, 5), dynamic=True)
    with torch.compiler.set_stance("fail_on_recompile"), torch.no_grad():
        a, b = torch.randn(2, 3, 6), torch.randn(2, 6, 7)
        torch.testing.assert_close(ours(a, b), a @ b)
    assert backend.fallbacks() == []


def test_only_what_the_compiler_refuses_falls_back():
    def forward(m, x):
        return m.last(F.conv1d(m.first(x), m.filter, stride=2**21))

    convs = {name: nn.Conv1d(4, 4, 1) for name in ("first", "last")}
    check(Model(forward, filter=nn.Parameter(torch.randn(4, 4, 1)), **convs), torch.randn(2, 4, 6))
    [fallback] = backend.fallbacks()
    assert fallback.op == "aten.convolution"
    assert fallback.reason.startswith("the compiler refused it: ")
    assert layers() == {"conv": 2}


def test_heads_fall_back_only_beyond_512():
    check(F.scaled_dot_product_attention, *torch.randn(3, 1, 2, 4, 512))
    assert not backend.fallbacks()
    check(F.scaled_dot_product_attention, *torch.randn(3, 1, 2, 4, 520))
    assert [fallback.reason for fallback in backend.fallbacks()] == [
        "its heads are 520 wide, but the limit is 512"
    ]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("shape", [(3, 1, 2, 4, 8), (3, 4, 8)], ids=str)
def test_attention_under_vmap_is_listed(shape):
    check(torch.vmap(F.scaled_dot_product_attention), *torch.randn(3, *shape))
    assert {(each.op, "vmap" in each.reason) for each in backend.fallbacks()} == {
        ("aten.scaled_dot_product_attention", True)
    }


def test_a_layer_within_control_flow_is_listed():
    def forward(flag, x):
        return torch.cond(flag, lambda x: x @ x, lambda x: torch.addmm(x[0], x, x), [x])

    check(forward, torch.tensor(True), torch.randn(4, 4))
    assert ["torch.cond" in fallback.reason for fallback in backend.fallbacks()] == [True] * 2


def test_inductor_itself_is_as_it_was():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    check(model, x)
    assert launches(torch.compile(model), x) == 0


def test_tf32_follows_pytorchs_flags(request):
    model = Model(lambda m, x: m.linear(m.conv(x)), conv=nn.Conv1d(8, 8, 1), linear=nn.Linear(8, 8))
    x = torch.randn(2, 8, 8)
    ours = check(model, x)
    for flags in (torch.backends.mkldnn.conv, torch.backends.mkldnn.matmul):
        request.addfinalizer(partial(setattr, flags, "fp32_precision", flags.fp32_precision))
        flags.fp32_precision = "tf32"
        with torch.no_grad():
            torch.testing.assert_close(ours(x), model(x), rtol=0, atol=5e-3)
    assert [subgraph.mlir.count("tf32") for subgraph in backend.subgraphs()] == [0, 1, 2]


def kernels():
    [subgraph] = backend.subgraphs()
    return subgraph.function.explain()["kernels"]


@pytest.mark.filterwarnings("error:.*cache")
def test_tuning_is_on_request(tools):
    model, x = nn.Linear(16, 24), torch.randn(8, 16)
    check(model, x)
    assert not tools.cache.exists()
    assert kernels()[0]["origin"] == "model"
    backend.clear_report()
    check(model, x, options={"cache": tools.cache, "tune": 0.01})
    assert kernels()[0]["origin"] == "predicted"
    assert len(list(map(json.loads, tools.succeed("conv-tune", "--export=-").splitlines()))) == 1


def test_a_subgraph_that_is_tuned_elsewhere_is_found(tools):
    model, x = nn.Linear(16, 24), torch.randn(8, 16)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=32)
    check(model, x)
    tools.succeed("conv-tune", tools.write(backend.subgraphs()[0].mlir), "--trials=1")
    torch.compiler.reset()
    check(model, x)
    assert kernels()[0]["origin"] == "predicted"


def test_a_cache_that_does_not_exist_is_warned_of(tools):
    with pytest.warns(UserWarning, match="misspelt.sqlite"):
        check(nn.Linear(16, 24), torch.randn(8, 16), options={"cache": "misspelt.sqlite"})


def test_pins_and_inductors_options_are_taken():
    options = {"config": {"tile_m": 32}, "target": "sm_86", "epilogue_fusion": False}
    check(nn.Linear(16, 16), torch.randn(8, 16), options=options)
    assert "tile_m=32" in kernels()[0]["config"]


def test_reduce_overhead_is_taken():
    check(nn.Linear(16, 16), torch.randn(8, 16), mode="reduce-overhead")
    assert layers() == {"matmul": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tuen": True}, "has no option 'tuen'; use tune, "),
        ({"tune": "long"}, "tune is 'long', but must be True, False, or some seconds"),
        ({"config": "atom=wgmma"}, "wgmma"),
        ({"require_tuned": True}, "conv-tune"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message), torch.no_grad():
        compiled(nn.Linear(16, 16), options=options)(torch.randn(8, 16))


ON_A_REAL_GPU = """
import torch, convopt.backend

torch.backends.cudnn.allow_tf32 = False
model = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8)).cuda().eval()
x = torch.randn(1 + 2 * 8 * 6 * 6, device="cuda")[1:].view(2, 8, 6, 6)
torch.set_grad_enabled(False)
for mode in (None, "reduce-overhead"):
    ours = torch.compile(model, backend="convopt", mode=mode)
    for stream in (torch.cuda.Stream(), torch.cuda.current_stream()) * 3:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            model[0].weight.data.normal_()
            torch.testing.assert_close(ours(x), model(x), rtol=1e-4, atol=1e-4)

graph, ours = torch.cuda.CUDAGraph(), torch.compile(model, backend="convopt")
with torch.cuda.graph(graph):
    y = ours(x)
model[0].weight.normal_()
graph.replay()
torch.testing.assert_close(y, model(x), rtol=1e-4, atol=1e-4)
print(convopt.backend.fallbacks())
"""


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
def test_a_real_gpu_follows_streams_and_cuda_graphs(tools):
    # In a process of its own, because this one has the emulator under the driver's name.
    del tools.env["CUDA_VISIBLE_DEVICES"]
    assert python(tools, ON_A_REAL_GPU) == "[]\n"
