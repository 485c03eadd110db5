"""Keeps an object in another process, so that a fault, a crash or a hang costs one call.

After a fault a CUDA context refuses all work, so any failure ends the process, and the next call
starts another.
"""

import multiprocessing
import pkgutil
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from .outcome import CaseError, HungError

# A process whose kernel hangs can take the driver a while to tear down.
_DYING_SECONDS = 20


def _serve(pipe: Connection, maker: str, arguments: tuple[object, ...]) -> None:
    # Ctrl-C is for the caller to handle; here it would look like a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    served = None
    try:
        while True:
            method, parameters = pipe.recv()
            served = served or pkgutil.resolve_name(maker)(*arguments)
            pipe.send(getattr(served, method)(*parameters))
    except EOFError:
        pass
    except Exception as error:
        pipe.send(CaseError.of(error))


class Worker:
    """`maker` is "module:Class". Only the other process imports it."""

    def __init__(self, maker: str, *arguments: object) -> None:
        self._recipe = (maker, arguments)
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, seconds: float, method: str, *parameters: object) -> Any:
        process, pipe = self._running or self._start()
        try:
            pipe.send((method, parameters))
            late = not pipe.poll(seconds)
            answer = HungError(f"no answer in {seconds:.0f} s") if late else pipe.recv()
        except (EOFError, ConnectionError):
            process.join(_DYING_SECONDS)
            answer = CaseError(f"the process died with status {process.exitcode}")
        if isinstance(answer, CaseError):
            self.close()
            raise answer
        return answer

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, *self._recipe))
        process.start()
        theirs.close()
        self._running = (process, ours)
        return self._running

    def close(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            process.kill()
            process.join(_DYING_SECONDS)
            pipe.close()
