"""Counts the instructions of a cubin's main loop."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

# Tensor cores first: a kernel that has them does its real work there.
_UNITS = [("HMMA", "HGMMA"), ("FFMA", "HFMA2")]
_MEMORY = ("LDS", "LDSM", "STS", "STSM", "LDG", "STG", "LDGSTS", "UTMALDG", "UTMASTG")
_LINE = re.compile(
    r"^(?P<label>\.L_\w+):"
    r"|^\s+/\*\w+\*/\s+(?P<guard>@\S+\s+)?(?P<opcode>\w+)[^;`]*(?:`\((?P<target>\.L_\w+)\))?",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Loop:
    """One pass through the body. `other` is neither `math` on the `unit` nor `memory`."""

    unit: str
    math: int
    memory: int
    other: int


def disassemble(cubin: bytes, nvdisasm: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.cubin")
        path.write_bytes(cubin)
        command = [nvdisasm, "--print-code", str(path)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _loops(listing: str) -> tuple[list[str], list[range]]:
    """The opcodes, and the stretch of them that each backward branch closes."""
    opcodes: list[str] = []
    labels, loops = {}, []
    for line in _LINE.finditer(listing):
        if line["label"]:
            labels[line["label"]] = len(opcodes)
            continue
        # An instruction that can never run is padding, whatever its opcode.
        opcodes.append("NOP" if (line["guard"] or "").startswith("@!PT") else line["opcode"])
        if line["opcode"] == "BRA" and line["target"] in labels:
            loops.append(range(labels[line["target"]], len(opcodes)))
    return opcodes, loops


def main_loop(listing: str) -> Loop:
    """Of the loops that hold arithmetic and no other such loop, the one with the most."""
    opcodes, loops = _loops(listing)
    for unit in _UNITS:
        working = [loop for loop in loops if any(opcodes[index] in unit for index in loop)]
        bodies = [
            Counter(opcodes[loop.start : loop.stop])
            for loop in working
            if not any(
                other != loop and other[0] in loop and other[-1] in loop for other in working
            )
        ]
        if bodies:
            body, name = max(((b, n) for b in bodies for n in unit), key=lambda bn: bn[0][bn[1]])
            memory = sum(body[opcode] for opcode in _MEMORY)
            return Loop(name, body[name], memory, body.total() - body[name] - memory)
    raise ValueError("the cubin has no loop that holds arithmetic")
