"""Follows each page of the manual as a reader would, from top to bottom, in a copy of the checkout.

    pytest test/python/test_pages.py -k tools.md

A fenced block is run unless a comment says otherwise.

| Block          | What happens                                                                    |
| -------------- | ------------------------------------------------------------------------------- |
| sh             | Every command must succeed. Variables and the folder carry on down the page.    |
| console        | The same for `$ command` lines. What follows each is its output; `...` is any.  |
| python         | A page's blocks run in one interpreter.                                         |
| mlir           | conv-opt must accept it. A lone op is given a function.                         |
| text, json, "" | Nothing, as it is output. It must hold no command.                              |
| any other      | It needs `file`, `excerpt` or `sketch`.                                         |

One of these may stand on the line before a block:

    <!-- file: layer.mlir -->              It is saved, for a later command to use.
    <!-- excerpt: examples/a.c -->         Its lines are in that file, in order; `...` is a gap.
    <!-- sketch -->                        It only illustrates. Not for sh, console or python.
    <!-- needs: gpu -->                    It cannot run here. Or `needs: server`.
    <!-- tested by: test_a.py::test_b -->  That test runs the same.

These may stand anywhere, and supply what the page takes the reader to have:

    <!-- given: layer.mlir x.npy w.npy --> Small files, from `reader.SAMPLES`.
    <!-- run: cp examples/a.mlir . -->     Any command.

In sh, one command is left out if its comment has `needs a GPU` or `needs a server`.

The tools and the package are on the paths, and the home folder is empty. The build is finished and
this suite is running, so scripts/build and scripts/test do nothing. pip only resolves, with no
index; test_wheel.py installs.
"""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from harness import BUILD, ROOT, Tools

# The tile ops' examples leave their attributes out.
PAGES = sorted({ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs/tile-ops.md"})
READER = Path(__file__).with_name("reader.py")


def declare_entry_points(folder):
    """As `pip install` would."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    metadata = folder / "convopt-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: convopt\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, entries in groups.items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)


@pytest.fixture
def checkout(tmp_path):
    folder, home = tmp_path / "checkout", tmp_path / "home"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "build", BUILD.name)
    shutil.copytree(ROOT, folder, ignore=ignored)
    for made in (home, folder / "build"):
        made.mkdir()
    for path in BUILD.iterdir():
        if path.name not in {"demo", "convopt-bundle.tar.xz"}:
            (folder / "build" / path.name).symlink_to(path)
    declare_entry_points(folder / "python")
    scripts = folder / "scripts"
    (scripts / "bundle").rename(scripts / "slow-bundle")
    stand_ins = {"build": "", "test": "", "bundle": f'"{scripts}/slow-bundle" --fast "$@"'}
    for name, command in stand_ins.items():
        (scripts / name).write_text(f"#!/bin/sh\n{command}\n")
        (scripts / name).chmod(0o755)

    tools = Tools(folder)
    for name in ("CONVOPT_BUILD_DIR", "CONVOPT_CACHE", "XDG_CACHE_HOME"):
        tools.env.pop(name, None)
    tools.env.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    tools.env |= {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), tools.env["PATH"]]),
        "PYTHONPATH": str(folder / "python"),
        "PIP_DRY_RUN": "1",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # Which pip reads as: no isolation.
    }
    return tools


@pytest.mark.parametrize("page", [p for p in PAGES if "```" in p.read_text()], ids=lambda p: p.name)
def test_page_works_as_written(checkout, page):
    done = checkout.attempt(sys.executable, READER, page.relative_to(ROOT))
    assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"


def follow(tools, page):
    return tools.attempt(sys.executable, READER, tools.write(page.replace("~~~", "```"), "a.md"))


def test_a_page_is_one_sitting(tools):
    page = """
<!-- file: sub/a.txt -->
~~~text
saved
~~~
- In a list:
  ~~~sh
  export NAME=a.txt && cd sub
  false \\
    again   # needs a GPU
  ~~~
~~~python
import os
text = open(os.environ["NAME"]).read()
~~~
<!-- needs: server -->
~~~sh
false
~~~
~~~python
open("b.txt", "w").write(text * 2)
~~~
"""
    assert follow(tools, page).returncode == 0
    assert (tools.folder / "sub/b.txt").read_text() == "saved\nsaved\n"


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("~~~sh\nfalse | true\ntrue\n~~~", "exit status 1"),
        ("~~~sh\nfalse && true\ntrue\n~~~", "exit status 1"),
        ("~~~console\n$ echo one\ntwo\n~~~", "printed 'one"),
        ("~~~python\n1 / 0\n~~~", "ZeroDivisionError"),
        (
            "~~~mlir\n%c = convopt.matmul %a, %b\n"
            "  : (tensor<2x3xf32>, tensor<4x2xf32>) -> tensor<2x2xf32>\n~~~",
            "K = 3",
        ),
        ("~~~c\nint main;\n~~~", "mark it as"),
        ("~~~text\nconv-run a.mlir\n~~~", "holds a command"),
        ("<!-- sketch -->\n~~~sh\nfalse\n~~~", "cannot be a sketch"),
        ("<!-- needs: time -->\n~~~sh\nfalse\n~~~", "gpu or server"),
        ("<!-- file: b.c -->\n~~~c\n~~~", "nothing uses"),
        ("<!-- excerpt: README.md -->\n~~~c\nint absent;\n~~~", "lacks 'int absent;'"),
        ("<!-- tested by: test_pages.py::test_none -->\n~~~sh\n~~~", "no such test"),
    ],
)
def test_a_wrong_page_fails_at_its_line(tools, page, complaint):
    done = follow(tools, page)
    assert done.returncode == 1
    assert "a.md:1: " in done.stderr
    assert complaint in done.stderr
