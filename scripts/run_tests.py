"""Run the stages that scripts/test has prepared, and add up their results."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from tidy import BUILD, ROOT

Tally = Counter[str]
# Each process imports PyTorch, and runs tools that use every core.
XDIST = "--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile"
# The stage `slow`; the stage `python` is all the rest. These take minutes together, or need the
# bundle, clang-tidy, or a package of requirements/slow.txt.
SLOW = [
    "test/foreign/test_cute_layouts.py",
    "test/foreign/test_cutlass.py",
    "test/foreign/test_cutlass_hopper.py",
    "test/python/test_backend_models.py",
    "test/python/test_benchmarks_attention.py",
    "test/python/test_benchmarks_compile_time.py",
    "test/python/test_benchmarks_features.py",
    "test/python/test_benchmarks_models.py",
    "test/python/test_bundle.py",
    "test/python/test_onnx_models.py",
    "test/python/test_onnx_nodes.py",
    "test/python/test_opinfo.py",
    "test/python/test_pages.py",
    "test/python/test_qualify.py",
    "test/python/test_raise_reductions.py",
    "test/python/test_tidy.py",
    "test/python/test_torch_mlir.py",
    "test/python/test_tune_fleet.py",
    "test/python/test_wheel.py",
]


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def lint(*command: str | Path) -> Tally:
    """A linter counts as one test."""
    return Counter(["passed" if succeeds(*command) else "failed"])


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def suite(report_flag: str, *command: str | Path) -> Tally:
    """Run a suite that writes a JUnit report to the path after `report_flag`."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        passed = succeeds(*command, f"{report_flag}{report}")
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        tally = Counter(map(outcome, cases))
    # A suite that crashed, or found no tests, may report no failure.
    if not tally["failed"] and not (passed and tally.total()):
        tally["failed"] += 1
    return tally


def check_format() -> Tally:
    sources = [
        path
        for folder in ("include", "lib", "tools", "test", "examples", "benchmarks")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in {".c", ".cpp", ".cu", ".cuh", ".h"}
    ]
    return lint("clang-format-22", "--dry-run", "--Werror", *sources)


def run_unit_tests() -> Tally:
    programs = sorted((BUILD / "unittests").iterdir())
    tallies = (suite("--gtest_output=xml:", path, "--gtest_brief=1") for path in programs)
    return sum(tallies, Tally())


def run_lit() -> Tally:
    site = BUILD / "test/lit"
    [tools] = re.findall(r'llvm_tools_dir = "(.*)"', (site / "lit.site.cfg.py").read_text())
    path = os.pathsep.join([tools, os.environ["PATH"]])
    lit = shutil.which("lit", path=path) or shutil.which("llvm-lit", path=path) or "lit"
    return suite("--xunit-xml-output=", lit, "--succinct", "--verbose", "--no-progress-bar", site)


def run_pytest(*arguments: str) -> Tally:
    return suite("--junit-xml=", "pytest", *XDIST, *arguments)


def run_on_latest_pytorch() -> Tally:
    """All that test PyTorch's front end, but for the pretrained models."""
    tests = {
        *ROOT.glob("test/python/test_backend*.py"),
        *ROOT.glob("test/python/test_functional_*.py"),
        ROOT / "test/python/test_package_torch.py",
        ROOT / "test/python/test_routes.py",
    }
    tests.remove(ROOT / "test/python/test_backend_models.py")
    deprecations = "-Werror::FutureWarning"
    return suite(
        "--junit-xml=", BUILD / "venv-latest/bin/pytest", *XDIST, deprecations, *sorted(tests)
    )


STAGES: dict[str, Callable[[], Tally]] = {
    "format": check_format,
    "tidy": lambda: lint(sys.executable, "scripts/tidy.py"),
    "ruff": lambda: lint("ruff", "check", "--quiet") + lint("ruff", "format", "--check", "--quiet"),
    "mypy": lambda: lint("mypy"),
    "unit": run_unit_tests,
    "lit": run_lit,
    "python": lambda: run_pytest(*(f"--ignore={path}" for path in SLOW)),
    "slow": lambda: run_pytest(*SLOW),
    "latest": run_on_latest_pytorch,
}


def summary(tally: Tally) -> str:
    return ", ".join(f"{tally[key]} {key}" for key in ("passed", "failed", "skipped"))


def main(names: list[str]) -> int:
    total, lines = Tally(), []
    for name in names:
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        tally = STAGES[name]()
        total += tally
        lines.append(f"{name:8}{time.monotonic() - start:5.0f} s  {summary(tally)}")
    print("", *lines, summary(total), sep="\n")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
