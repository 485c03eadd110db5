"""What conv-tune's log tells: how much it tried, and which candidates went wrong on the device."""

import re
from collections.abc import Callable

from .outcome import CaseError, Record

# Takes lines of "CONFIGURATION: REASON".
Alarm = Callable[[list[str]], None]

# What ptxas, the compiler or the GPU's size can hold against a correct candidate. Any other reason
# is a bug of ours: a wrong result, a fault, a hang, a stray write, a crash.
_HARMLESS = re.compile(
    r"\S+: (spills |keeps \d+ bytes|has its wgmma serialised|cannot allocate |\S+: error: )"
)
_DROPPED = re.compile(r"dropped: (.*?)(?: \((?:\d+ registers, )?from \w+\))?$", re.MULTILINE)


def _bad_in(log: str) -> list[str]:
    return [line for line in _DROPPED.findall(log) if not _HARMLESS.match(line)]


def follow(tune: Callable[[], str], alarm: Alarm) -> Record:
    """`tune` gives the log. `alarm` hears of bad candidates even if the tuner fails or hangs."""
    try:
        log = tune()
    except CaseError as error:
        alarm(_bad_in(error.detail))
        raise
    alarm(_bad_in(log))
    # Only the line that names an op is not indented.
    ops = re.split(r"^\S", log, flags=re.MULTILINE)[1:]
    trials = [len(re.findall(r"^  trial \d+", op, re.MULTILINE)) for op in ops]
    return {
        "status": "passed",
        "trials": sum(trials),
        "trials_by_op": trials,
        "dropped": list(filter(_HARMLESS.match, _DROPPED.findall(log))),
    }
