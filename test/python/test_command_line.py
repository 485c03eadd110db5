"""What conv-compile, conv-run and conv-tune have in common."""

import re

import pytest

import layers
from harness import ROOT, Tools

pytestmark = pytest.mark.parametrize("tool", ["conv-compile", "conv-run", "conv-tune"])


def test_help_lists_only_our_options(tools: Tools, tool: str) -> None:
    options = re.findall(r"^  (-\S+)", tools.succeed(tool, "--help"), re.MULTILINE)
    assert "--target=NAME" in options
    manual = re.findall(r"`(-[-\w]+)", (ROOT / "docs/tools.md").read_text())
    assert {re.match(r"[-\w]+", option)[0] for option in options} <= set(manual)


def test_version(tools: Tools, tool: str) -> None:
    assert re.match(rf"{tool} \(convopt\) \d+\.\d+\.\d+", tools.succeed(tool, "--version"))


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--frobnicate", "unknown option '--frobnicate'"),
        ("--target", "--target needs a value"),
        ("--target=", "--target needs a value"),
        ("--help=me", "--help takes no value"),
        ("--target=sm_20", "unknown target 'sm_20'; use one of sm_75"),
        ("--target=sm_80,sm_86", "several targets"),
        ("--config=tile=4", "unknown configuration key 'tile'"),
        ("--config=stages=99", "stages=99 must be"),
        ("--config=tile_m=512,tile_n=512,warps_m=1,warps_n=1", "tile_m=512"),
        ("--dim=h", "like h=64:2048"),
        ("--dim=h=9:3", "must rise"),
        ("--dim=h=1:4", "'h'"),
    ],
)
def test_bad_flag(tools: Tools, tool: str, flag: str, complaint: str) -> None:
    assert complaint in tools.refuse(tool, tools.write(layers.conv()), flag)


def test_no_input(tools: Tools, tool: str) -> None:
    assert ".mlir" in tools.refuse(tool)


def test_missing_file(tools: Tools, tool: str) -> None:
    assert "cannot read 'absent.mlir': No such file" in tools.refuse(tool, "absent.mlir")


def test_folder_as_input(tools: Tools, tool: str) -> None:
    assert "Is a directory" in tools.refuse(tool, ".")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (layers.conv()[:-20], "4:"),
        (layers.conv().replace("convopt.conv", "convopt.fft"), "2:"),
        (layers.conv().replace("pads = [1, 1, 1, 1]", "pads = [1]"), "2:"),
        (layers.conv(dtype="f64"), ""),
        (layers.conv("4611686018427387904x9x9x16"), ""),
        ("\x7fELF\x02\x01\x00", "1:"),
        (f'// {"(" * 999}\n#s = "{"(" * 999}"\n#a = {"[" * 10**6}', "3:506:"),
    ],
    ids=["cut", "unknown op", "unverified", "unsupported type", "overflow", "binary", "deep"],
)
def test_bad_module_gets_a_located_error(tools: Tools, tool: str, text: str, place: str) -> None:
    tools.write(text, "bad.mlir")
    error = tools.refuse(tool, "bad.mlir")
    assert re.match(r"bad\.mlir:\d+:\d+: error: ", error)
    assert error.startswith(f"bad.mlir:{place}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_windows_saves_it(tools: Tools, tool: str, encoding: str) -> None:
    text = "// A comment.\n" + layers.conv()
    plain = tools.succeed(tool, "-", "--cache=plain.sqlite", stdin=text)
    (tools.folder / "windows.mlir").write_text(text, encoding=encoding, newline="\r\n")
    assert tools.succeed(tool, "windows.mlir") == plain


def test_full_standard_output(tools: Tools, tool: str) -> None:
    assert "No space left" in tools.refuse("sh", "-c", f"exec {tool} --help >/dev/full")
