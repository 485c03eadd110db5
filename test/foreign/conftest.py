"""These tests run PTX that other compilers emit, and that is known to work on GPUs."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from driver import Driver


@pytest.fixture(scope="session")
def loaded_driver() -> Driver:
    build = Path(os.environ.get("CONVOPT_BUILD_DIR", Path(__file__).parents[2] / "build"))
    return Driver(build / "lib/emulator/libcuda.so.1")


@pytest.fixture
def driver(loaded_driver: Driver) -> Driver:
    loaded_driver.play("sm_80")
    loaded_driver.count(False)
    return loaded_driver


@pytest.fixture
def random() -> np.random.Generator:
    return np.random.default_rng(0)


@pytest.fixture(scope="session", autouse=True)
def private_triton_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield
