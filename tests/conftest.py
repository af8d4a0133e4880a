import os

import pytest
from hypothesis import settings

import orchestrator  # noqa: F401  Sets the libraries' network switches before any is imported.

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Start the longest file first, or one worker would finish it alone."""
    items.sort(key=lambda item: item.path.name != "test_sweep.py")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    os.environ["SHOTSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["RAY_ADDRESS"] = "local"
    # At their default niceness of 15, Ray workers would be starved by the other tests.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def phantom(isolate_environment):
    from tests.builders import get_phantom_dataset

    return get_phantom_dataset()
