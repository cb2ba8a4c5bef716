import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import symscm

# Set before any import reads them: a private cache, and one thread for each test process.
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers inherit the cache, so each loop compiles once
    _CACHE = tempfile.TemporaryDirectory(prefix="symscm-tests-")
    os.environ["SYMSCM_CACHE"] = _CACHE.name
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def model(tmp_path):
    """Loads Antimony text as a user's file."""

    def load(text, name="typed", **options):
        path = tmp_path / f"{name}.ant"
        path.write_text(text, "utf-8")
        return symscm.load(path, **options)

    return load


@pytest.fixture
def mapk():
    return symscm.load("mapk")


@pytest.fixture
def igf():
    return symscm.load("igf")
