"""Runs the built tools as a user would. Tests get a `Tools` from the fixture `tools`."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CONVOPT_BUILD_DIR", ROOT / "build")).resolve()
EMULATOR = BUILD / "lib/emulator/libcuda.so.1"
# Seconds. It only ends a command that hangs, so it is far above what a loaded machine needs.
PATIENCE = 3600

Array = NDArray[Any]
Word = str | Path


class Tools:
    """Runs commands in a scratch folder, with a cache of its own and, by default, no GPU."""

    def __init__(self, folder: Path, bin_folder: Path = BUILD / "bin") -> None:
        self.folder, self.cache = folder, folder / "cache.sqlite"
        wheels = sorted(BUILD.glob("venv/lib/python*/site-packages/nvidia/cu13/bin"))
        path = os.pathsep.join(map(str, [bin_folder, os.environ["PATH"], *wheels]))
        ours = {"PATH": path, "CONVOPT_CACHE": str(self.cache), "CUDA_VISIBLE_DEVICES": ""}
        self.env = os.environ | ours

    def write(self, text: str, name: str = "input.mlir") -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def save(self, *arrays: Array, stem: str = "in") -> list[str]:
        """Save the arrays, and give their --input flags."""
        for index, array in enumerate(arrays):
            np.save(self.folder / f"{stem}{index}.npy", array)
        return [f"--input={stem}{index}.npy" for index in range(len(arrays))]

    def load(self, name: str) -> Array:
        array: Array = np.load(self.folder / name)
        return array

    def attempt(
        self, *command: Word, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            input=stdin,
            cwd=self.folder,
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
            check=False,
        )

    def succeed(self, *command: Word, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        """Give the standard output of a command that must succeed."""
        done = self.attempt(*command, stdin=stdin, env=env)
        assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stderr}"
        return done.stdout

    def refuse(self, *command: Word, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        """Give the one error of a command that must exit 1 and leave no new file."""
        before = set(self.folder.rglob("*"))
        done = self.attempt(*command, stdin=stdin, env=env)
        errors = [line for line in done.stderr.splitlines() if "error: " in line]
        assert (done.returncode, len(errors)) == (1, 1), done.stderr
        assert set(self.folder.rglob("*")) == before
        return errors[0]

    def run(self, mlir: str, inputs: Sequence[Array], *flags: str, results: int = 1) -> list[Array]:
        """Compile `mlir`, verifying after each pass, and give its results on the emulator."""
        outputs = [f"out{index}.npy" for index in range(results)]
        files = [*self.save(*inputs), *(f"--output={name}" for name in outputs)]
        self.succeed(
            "conv-run", self.write(mlir), "--device=emulator", "--verify-each", *files, *flags
        )
        return [self.load(name) for name in outputs]

    def check(self, mlir: str, *flags: str) -> str:
        """Run on random inputs, and compare with conv-run's own reference."""
        return self.succeed("conv-run", self.write(mlir), "--device=emulator", "--check", *flags)

    def stats(self, mlir: str, *flags: str) -> list[dict[str, Any]]:
        """The emulator's counts for each launch."""
        text = self.succeed("conv-run", self.write(mlir), "--stats=json", *flags)
        launches: list[dict[str, Any]] = json.loads(text)["launches"]
        return launches

    def explain(self, mlir: str, *flags: str) -> dict[str, Any]:
        text = self.succeed("conv-compile", self.write(mlir), "--explain=json", *flags)
        explanation: dict[str, Any] = json.loads(text)
        return explanation

    def ptx(self, mlir: str, *flags: str) -> str:
        return self.succeed("conv-compile", self.write(mlir), "--emit=ptx", *flags)

    def sass(self, mlir: str, *flags: str) -> str:
        """What cuobjdump makes of the cubin."""
        self.succeed("conv-compile", self.write(mlir), "--emit=cubin", "-o", "out.cubin", *flags)
        return self.succeed("cuobjdump", "--dump-sass", "out.cubin")
