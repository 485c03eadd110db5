"""The stage that times attention's gradients, serving, wide heads and neighbourhoods."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from . import figures
from .markdown import table
from .outcome import Record
from .shapes import ELEMENT_BYTES, Attention

NAME, SUMMARY = "attention", "gradients, paged and packed sequences, wide heads, neighbourhoods"
DTYPE = "bf16"
# For one case, most of which is FlexAttention's compilation.
PATIENCE = 180
_BYTES = ELEMENT_BYTES[DTYPE]
# In a dense or packed batch.
_TOKENS = 16384


def _few(heads: tuple[int, int]) -> tuple[int, int]:
    """Still grouped, if they were."""
    return (2, 2) if heads[0] == heads[1] else (4, 2)


@dataclass(frozen=True)
class Dense:
    """The forward pass alone, or the backward pass alone."""

    name: str
    shape: Attention
    is_backward: bool

    @property
    def flops(self) -> float:
        """The textbook's backward pass has five products for the forward's two."""
        return self.shape.flops * (2.5 if self.is_backward else 1)

    @property
    def traffic(self) -> float:
        return self.shape.traffic * (2 if self.is_backward else 1)

    def tiny(self) -> Self:
        shape = replace(self.shape, batch=1, heads=_few(self.shape.heads), lengths=(20, 20))
        return replace(self, shape=shape)


@dataclass(frozen=True)
class Sequences:
    name: str
    lengths: tuple[int, ...]
    heads: tuple[int, int] = (32, 8)
    width: int = 128

    def tiny(self) -> Self:
        return replace(self, lengths=(21, 3, 9), heads=_few(self.heads), width=32)


@dataclass(frozen=True)
class Paged(Sequences):
    """One new token for each sequence."""

    page: int = 16

    @property
    def flops(self) -> float:
        return 4 * self.heads[0] * sum(self.lengths) * self.width

    @property
    def traffic(self) -> float:
        lines = len(self.lengths) * self.heads[0] + sum(self.lengths) * self.heads[1]
        return 2 * lines * self.width * _BYTES


@dataclass(frozen=True)
class Packed(Sequences):
    """Causal prefill of sequences that lie end to end."""

    @property
    def flops(self) -> float:
        return 2 * self.heads[0] * sum(n * (n + 1) for n in self.lengths) * self.width

    @property
    def traffic(self) -> float:
        return 2 * sum(self.lengths) * sum(self.heads) * self.width * _BYTES


@dataclass(frozen=True)
class Neighborhood:
    name: str
    image: tuple[int, ...]
    kernel: tuple[int, ...]
    batch: int
    heads: int = 8
    width: int = 64

    @property
    def extents(self) -> tuple[int, ...]:
        return self.batch, *self.image, self.heads, self.width

    @property
    def flops(self) -> float:
        return 4 * math.prod(self.extents) * math.prod(self.kernel)

    @property
    def traffic(self) -> float:
        return 4 * math.prod(self.extents) * _BYTES

    def tiny(self) -> Self:
        rank = len(self.image)
        return replace(self, image=(5, 4, 3)[:rank], kernel=(3,) * rank, batch=1, heads=2, width=16)


Task = Dense | Paged | Packed | Neighborhood


def _dense(
    name: str, heads: tuple[int, int], length: int, width: int, causal: bool, is_backward: bool
) -> Dense:
    shape = Attention(
        name=name,
        dtype=DTYPE,
        batch=_TOKENS // length,
        heads=heads,
        lengths=(length, length),
        width=width,
        causal=causal,
    )
    return Dense(name, shape, is_backward)


def _backward(length: int, width: int, causal: bool) -> Dense:
    name = f"backward_d{width}_l{length}{'_causal' * causal}"
    return _dense(name, (2048 // width,) * 2, length, width, causal, True)


def _mixed(count: int, longest: int) -> tuple[int, ...]:
    """From 64 up in equal ratios, and in no order. `count` must be no multiple of 7."""
    return tuple(round(64 * (longest / 64) ** (7 * n % count / (count - 1))) for n in range(count))


_BACKWARD = list(
    itertools.starmap(_backward, itertools.product((8192, 1024), (128, 64), (True, False)))
)
_PROMPTS = _mixed(15, 4096)
# Every kind comes early, in case the run is cut short.
_TASKS: list[Task] = [
    *_BACKWARD[:2],
    *(Paged(f"decode_pages_of_{page}", _mixed(32, 16384), page=page) for page in (16, 256)),
    Packed("packed_prefill", (*_PROMPTS, _TOKENS - sum(_PROMPTS))),
    _dense("wide_d512", (1, 1), 4096, 512, False, False),
    Neighborhood("neighborhood_2d", (64, 64), (13, 13), batch=8),
    Neighborhood("neighborhood_3d", (16, 32, 32), (5, 7, 7), batch=2),
    _dense("backward_gqa_causal", (32, 8), 8192, 128, True, True),
    *_BACKWARD[2:],
]
TASKS = {task.name: task for task in _TASKS}


def _microseconds(row: figures.Row, name: str) -> str:
    return f"{row.seconds(name) * 1e6:.1f}" if name in row.contenders else ""


def news(record: Record) -> str:
    """What to print as soon as a case has ended."""
    if "reason" in record:
        return f", {record['reason']}"
    times = figures.times(record).items()
    return "".join(f", {who} {seconds * 1e6:.1f} µs" for who, seconds in times)


def tables(results: Record) -> Iterator[str]:
    """One, if any case has been timed."""
    timed = figures.stage_rows(results, NAME, TASKS.values())
    names = list(dict.fromkeys(name for row in timed for name in row.contenders))
    rows = [
        [
            row.shape.name,
            *(_microseconds(row, name) for name in names),
            f"{row.floor * 1e6:.1f}",
            f"{row.teraflops:.1f}",
            f"{row.ratio:.2f}",
        ]
        for row in timed
    ]
    if rows:
        yield table(["Attention, in µs", *names, "Floor", "TFLOP/s", "To best peer"], rows)
