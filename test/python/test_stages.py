"""Each stage of scripts/test installs and builds only what it needs, and CI runs them all."""

import re
import shutil

import pytest

from harness import ROOT

SETUP = """
root=$PWD build=$PWD/build venv=$PWD/build/venv
install_packages() { echo "$@"; }
install_requirements() { echo "$1"; }
"""
RUNNER = (ROOT / "scripts/run_tests.py").read_text()
SLOW = re.findall(r'^    "(test/.*)",$', RUNNER, re.MULTILINE)
STAGES = re.findall(r'^    "(\w+)": ', RUNNER, re.MULTILINE)
COSTLY = {
    *("clang-tidy-22", "all", "bundle"),
    *(f"requirements/{name}.txt" for name in ("benchmarks", "slow", "latest")),
}


@pytest.fixture
def plan(tools):
    """Runs a script with stand-ins, and gives the words that it installs, builds and runs."""
    for script in ("scripts/test", ".ci/run"):
        (tools.folder / script).parent.mkdir()
        shutil.copy(ROOT / script, tools.folder / script)
    tools.write(SETUP, "scripts/setup.sh")
    tools.write('#!/bin/sh\necho "$@"', "scripts/build").chmod(0o755)
    tools.write("import sys; print(*sys.argv[1:])", "scripts/run_tests.py")
    return lambda *command: set(tools.succeed(*command).split())


@pytest.mark.parametrize(
    ("stages", "costly"),
    [
        ([], {"all", "requirements/benchmarks.txt"}),
        (["unit", "lit"], {"all"}),
        (["format", "ruff"], set()),
        (["mypy"], {"requirements/benchmarks.txt"}),
        (["tidy"], {"all", "clang-tidy-22"}),
        (["latest"], {"all", "requirements/latest.txt"}),
        (["slow"], COSTLY - {"requirements/latest.txt"}),
    ],
)
def test_a_stage_gets_only_what_it_needs(plan, stages, costly):
    assert plan("scripts/test", *stages) & COSTLY == costly


def test_the_default_is_the_tests_alone_and_ci_runs_every_stage(plan):
    assert plan("scripts/test") & set(STAGES) == {"unit", "lit", "python"}
    assert plan(".ci/run") >= set(STAGES)


def test_an_unknown_stage_is_refused_before_any_work(tools, plan):
    done = tools.attempt("scripts/test", "unit", "lint")
    assert (done.returncode, done.stdout) == (1, "")
    assert "unknown stage 'lint'" in done.stderr


def imports(path, seen):
    """The modules that importing the file imports, through the tests' other files too."""
    for name in re.findall(r"^(?:import|from) (\w+)", path.read_text(), re.MULTILINE):
        if name not in seen:
            seen.add(name)
            for helper in ROOT.glob(f"test/*/{name}.py"):
                imports(helper, seen)
    return seen


def test_only_slow_suites_use_what_only_their_stage_provides():
    listed = re.findall(r"^[\w-]+", (ROOT / "requirements/slow.txt").read_text(), re.MULTILINE)
    packages = {name.replace("-", "_") for name in listed} - {"torch"}
    needy = {
        str(path.relative_to(ROOT))
        for path in ROOT.glob("test/*/test_*.py")
        if imports(path, set()) & packages
        or re.search(r"^def .*[( ]bundle[,)]", path.read_text(), re.MULTILINE)
    }
    assert needy
    assert needy <= set(SLOW)
