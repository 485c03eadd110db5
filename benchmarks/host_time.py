"""The host's time for one call through each interface, on a driver that does nothing."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from . import TOP, null_gpus
from .machine import processor
from .markdown import PAGE, replace_section, table
from .outcome import Record, SetupError

# Times a one-element F.conv2d, and microseconds for each launch.
PYTHON_GOAL, C_GOAL = 2.5, 1
_IN_PYTHON = {
    "function": "`convopt.{layer}`",
    "decoding": "`convopt.{layer}`, decoding",
    "compiled function": "Compiled {layer}",
    "our share of torch.compile": "`torch.compile`, our call alone",
}
_IN_C = {"C API": "C API, {layer}", "generated library": "Library, {layer}"}
_WHOLE = {
    "torch.compile": "`torch.compile`, in all",
    "inductor": "The same under Inductor",
    "with autograd": "`convopt.{layer}`, recording a gradient",
}
_ROWS = _IN_PYTHON | _WHOLE | _IN_C
_SIZES = {False: "fixed", True: "changing"}


def measure(folder: Path, module: str = "host_calls", *arguments: str) -> list[Record]:
    """Runs one of this package's modules in a process that has null GPUs."""
    private = {"CONVOPT_CACHE": str(folder / "tuning.sqlite"), "CONVOPT_KERNEL_CACHE": "off"}
    # Inductor has no kernel to compile here, so it needs no workers.
    private["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{module}", folder, *arguments],
        cwd=TOP,
        env=os.environ | null_gpus.environment(folder) | private,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SetupError(f"the calls failed; they need PyTorch for CUDA 13\n{done.stderr}")
    return list(json.loads(done.stdout))


def _cell(record: Record) -> str:
    """With the launches and the tensor maps of a call, unless those are one and none."""
    work = f" ({record['launches']:.0f}, {record['tensor_maps']:.0f})"
    return f"{record['seconds'] * 1e6:.2f}{work * (work not in {' (0, 0)', ' (1, 0)'})}"


def describe(records: list[Record]) -> str:
    def of(*interfaces: str) -> list[Record]:
        return [record for name in interfaces for record in records if record["interface"] == name]

    columns = [(gpu, changes) for gpu in null_gpus.GPUS for changes in _SIZES]
    rows: dict[str, dict[tuple[str, bool], str]] = {}
    for record in of(*_ROWS):
        name = _ROWS[record["interface"]].format_map(record)
        rows.setdefault(name, {})[record["gpu"], record["changes"]] = _cell(record)
    header = ["µs", *(f"{gpu.upper()}, {_SIZES[changes]}" for gpu, changes in columns)]
    cells = [[name, *map(row.get, columns)] for name, row in rows.items()]

    [baseline] = (record["seconds"] for record in of("F.conv2d"))
    ratio = max(record["seconds"] for record in of(*_IN_PYTHON)) / baseline
    rows_in_goal = {(record["interface"], record["layer"]) for record in of(*_IN_PYTHON)}
    api, library = (max(r["seconds"] / r["launches"] for r in of(name)) for name in _IN_C)
    verdict = (
        f"A one-element `F.conv2d` takes {baseline * 1e6:.2f} µs. "
        f"The slowest of the first {len(rows_in_goal)} rows takes {ratio:.1f} times "
        f"that; the goal is at most {PYTHON_GOAL}.\n"
        f"A launch takes a library at most {library * 1e6:.2f} µs, and the C API "
        f"{api * 1e6:.2f}; the goal is at most {C_GOAL}.\n"
        f"Measured on the host's CPU, {processor()}, with PyTorch {version('torch')}."
    )
    return f"{table(header, cells)}\n\n{verdict}"


def describe_models(records: list[Record]) -> str:
    rows: dict[str, list[str]] = {}
    for record in records:
        row = rows.setdefault(record["network"], [record["network"], str(record["parameters"])])
        row.append(f"{record['seconds'] * 1e6:.0f} ({record['calls']})")
    return table(
        ["µs (Python's calls)", "Parameters and buffers", "Default", "Packed"], rows.values()
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.host_time", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.add_argument("--docs", action="store_true", help="rewrite docs/benchmarks.md")
    parser.add_argument("--models", action="store_true", help="time whole models in CUDA graphs")
    options = parser.parse_args()
    module, section, spell = (
        ("host_models", "host time of models", describe_models)
        if options.models
        else ("host_calls", "host time", describe)
    )
    try:
        with tempfile.TemporaryDirectory() as folder:
            records = measure(Path(folder), module)
        if options.docs:
            replace_section(PAGE, section, spell(records))
    except SetupError as error:
        sys.exit(f"error: {error}")
    print(json.dumps(records, indent=1) if options.json else spell(records))


if __name__ == "__main__":
    main()
