"""Run clang-tidy over the sources that have changed since they last passed."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("CONVOPT_BUILD_DIR", ROOT / "build")).resolve()


def objects() -> dict[Path, Path]:
    """The object file of each of our own sources."""
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        output = Path(entry["directory"], words[words.index("-o") + 1])
        if source.is_relative_to(ROOT) and not source.is_relative_to(BUILD) and output.exists():
            found[source] = output
    return found


def passes(source: Path, output: Path) -> bool:
    # The build remakes an object whenever its source, a header or a flag changes.
    stamp = output.with_suffix(".tidy")
    changed = max(path.stat().st_mtime for path in (source, output, ROOT / ".clang-tidy"))
    if stamp.exists() and stamp.stat().st_mtime > changed:
        return True
    command = ["clang-tidy-22", "--quiet", "-p", str(BUILD), str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout or done.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main(prefixes: list[str]) -> int:
    """Check every source, or only those under `prefixes`."""
    folders = [Path(prefix).resolve() for prefix in prefixes] or [ROOT]
    chosen = {s: o for s, o in objects().items() if any(map(s.is_relative_to, folders))}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, chosen, chosen.values())).count(False)
    print(f"clang-tidy: {len(chosen) - failures} of {len(chosen)} files are clean")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
