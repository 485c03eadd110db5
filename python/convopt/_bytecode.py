"""Writes MLIR bytecode whose resources go straight from their owner's memory into the file.

conv-opt encodes the module, with each resource's number in place of its data. The two sections
that hold resources are then written anew, as https://mlir.llvm.org/docs/BytecodeFormat lays out.
"""

import io
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ._library import Error, installation

ALIGNMENT = 16

_PADDING = b"\xcb"
_RESOURCES, _OFFSETS, _IS_ALIGNED = 5, 6, 0x80
_NUMBER_BYTES = 4


class Resource(NamedTuple):
    size: int
    # Called once, so that only one resource at a time need be in the host's memory.
    read: Callable[[], memoryview]


def stand_in(number: int) -> bytes:
    """What the module's text holds for that resource."""
    return number.to_bytes(_NUMBER_BYTES, "little")


def _varint(value: int) -> bytes:
    """The first byte's trailing zeros count the bytes after it."""
    length = max(1, -(-value.bit_length() // 7))
    return ((2 * value + 1) << (length - 1)).to_bytes(length, "little")


def _padding(position: int) -> bytes:
    return _PADDING * (-position % ALIGNMENT)


class _Reader(io.BytesIO):
    def varint(self) -> int:
        first = self.read(1)
        length = (first[0] & -first[0]).bit_length()
        return int.from_bytes(first + self.read(length - 1), "little") >> length

    def align(self, alignment: int) -> None:
        self.read(-self.tell() % alignment)

    def blob(self) -> bytes:
        alignment, size = self.varint(), self.varint()
        self.align(alignment)
        return self.read(size)

    def header(self) -> bytes:
        """It ends with the name of the file's producer, and a zero."""
        return self.read(self.getvalue().index(0) + 1)

    def sections(self) -> Iterator[tuple[int, bytes]]:
        while code := self.read(1):
            size = self.varint()
            if code[0] & _IS_ALIGNED:
                self.align(self.varint())
            yield code[0] & ~_IS_ALIGNED, self.read(size)


def _encode(text: str) -> _Reader:
    command = [str(installation() / "bin/conv-opt"), "--emit-bytecode"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        raise Error(f"conv-opt cannot encode the module: {done.stderr.decode(errors='replace')}")
    return _Reader(done.stdout)


def write(path: Path, text: str, resources: Sequence[Resource]) -> None:
    """All of `text`'s resources are the builtin dialect's, and each is a `stand_in`."""
    encoded = _encode(text)
    if not resources:
        path.write_bytes(encoded.getvalue())
        return
    start, sections = encoded.header(), dict(encoded.sections())
    old_blobs, old_offsets = _Reader(sections.pop(_RESOURCES)), _Reader(sections[_OFFSETS])
    # The count of groups that are no dialect's; then the one dialect, and its count of entries.
    offsets = b"".join(_varint(old_offsets.varint()) for _ in range(3))
    blobs, end = [], 0
    for _ in resources:
        resource = resources[int.from_bytes(old_blobs.blob(), "little")]
        prefix = _varint(ALIGNMENT) + _varint(resource.size)
        prefix += _padding(end + len(prefix))
        name, _size, kind = old_offsets.varint(), old_offsets.varint(), old_offsets.read(1)
        offsets += _varint(name) + _varint(len(prefix) + resource.size) + kind
        blobs.append((prefix, resource))
        end += len(prefix) + resource.size

    for code, data in (sections | {_OFFSETS: offsets}).items():
        start += bytes([code]) + _varint(len(data)) + data
    start += bytes([_RESOURCES | _IS_ALIGNED]) + _varint(end) + _varint(ALIGNMENT)
    with path.open("wb") as file:
        file.write(start + _padding(len(start)))
        for prefix, resource in blobs:
            file.write(prefix)
            file.write(resource.read())
