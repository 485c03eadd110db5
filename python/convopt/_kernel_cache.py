"""Where compiled kernels are kept on disk. The keeping itself is the C API's."""

import os
from pathlib import Path


def _default_folder() -> str | None:
    if named := os.environ.get("CONVOPT_KERNEL_CACHE"):
        return None if named.lower() in {"off", "0", "false"} else named
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:  # A container's user may have no home.
        return None
    return str(caches / "convopt/kernels")


def options(choice: str | os.PathLike[str] | bool) -> list[str]:
    """For convoptCompile. `choice` is a folder, True for the default one, or False for none."""
    folder = _default_folder() if choice is True else choice
    if not folder:
        return []
    words = [f"kernel-cache={os.fspath(folder)}"]
    if limit := os.environ.get("CONVOPT_KERNEL_CACHE_BYTES"):
        if not limit.isdecimal():
            raise ValueError(f"CONVOPT_KERNEL_CACHE_BYTES is {limit!r}, but must be a whole number")
        words.append(f"kernel-cache-limit={limit}")
    return words
