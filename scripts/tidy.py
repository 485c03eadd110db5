"""Run clang-tidy over the sources that have changed since they last passed.

Nearly all of its time goes into MLIR's and the standard library's headers, once for each
translation unit. So the sources of a folder are first checked as one. A source that draws a
complaint there, which may be only a clash of two private names, is then judged alone.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("CONVOPT_BUILD_DIR", ROOT / "build")).resolve()
CONFIG = ROOT / ".clang-tidy"


@dataclass(frozen=True)
class Source:
    path: Path
    output: Path
    flags: tuple[str, ...]

    @property
    def stamp(self) -> Path:
        return self.output.with_suffix(".tidy")

    def has_passed(self) -> bool:
        # The build remakes an object whenever its source, a header or a flag changes.
        changed = max(path.stat().st_mtime for path in (self.path, self.output, CONFIG))
        return self.stamp.exists() and self.stamp.stat().st_mtime > changed

    def can_share(self) -> bool:
        """A neighbour's use of a name would hide that our using-declaration of it is unused."""
        return not re.search(r"^using [\w:]+;", self.path.read_text(), re.MULTILINE)


def our_sources() -> list[Source]:
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        path, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        end = words.index("-o")
        output = Path(entry["directory"], words[end + 1])
        if path.is_relative_to(ROOT) and not path.is_relative_to(BUILD) and output.exists():
            found[path] = Source(path, output, tuple(words[1:end]))
    return list(found.values())


def tidy(path: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    command = ["clang-tidy-22", "--quiet", f"--config-file={CONFIG}", str(path), "--", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def passes_alone(source: Source) -> bool:
    done = tidy(source.path, *source.flags)
    if done.returncode:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def suspects_among(sources: list[Source]) -> list[Source]:
    """Checks them as one file. Joined, not included, as some checks read only the main file."""
    first = sources[0]
    texts = [source.path.read_text() + "\n" for source in sources]
    with tempfile.NamedTemporaryFile("w", suffix=first.path.suffix) as joined:
        joined.write("".join(texts))
        joined.flush()
        done = tidy(Path(joined.name), *first.flags, f"-iquote{first.path.parent}")
    if done.returncode == 0:
        return []
    ends = list(accumulate(text.count("\n") for text in texts))
    lines = re.findall(rf"^{re.escape(joined.name)}:(\d+):\d+: error", done.stdout, re.MULTILINE)
    blamed = {bisect_left(ends, int(line)) for line in lines}
    return [source for index, source in enumerate(sources) if index in blamed] or sources


def count_failures(sources: list[Source]) -> int:
    """The sources have one folder, and the same flags."""
    together = [source for source in sources if source.can_share()]
    # An error can hide the next, so the rest must pass without the suspects.
    while len(together) > 1 and (suspects := suspects_among(together)):
        together = [source for source in together if source not in suspects]
    cleared = together if len(together) > 1 else []
    passed = [source for source in sources if source in cleared or passes_alone(source)]
    for source in passed:
        source.stamp.touch()
    return len(sources) - len(passed)


def main(prefixes: list[str]) -> int:
    """Check every source, or only those under `prefixes`."""
    folders = [Path(prefix).resolve() for prefix in prefixes] or [ROOT]
    chosen = [source for source in our_sources() if any(map(source.path.is_relative_to, folders))]
    groups = defaultdict(list)
    for source in chosen:
        if not source.has_passed():
            groups[source.path.parent, source.path.suffix, source.flags].append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(pool.map(count_failures, sorted(groups.values(), key=len, reverse=True)))
    print(f"clang-tidy: {len(chosen) - failures} of {len(chosen)} files are clean")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
