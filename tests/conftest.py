from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fastprml as fp
from fastprml._run import builds

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1500, derandomize=False
)
settings.register_profile("smoke", settings.get_profile("quick"), max_examples=6)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "isa" in item.fixturenames:
            item.add_marker("kernel")


@pytest.fixture(params=builds.available())
def isa(request):
    """Runs the test under each build that this CPU can run."""
    before = builds.in_use()
    builds.use(request.param)
    yield request.param
    builds.use(before)


@pytest.fixture
def threads():
    """`fp.set_num_threads`, undone after the test."""
    before = fp.get_num_threads()
    yield fp.set_num_threads
    fp.set_num_threads(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of public reference data: NIST's sets and the book's tables."""
    if not SHARED.is_dir():
        pytest.skip("the reference data is not in ../shared/data")
    return SHARED
