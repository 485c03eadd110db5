"""Tables, and the parts of docs/benchmarks.md that commands write."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import TOP
from .outcome import SetupError

PAGE = TOP / "docs/benchmarks.md"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def replace_section(page: Path, name: str, text: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    between = re.compile(f"{re.escape(start)}.*{re.escape(end)}", re.DOTALL)
    old = page.read_text() if page.exists() else ""
    if not between.search(old):
        raise SetupError(f"{page} lacks the lines {start} and {end}, between which to write")
    page.write_text(between.sub(lambda _: f"{start}\n{text}\n{end}", old))
