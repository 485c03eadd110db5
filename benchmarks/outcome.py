"""How a case can end."""

import textwrap
import traceback
from typing import Any

# What a case leaves in the results. It always has a "status".
Record = dict[str, Any]
# Our name among a record's "contenders".
OURS = "convopt"

_DETAIL_CHARACTERS = 3000


class CaseError(Exception):
    """The case gave a wrong answer, faulted or crashed."""

    status = "failed"

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    @staticmethod
    def of(error: Exception) -> "CaseError":
        """Whatever goes wrong within a case, even in the benchmark's own code, costs only it."""
        if isinstance(error, CaseError):
            return error
        trace = "".join(traceback.format_exception(error))
        return CaseError(f"{type(error).__name__}: {error}", trace)

    def record(self) -> Record:
        detail = self.detail[-_DETAIL_CHARACTERS:]
        return {"status": self.status, "reason": first_line(self.reason), "detail": detail}


class RefusedError(CaseError):
    """The compiler has no kernel for this, and said so."""

    status = "refused"


class HungError(CaseError):
    status = "hung"


class SetupError(Exception):
    """No case can run."""


def first_line(text: object) -> str:
    return textwrap.shorten(str(text).strip().partition("\n")[0], 200, placeholder=" ...")
