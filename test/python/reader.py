"""Follows one Markdown page, in the current folder. test_pages.py has the rules."""

import doctest
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import traceback
from pathlib import Path

import numpy as np

import layers
from harness import ROOT

SAMPLES = {
    "layer.mlir": layers.conv(),
    "model.mlir": layers.conv(),
    "dynamic.mlir": layers.conv("?x9x9x16", input_attributes='convopt.dims = ["n", "", "", ""]'),
    "x.npy": layers.operands()[0],
    "w.npy": layers.operands()[1],
}

STEP = re.compile(
    r"""^\ *<!--\ (?P<supply>given|run):\ (?P<supplied>(?s:.*?))\ -->
      | (?:^\ *<!--\ (?P<mark>file|excerpt|sketch|needs|tested\ by):?\ (?P<value>.*?)\ ?-->\s*)?
        ^\ *```(?P<language>.*)\n(?P<text>(?s:.*?))^\ *```$""",
    re.MULTILINE | re.VERBOSE,
)
COMMAND = re.compile(r"^(\$|conv-\w+|\S*scripts/\S+|\S*python3?|pip|cmake|mlir-[\w-]+) ", re.M)
LEFT_OUT = re.compile(r"^(?:.*\\\n)*.*# .*needs a (?:GPU|server).*$", re.M)
# -e lets the left side of && fail, so the trap stops at the line after a failure.
STRICT = "set -eo pipefail; trap '(($? == 0 || LINENO == line)) || exit 1; line=$LINENO' DEBUG"


def shell(script):
    """Gives the output, and takes over the variables and the folder that the script leaves."""
    with tempfile.NamedTemporaryFile() as state:
        script = f"{STRICT}\n{LEFT_OUT.sub('', script)}\nenv -0 >'{state.name}'"
        done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, check=False)
        output = done.stdout.decode(errors="replace")
        print(output, end="", flush=True)
        assert done.returncode == 0, f"a command ended with exit status {done.returncode}"
        os.environ.clear()
        os.environb.update(entry.split(b"=", 1) for entry in state.read().split(b"\0")[:-1])
    os.chdir(os.environ["PWD"])
    return output


def console(text):
    for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", text, re.M):
        if not LEFT_OUT.search(command):
            output = shell(f"exec 2>&1\n{command}")
            leeway = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(expected, output, leeway), (
                f"it printed {output!r}"
            )


def verify(mlir):
    if op := re.fullmatch(r"%\w+(?:, %\w+)* = (.*):\s*\((.*)\)\s*->.*", mlir, re.S):
        typed = dict(re.findall(r"(%\w+) : (tensor<.*?>)", op[1]))
        for extents in re.findall(r"\bto\((.*?)\)", op[1]):
            typed |= dict.fromkeys(extents.split(", "), "index")
        others = [name for name in re.findall(r"%\w+", op[1]) if name not in typed]
        typed |= zip(others, re.findall(r"tensor<.*?>", op[2]), strict=True)
        mlir = f"func.func @f({', '.join(map(': '.join, typed.items()))}) {{\n{mlir}return\n}}"
    subprocess.run(["conv-opt", "-", "-o", os.devnull], input=mlir, text=True, check=True)


def give(names):
    for name in names.split():
        if name.endswith(".npy"):
            np.save(name, SAMPLES[name])
        else:
            Path(name).write_text(SAMPLES[name])


def check_excerpt(text, path):
    lines = (line.strip() for line in (ROOT / path).read_text().splitlines())
    for line in map(str.strip, text.splitlines()):
        assert line in {"", "..."} or line in lines, f"{path} lacks {line!r}"


def check_test_exists(name):
    file, _, test = name.partition("::")
    texts = [path.read_text() for path in ROOT.glob(f"test/*/{file}")]
    assert any(f"def {test}(" in text for text in texts), f"there is no such test as {name}"


def take(step, page, variables):
    language, value, text = step["language"], step["value"], textwrap.dedent(step["text"] or "")
    match step["supply"] or step["mark"], language:
        case "given", _:
            give(step["supplied"])
        case "run", _:
            shell(step["supplied"])
        case "file", _:
            name = Path(value)
            # CMake finds its file by the folder.
            used = name.name in step.string[step.end() :] or name.name == "CMakeLists.txt"
            assert used, f"nothing uses {value}"
            name.parent.mkdir(parents=True, exist_ok=True)
            name.write_text(text)
        case "excerpt", _:
            check_excerpt(text, value)
        case "sketch", _:
            assert language not in {"sh", "console", "python"}, f"{language} cannot be a sketch"
        case "needs", _:
            assert value in {"gpu", "server"}, "what a block needs is gpu or server"
        case "tested by", _:
            check_test_exists(value)
        case None, "sh":
            shell(text)
        case None, "console":
            console(text)
        case None, "python":
            padding = "\n" * step.string.count("\n", 0, step.start("text"))
            exec(compile(padding + text, page, "exec"), variables)
        case None, "mlir":
            verify(text)
        case None, "text" | "json" | "":
            assert not COMMAND.search(text), "this holds a command; make it an sh block"
        case _:
            raise AssertionError(f"{language} does not run; mark it as a file, excerpt or sketch")


def follow(page):
    text, variables = page.read_text(), {"__name__": "__main__"}
    for step in STEP.finditer(text):
        try:
            take(step, page, variables)
        except Exception as error:
            traceback.print_exc()
            line = text.count("\n", 0, step.start()) + 1
            sys.exit(f"{page}:{line}: {error}")


if __name__ == "__main__":
    sys.path[0] = ""  # As in an interactive Python.
    follow(Path(sys.argv[1]).resolve())
