"""Shows the results of scripts/qualify, or writes the docs' tables and charts from them."""

import argparse
import json
import math
import re
import sys
import tempfile
from pathlib import Path

import convopt

from . import archive, attention, calibration, figures, models, samples, summary
from .markdown import PAGE, replace_section
from .outcome import Record, SetupError
from .suites import SHAPES


def _section(results: Record, picture: Path) -> str:
    # Showing results does not need Matplotlib.
    from . import chart

    device = results["host"]["device"]
    if not (rows := figures.rows(results, SHAPES.values())):
        return f"### {device}\n\n{summary.overview(results)}"
    chart.draw(rows, device, picture)
    image = f"![Each shape's ratio to its best peer]({picture.parent.name}/{picture.name})"
    details = f"<details><summary>Each shape</summary>\n\n{summary.details(results)}\n\n</details>"
    return "\n\n".join([f"### {device}", summary.overview(results), image, details])


def publish(results: Record, page: Path) -> None:
    """Keeps `results` beside `page` as their GPU's, and rewrites the page from all GPUs'."""
    tables = [*attention.tables(results), *models.figures(results)]
    if not figures.rows(results, SHAPES.values()) and not tables:
        raise SetupError("these results hold no time that was measured on a GPU")
    folder = page.with_name("results")
    folder.mkdir(exist_ok=True)
    name = re.sub(r"\W+", "-", results["host"]["device"].lower())
    (folder / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
    sections = [
        _section(json.loads(path.read_text()), path.with_suffix(".svg"))
        for path in sorted(folder.glob("*.json"))
    ]
    replace_section(page, "speed", "\n\n".join(sections))


def _simulate(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "tuning.sqlite")
        results = archive.load(path, cache)
        try:
            calibration.simulate(results, cache, math.inf)
        finally:
            archive.save(path, results, cache)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("archive", type=Path, help="what scripts/qualify wrote")
    add("--simulate", action="store_true", help="first simulate all that this build has not")
    add("--samples", action="store_true", help="list the tuning samples instead of the shapes")
    add("--docs", action="store_true", help="rewrite docs/benchmarks.md")
    options = parser.parse_args()
    try:
        if options.simulate:
            _simulate(options.archive)
        results = archive.load(options.archive)
        if options.docs:
            publish(results, PAGE)
        details = samples.details if options.samples else summary.details
        print(f"{details(results)}\n\n{summary.overview(results)}".strip())
    except (SetupError, convopt.Error) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"Interrupted; {options.archive} holds what was simulated.")


if __name__ == "__main__":
    main()
