"""The cost model and the simulator beside an H100's recorded times, and the benchmark for that."""

import pytest

from benchmarks import measured_kernels
from benchmarks.measured_kernels import DATA, Measured, predict, read, regret, simulate
from benchmarks.tools import Tools

SHAPES = {shape.name: shape for shape in read(DATA)}


def test_a_tie_goes_to_the_slower_configuration():
    shape = Measured("any", "", {"a": 2, "b": 3, "c": 5})
    assert regret(shape, {"a": 1, "b": 2, "c": 3}) == 1
    assert regret(shape, {"a": 2, "b": 1, "c": 1}) == 2.5


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("conv07_f16_nchw", 1.2),  # Narrow patches share sectors of the result.
        ("regnet_groups_of_24_last", 1.1),  # cp.async fetches overlapping windows twice.
        ("resnext_filter_grad_first", 1.1),  # Clusters of 5 to 7 blocks need a second wave.
        ("resnet50_c256_k256_h14_r3_s1", 1.1),  # Multicast gains nothing.
        ("llama_out_batch16", 1.1),  # TMA fills most of a tile with zeros.
    ],
)
def test_the_models_favourite_was_measured_near_the_best(name, most):
    assert regret(SHAPES[name], predict(SHAPES[name], Tools(on_gpu=False))) < most


@pytest.mark.parametrize("name", ["conv07_f16_nchw", "regnet_groups_of_24_last"])
def test_the_simulator_sees_what_the_wasteful_kernel_loses(name):
    shape = SHAPES[name]
    # The median kernel took twice the best time, or more.
    ranked = sorted(shape.seconds, key=shape.seconds.get)
    wasteful, best = ranked[len(ranked) // 2], ranked[0]
    times = [simulate(shape, config, Tools(on_gpu=False)) for config in (wasteful, best)]
    assert times[0] > 1.5 * times[1]


@pytest.mark.parametrize(("judged", "rows"), [("model", 2), ("simulator", 3)])
def test_the_command_writes_its_table(judged, rows, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("<!-- measured kernels -->\n<!-- end of measured kernels -->\n")
    halves = {SHAPES[name].is_held_out: SHAPES[name] for name in SHAPES if "linear" in name}
    monkeypatch.setattr(measured_kernels, "PAGES", {judged: page})
    monkeypatch.setattr(measured_kernels, "read", lambda _: list(halves.values()))
    monkeypatch.setattr("sys.argv", ["measured_kernels", judged, "--docs"])
    measured_kernels.main()
    figures = [float(line.split("|")[3]) for line in page.read_text().splitlines()[3:-1]]
    assert figures == pytest.approx([1] * rows, abs=0.5)
