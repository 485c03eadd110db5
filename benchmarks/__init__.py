"""convopt beside its peers. docs/benchmarks.md says how to run these, and what they found."""

import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]

# Measure the convopt that these files came with, whatever else is installed.
sys.path.insert(0, str(TOP / "python"))
