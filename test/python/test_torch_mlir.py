"""What a real front end emits: torch-mlir's linalg and TOSA, against upstream's lowering."""

import re

import pytest
import torch
from torch import nn
from torch_mlir import fx

import upstream
from harness import EMULATOR

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(super().forward(x) + x)


def block():
    return Residual(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))


def export(layers, shape, dialect, unknown=(), dtype=torch.float32):
    model = nn.Sequential(*layers).eval().to(dtype)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)
    dynamic = (dict.fromkeys(unknown, torch.export.Dim.AUTO),)
    with torch.no_grad():
        example = torch.zeros(shape, dtype=dtype)
        return str(
            fx.export_and_import(model, example, output_type=dialect, dynamic_shapes=dynamic)
        )


LINALG, TOSA = "linalg-on-tensors", "tosa"
# The layers, the input's shape, and the dialects that hold them with no op that we lack.
MODELS = {
    "residual": (
        lambda: [block(), nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.Hardswish()],
        (2, 8, 9, 9),
        [LINALG, TOSA],
    ),
    "grouped": (
        lambda: [nn.Conv2d(8, 12, 3, 2, 1, groups=2), nn.GELU()],
        (2, 8, 8, 8),
        [LINALG],
    ),
    "transposed": (
        lambda: [nn.ConvTranspose2d(8, 4, 3, 1, 1), nn.ConvTranspose2d(4, 6, 3, 2, 3, 1)],
        (2, 8, 5, 5),
        [LINALG, TOSA],
    ),
    "grouped transposed": (
        lambda: [nn.ConvTranspose2d(4, 6, (3, 4), 2, 1, (1, 0), groups=2), nn.LeakyReLU()],
        (2, 4, 5, 5),
        [LINALG],
    ),
    "mlp": (
        lambda: [nn.Linear(8, 16), nn.GELU("tanh"), nn.Linear(16, 4), nn.ReLU6()],
        (2, 5, 8),
        [LINALG, TOSA],
    ),
    "1d and 3d": (
        lambda: [
            nn.Conv1d(4, 8, 3, padding=1, groups=4),
            nn.Unflatten(2, (2, 2, 2)),
            nn.Conv3d(8, 4, 3, padding=1),
            nn.PReLU(4),
        ],
        (2, 4, 8),
        [LINALG, TOSA],
    ),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def assert_only_sums(tools, mlir):
    """No call spends a kernel on a copy or on elementwise work."""
    kernels = upstream.kernels_of(tools, mlir)
    assert kernels
    assert not [kernel for kernel in kernels if re.search("copy|elementwise", kernel)]


@pytest.mark.parametrize(
    ("name", "dialect"), [(name, each) for name, entry in MODELS.items() for each in entry[2]]
)
def test_models(tools, name, dialect):
    layers, shape, _ = MODELS[name]
    mlir = export(layers(), shape, dialect)
    assert "dense_resource" in mlir
    upstream.assert_agrees(tools, mlir, tolerance=1e-5)
    assert_only_sums(tools, mlir)


def test_run_time_sizes(tools):
    layers = [nn.Conv2d(8, 8, 3, 2, 1), block(), nn.Conv2d(8, 8, 3, 1, 1, groups=2), nn.SiLU()]
    mlir = export(layers, (2, 8, 19, 11), LINALG, unknown=(0, 2))
    upstream.assert_agrees(tools, mlir, unknown=6, tolerance=1e-5)
    assert_only_sums(tools, mlir)


@pytest.mark.parametrize("dialect", [LINALG, TOSA])
def test_half_precision_stays_on_the_tensor_cores(tools, dialect):
    layers = [block(), nn.Flatten(), nn.Linear(200, 16)]
    mlir = export(layers, (2, 8, 5, 5), dialect, dtype=torch.float16)
    upstream.assert_agrees(tools, mlir, tolerance=4e-3)
    sums = re.findall(r"convopt\.\w+ .*", tools.succeed("conv-opt", "--convopt-import", stdin=mlir))
    assert len(sums) == 2
    assert all(re.search(r"\(tensor<\w+xf16>, tensor<\w+xf16>\)", each) for each in sums)


@pytest.mark.parametrize(
    ("dialect", "unknown", "passes", "calls"),
    [
        (LINALG, (), "--cse", 1),
        # The mean is divided by a count that is known only at run time.
        (LINALG, (0, 2), "--cse", 1),
        (TOSA, (), "--cse", 1),
        # This puts the mean's division into the last layer's body, which so stays with the host.
        (LINALG, (), "--linalg-fuse-elementwise-ops", 1),
    ],
)
def test_a_network_with_pooling_is_outlined_and_linked(tools, dialect, unknown, passes, calls):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), block(), block()]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)]
    mlir = export(layers, (2, 3, 16, 16), dialect, unknown)
    mlir = tools.succeed(upstream.MLIR_OPT, passes, stdin=mlir)
    host = tools.succeed("conv-opt", "--convopt-outline=output=kernels.mlir", stdin=mlir)
    assert len(re.findall(r"call @main_convopt", host)) == calls
    assert not re.search(r"(linalg|tosa)\.(conv|matmul)", host)
    tools.succeed("conv-compile", "kernels.mlir", "--emit=library", "-o", "kernels")

    inputs = upstream.inputs_for(mlir, unknown=8)
    library, driver = tools.folder / "libkernels.so", str(EMULATOR.parent)
    linked = upstream.run(tools, host, inputs, library, LD_LIBRARY_PATH=driver)
    assert linked == pytest.approx(upstream.run(tools, mlir, inputs), abs=1e-5)
