"""Checking a folder's sources as one finds what checking each alone finds, in fewer runs."""

import pytest

from scripts import tidy

CLEAN = "namespace a { int f(); }\nusing namespace a;\nint {name}() { return f(); }"
CLASH = "static int helper() { return 1; }\nint {name}() { return helper(); }"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Gives the names of the texts that fail, and the number of clang-tidy's runs."""
    runs, run = [], tidy.tidy
    monkeypatch.setattr(tidy, "tidy", lambda *words: runs.append(words) or run(*words))

    def check(**texts):
        sources = [tidy.Source(tmp_path / f"{n}.cpp", tmp_path / f"{n}.o", ()) for n in texts]
        for source, (name, text) in zip(sources, texts.items(), strict=True):
            source.path.write_text(text.replace("{name}", name))
        count = tidy.count_failures(sources)
        failed = [source.path.stem for source in sources if not source.stamp.exists()]
        assert count == len(failed)
        return failed, len(runs)

    return check


def test_clean_sources_take_one_run(check, tmp_path):
    (tmp_path / "Private.h").touch()
    assert check(x=CLEAN, y='#include "Private.h"', z=CLEAN) == ([], 1)


def test_a_clash_of_private_names_is_no_fault(check):
    assert check(x=CLASH, y=CLASH, z=CLEAN) == ([], 3)


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("int *pointer = 0;", "modernize-use-nullptr"),
        ("int _Reserved;", "bugprone-reserved-identifier"),
        ("#define TWICE(x) x * 2", "bugprone-macro-parentheses"),
        ("namespace a { int f(); }\nusing a::f;", "misc-unused-using-decls"),
    ],
)
def test_a_fault_is_reported_in_its_own_file(check, capsys, fault, name):
    assert check(x=CLEAN, y=fault, z=CLEAN)[0] == ["y"]
    report = capsys.readouterr().out
    assert "y.cpp:" in report
    assert name in report


def test_a_fault_in_a_header_fails_those_that_include_it(check, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/Bad.h").write_text("inline int *pointer = 0;")
    assert check(x=CLEAN, y='#include "tools/Bad.h"')[0] == ["y"]
