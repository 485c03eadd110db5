from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Tools  # noqa: E402


@pytest.fixture
def tools(tmp_path: Path) -> Tools:
    return Tools(tmp_path)
