"""What lies between layers, through torch.compile and convopt.export."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import convopt
from backend_harness import (  # noqa: F401
    Model,
    assert_same,
    check,
    fresh_backend,
    layers,
    left_to_inductor,
    unfused,
)
from convopt import backend
from convopt.backend import _export

IDS = torch.tensor([[0, 2, -1], [3, 3, 1], [-4, 0, 2]])
LINKS = {
    "cat": lambda x: torch.cat([x, x.relu() * 2, x[:, :4]], 1)[:, 4:12],
    "cat along the width": lambda x: torch.cat([x, x.sin()], -1),
    "constant": lambda x: functional.pad(x, [1, -1, 0, 2], value=-2.5),
    "reflect": lambda x: functional.pad(x, [1, 2, 0, 3], "reflect"),
    "replicate": lambda x: functional.pad(x, [4, 0, 1, 1], "replicate"),
    "nearest": lambda x: functional.interpolate(x, (7, 16)),
    "nearest-exact": lambda x: functional.interpolate(x, scale_factor=1.5, mode="nearest-exact"),
    "bilinear": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    "corners": lambda x: functional.interpolate(x, (9, 5), mode="bilinear", align_corners=True),
    "pixel shuffle": lambda x: functional.pixel_shuffle(torch.cat([x, -x] * 2, 1), 2),
    "index": lambda x: x[:, :, IDS[0]],
    "two indices": lambda x: x[:, :, IDS, IDS.abs() + 1],
    "gather": lambda x: x.gather(3, (x > 0).long() + torch.arange(x.shape[2])[:, None]),
    "mask by place": lambda x: x * ~(torch.arange(1, 2 * x.shape[3], 2) * 3 - 4 >= 11),
}


def between_convolutions(link):
    first, second = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 4, 3)
    return Model(lambda m, x: m.second(link(m.first(x))), first=first, second=second)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
@pytest.mark.parametrize("link", LINKS)
def test_a_link_keeps_a_model_in_one_call(link, sizes):
    x = torch.randn(2, 3, 6, 10)
    for axis in (0, 2, 3) if sizes == "symbolic" else ():
        torch._dynamo.maybe_mark_dynamic(x, axis)
    check(between_convolutions(LINKS[link]), x)
    assert (len(backend.subgraphs()), left_to_inductor()) == (1, [])


def test_upsampling_and_concatenation_take_no_kernel():
    def forward(m, x):
        skip = m.first(x)
        y = m.up(functional.interpolate(m.down(skip), scale_factor=2))
        return m.last(torch.cat([y, skip], 1))

    convolutions = {
        "first": (3, 8, 1),
        "down": (8, 8, 2, 2),
        "up": (8, 8, 3, 1, 1),
        "last": (16, 4, 1),
    }
    model = Model(forward, **{name: nn.Conv2d(*given) for name, given in convolutions.items()})
    check(model, torch.randn(2, 3, 8, 8))
    assert (layers(), unfused()) == ({"conv": 4, "resize": 1, "concat": 1}, [])


def test_an_embedding_and_its_mask():
    def forward(m, ids, mask):
        x = m.words(ids) + m.places(torch.arange(ids.shape[1]))
        return m.out(x * (1 - mask[..., None]))

    tables = {"words": nn.Embedding(50, 16), "places": nn.Embedding(9, 16)}
    check(Model(forward, out=nn.Linear(16, 8), **tables), IDS.abs(), (IDS > 2).long())
    assert (layers(), left_to_inductor()) == ({"gather": 2, "matmul": 1}, [])


def test_a_link_beside_inductors_work_stays_with_it():
    check(
        between_convolutions(lambda x: torch.cat([x.cumsum(2), x], 3).tanh()),
        torch.randn(1, 3, 4, 4),
    )
    assert layers() == {"conv": 2}


def test_a_tie_in_nearest_resizing_goes_as_in_pytorch():
    """In floats, 23 * (14 / 46) is a little less than 7."""
    check(
        between_convolutions(lambda x: functional.interpolate(x, (46, 3))), torch.randn(1, 3, 14, 3)
    )


@torch.no_grad()
def test_export_writes_one_function_with_its_weights(tools):
    def forward(m, x, ids):
        y = functional.interpolate(m.norm(m.conv(x)).relu(), scale_factor=2)
        return y.mean((2, 3)) + m.table(ids), y.transpose(1, 3)

    members = {"conv": nn.Conv2d(3, 8, 3), "norm": nn.BatchNorm2d(8), "table": nn.Embedding(5, 8)}
    model, batch = Model(forward, **members), {0: torch.export.Dim("batch")}
    given = torch.randn(2, 3, 6, 6), torch.tensor([1, 4])
    convopt.export(
        torch.export.export(model, given, dynamic_shapes=[(batch, batch)]),
        tools.folder / "model.mlir",
    )
    others = torch.randn(3, 3, 6, 6), torch.tensor([0, 2, 2])
    got = tools.run(
        (tools.folder / "model.mlir").read_text(), [x.numpy() for x in others], results=2
    )
    assert_same(list(map(torch.from_numpy, got)), [y.contiguous() for y in model(*others)])


@pytest.mark.parametrize("name", ["model.mlirbc", "large.mlir"])
@torch.no_grad()
def test_export_writes_bytecode_with_the_weights_as_they_are(tools, monkeypatch, name):
    def forward(m, x):
        # In another order than the weights', one of which has an odd size.
        return m.wide(m.conv(x.where(m.mask, m.number)).flatten(1)) + m.brackets

    members = {"wide": nn.Linear(8, 5000), "conv": nn.Conv2d(3, 8, 3)}
    members["mask"] = nn.Buffer(torch.tensor([True, False, True]))
    members["number"] = nn.Buffer(torch.tensor(0.5))
    # Data that would nest too deep if it were taken for text.
    members["brackets"] = nn.Buffer(torch.full([20000], ord("<")).byte().view(torch.float32))
    model = Model(forward, **members).to(memory_format=torch.channels_last)
    x, path = torch.randn(2, 3, 3, 3), tools.folder / name
    if name == "large.mlir":
        monkeypatch.setattr(_export, "_MOST_BYTES_AS_TEXT", model.wide.weight.nbytes)
    convopt.export(torch.export.export(model, (x,)), path)
    assert model.wide.weight.numpy().tobytes() in path.read_bytes()
    assert path.stat().st_size < 1.05 * sum(each.nbytes for each in model.state_dict().values())
    assert_same(convopt.compile(path, device="emulator")(x), model(x))


@pytest.mark.parametrize("name", ["model.mlir", "model.mlirbc"])
def test_export_without_weights(tools, name):
    x = torch.randn(2, 8)
    convopt.export(torch.export.export(nn.Softmax(1), (x,)), tools.folder / name)
    assert_same(convopt.compile(tools.folder / name, device="emulator")(x), x.softmax(1))


def test_export_lists_all_that_it_cannot_compile(tools):
    model = between_convolutions(lambda x: x.cumsum(2).sort(3).values)
    with pytest.raises(convopt.CompileError, match=r"Inductor:\n  aten.cumsum\n  aten.sort$"):
        convopt.export(
            torch.export.export(model, (torch.randn(1, 3, 4, 4),)), tools.folder / "a.mlir"
        )
    assert not (tools.folder / "a.mlir").exists()
