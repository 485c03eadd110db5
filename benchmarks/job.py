"""One shape in one stage: the steps that it can take, each under a time limit."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from . import tuning
from .outcome import CaseError, HungError, Record
from .shapes import Shape
from .tools import Tools
from .variants import Config, spell
from .worker import Worker


class OutOfTimeError(Exception):
    """The stage's time ended during a case, which is no fault of the case's."""


@dataclass(frozen=True)
class Job:
    shape: Shape
    target: str
    cache: Path
    tools: Tools
    comparer: Worker
    # A step that takes this many seconds longer than it was asked to has hung.
    patience: float
    # When the stage ends, by time.monotonic().
    deadline: float
    tuning_seconds: float
    alarm: tuning.Alarm

    def with_cache(self, name: str) -> Self:
        """The same job with another tuning cache, which the archive does not keep."""
        cache = self.cache.with_name(name)
        cache.touch()
        return replace(self, cache=cache)

    @contextmanager
    def _limit(self, asked: float = 0) -> Iterator[float]:
        allowed, left = asked + self.patience, self.deadline - time.monotonic()
        if left <= asked:
            raise OutOfTimeError
        try:
            yield min(allowed, left)
        except HungError:
            if left < allowed:
                raise OutOfTimeError from None
            raise

    def run(self, tool: str, *flags: str, under: Sequence[str] = ()) -> str:
        with self._limit() as seconds:
            cache = f"--cache={self.cache}"
            return self.tools.run(seconds, tool, self.shape, cache, *flags, under=under)

    def tune(self, pins: Config) -> Record:
        flags = [f"--cache={self.cache}", "--device=cuda", f"--time={self.tuning_seconds}"]
        flags += [f"--config={spell(pins)}"] if pins else []
        try:
            with self._limit(self.tuning_seconds) as seconds:
                tune = partial(self.tools.run, seconds, "conv-tune", self.shape, *flags)
                return tuning.follow(tune, self.alarm)
        except HungError:
            raise
        except CaseError as error:
            # The kernel that the cost model picks is still worth measuring.
            return error.record()

    def compare(self, pins: Config, *groups: str) -> Record:
        with self._limit() as seconds:
            return dict(
                self.comparer.call(seconds, "compare", self.shape, self.cache, pins, groups)
            )
