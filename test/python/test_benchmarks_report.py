"""The report's arithmetic and its page, from made-up times."""

from xml.etree import ElementTree

import pytest

from benchmarks import figures, report, summary
from benchmarks.markdown import PAGE
from benchmarks.outcome import SetupError
from benchmarks.stages import STAGES
from benchmarks.suites import SHAPES

MATMUL, LAYER, STEM = "hgemm_4096", "conv10_f32_nchw", "conv07_f32_nchw"


def timed(ended, **milliseconds):
    contenders = {
        name: {
            "time": {"seconds": ms / 1e3, "spread": 0.02},
            "peak_bytes": 3 << 20,
            "origin": "measured",
        }
        for name, ms in milliseconds.items()
    }
    ceilings = {"flops_per_second": 4096**3 * 2e3, "bytes_per_second": 1e12}
    return {"status": "passed", "ended": ended, "contenders": contenders, "ceilings": ceilings}


def results(device="Made-up GPU"):
    host = {"device": device} | dict.fromkeys(
        ["target", "convopt", "pytorch", "cuda", "cudnn"], "x"
    )
    stages = {
        "deep": {MATMUL: timed(3, convopt=2, pytorch=1)},
        "defaults": {MATMUL: timed(0, convopt=4, pytorch=1)},
        "ratios": {
            MATMUL: timed(1, convopt=5, pytorch=1),
            LAYER: timed(1, convopt=1, pytorch=32),
            STEM: {"status": "hung", "reason": "no answer in 60 s"},
        },
        "baselines": {LAYER: timed(2, convopt=1, pytorch=32, im2col=8, direct=50)},
        "ablation": {LAYER: timed(4, convopt=4, pytorch=32, **{"no micro-kernel": 10})},
    }
    stages["ablation"][LAYER]["contenders"]["no micro-kernel"]["spill_bytes"] = 8
    return {"host": host, "measured": True, "stages": stages}


def cells(text, first):
    [line] = [line for line in text.splitlines() if line.startswith(f"| {first} ")]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_a_shape_shows_its_latest_times():
    ours, theirs = ["2000.0 ±1%", "68.7", "50%", "3"], ["pytorch", "1000.0 ±1%", "3"]
    assert cells(summary.details(results()), MATMUL) == [*ours, *theirs, "0.50"]


def test_the_roofline_of_a_thin_layer_is_its_traffic():
    row = figures.row(SHAPES[STEM], [timed(0, convopt=10, pytorch=1)])
    elements = 128 * 3 * 224**2 + 64 * 27 + 128 * 64 * 222**2
    assert row.roofline_share == pytest.approx(4 * elements / 1e12 / 0.01)


def test_the_overview_takes_geometric_means_and_keeps_the_ablation_apart():
    text = summary.overview(results())
    baselines = ["8.00 (1)", "50.00 (1)", ""]
    assert cells(text, "all") == ["2 of 108", "2.00", "50%", "4.00", "0.25 (1)", *baselines]
    assert cells(text, "no micro-kernel") == ["2.50", "1"]
    assert f"Hung in ratios:\n\n- no answer in 60 s ({STEM})" in text


def test_the_overview_counts_trials():
    record = results()
    tunings = [{"trials": 1}, {"trials_by_op": [9, 30]}, {"reason": "out of luck"}]
    for case, tuning in zip(record["stages"]["ratios"].values(), tunings, strict=True):
        case["tuning"] = tuning
    trials = summary.overview(record).partition("Fewest trials")[2]
    assert cells(trials, "ratios") == ["4", "0", "5", "30", "2"]


def test_no_kind_of_bad_candidate_is_cut():
    found = [f"stages={n}: fault {letter}" for letter in "abcdefghijkl" for n in (1, 2)]
    text = summary.overview(results() | {"bad_candidates": {"deep": {STEM: {"candidates": found}}}})
    assert text.count(f"- {STEM} with stages=1: fault ") == text.count("(2 like it") == 12


def test_deep_tuning_starts_with_the_worst_and_leaves_out_what_hung():
    shapes = [SHAPES[name] for name in ("convnext_dw7", STEM, LAYER, MATMUL)]
    chosen = STAGES["deep"].choose(shapes, results())
    assert [shape.name for shape in chosen] == [MATMUL, LAYER, "convnext_dw7"]


def test_the_page_gets_a_table_and_a_chart_for_each_gpu(tmp_path):
    page, original = tmp_path / "benchmarks.md", PAGE.read_text()
    page.write_text(original)
    for device in ["First GPU", "Second GPU", "First GPU"]:
        report.publish(results(device), page)

    before, _, rest = page.read_text().partition("<!-- speed -->")
    section, _, after = rest.partition("<!-- end of speed -->")
    assert original.startswith(before)
    assert original.endswith(after)
    assert [section.count(f"### {name} GPU") for name in ("First", "Second")] == [1, 1]
    assert "(results/first-gpu.svg)" in section
    labels = set(ElementTree.parse(tmp_path / "results/first-gpu.svg").getroot().itertext())
    assert {MATMUL, "0.50 pytorch", "8.00 im2col"} <= labels


def test_a_page_without_its_markers_is_an_error(tmp_path):
    with pytest.raises(SetupError, match="lacks the lines <!-- speed -->"):
        report.publish(results(), tmp_path / "benchmarks.md")
