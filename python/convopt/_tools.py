"""The commands that pip puts on the PATH. Each becomes the package's program of its name."""

import os
import sys
from functools import partial
from typing import NoReturn

from ._library import installation


def _become(tool: str) -> NoReturn:
    os.execv(installation() / "bin" / tool, [tool, *sys.argv[1:]])


conv_compile = partial(_become, "conv-compile")
conv_opt = partial(_become, "conv-opt")
conv_run = partial(_become, "conv-run")
conv_tune = partial(_become, "conv-tune")
