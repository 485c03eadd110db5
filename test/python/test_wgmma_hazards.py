"""The emulator runs PTX, and so cannot see ptxas reuse a register that a wgmma still has."""

import re

import pytest

from programs import Attention, Conv, Gated, Matmul

LINE = re.compile(r"/\*(\w{4,})\*/\s+(@\S+\s+)?([\w.]+)(.*?);")
REGISTER = re.compile(r"\bR(\d+)(\.64)?")
INSTRUCTION_BYTES = 16
# More groups than any kernel leaves in flight.
REMEMBERED = 4


def span(operand, count):
    first = REGISTER.match(operand)
    return range(int(first[1]), int(first[1]) + count) if first else range(0)


def held_by(opcode, operands):
    """What a wgmma forbids: any use of its sums, and writing its first operand."""
    sums = span(operands[0], int(re.search(r"64x(\d+)", opcode)[1]) // 2)
    return {(n, True) for n in (*sums, *span(operands[1], 4))} | {(n, False) for n in sums}


def uses(opcode, operands):
    """Each register, and whether it is written."""
    is_quad = ".128" in opcode or (opcode.startswith(("LDSM", "STSM")) and opcode.endswith(".4"))
    for index, operand in enumerate(operands):
        is_address = "[" in operand
        is_pair = ".64" in opcode or opcode == "CS2R" or ("WIDE" in opcode and index == 0)
        width = 1 if is_address else 4 if is_quad else 1 + is_pair
        for number, wide in REGISTER.findall(operand):
            for offset in range(2 if wide else width):
                yield int(number) + offset, index == 0 and not is_address


def hazards(listing):
    """The addresses at which, on any path, one kernel touches what a wgmma in flight holds."""
    code = {
        int(at, 16): (guard, opcode, [operand.strip() for operand in rest.split(",")])
        for at, guard, opcode, rest in LINE.findall(listing)
    }
    assert any(opcode.startswith("HGMMA") for _, opcode, _ in code.values())
    found, seen, pending = set(), set(), [(0, (), frozenset())]
    while pending:
        state = at, committed, issued = pending.pop()
        if state in seen or at not in code:
            continue
        seen.add(state)
        guard, opcode, operands = code[at]
        if opcode.startswith("HGMMA"):
            issued |= held_by(opcode, operands)
            if "gsb0" in operands:
                committed, issued = (*committed, issued)[-REMEMBERED:], frozenset()
        elif opcode.startswith("WARPGROUP.DEPBAR"):
            committed = committed[max(len(committed) - int(operands[1], 16), 0) :]
        elif any(use in group for use in uses(opcode, operands) for group in (issued, *committed)):
            found.add(at)
        if jumps := opcode.startswith("BRA"):
            pending.append((int(operands[-1], 16), committed, issued))
        if guard or (len(operands) > 1 if jumps else opcode != "EXIT"):
            pending.append((at + INSTRUCTION_BYTES, committed, issued))
    return found


@pytest.mark.parametrize(
    "program",
    [
        Gated(Matmul(4096, 1024, 512)),
        Conv(32, 64, 64, (56, 56), (3, 3), pads=(1,) * 4),
        Attention(8, (16, 16), (2048, 2048), (128, 128)),
        Attention(2, (16, 16), (8192, 8192), (64, 64), causal="top_left"),
    ],
    ids=["matmul", "halo", "attention", "causal"],
)
def test_no_register_is_touched_in_flight(tools, program):
    listing = tools.sass(program.mlir(), "--target=h100", "--config=atom=wgmma,split_k=1")
    assert hazards(listing) == set()
    assert hazards(listing.replace("gsb0, 0x0", "gsb0, 0x2"))
