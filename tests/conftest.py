import os

import numpy  # noqa: F401  Before pyarrow, which would load the system's libstdc++, too old for torch.
import pytest
from hypothesis import HealthCheck, settings

from hack.cluster import shell
from hack.servers.registry import registry_server
from hack.servers.s3 import s3_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Tests run side by side, and their models are too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with registry_server(tmp_path_factory.mktemp("registry")) as server:
        yield server


def pytest_configure(config):
    # Nothing is captured at this point, so a copy of standard error reaches the user while fixtures install tools.
    shell.notices = os.fdopen(os.dup(2), "w")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="add the whole matrices and the kill sweeps")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # A module's tests share its fixtures, and there is one cluster, so each of those groups goes to one worker.
    for item in items:
        item.add_marker(pytest.mark.xdist_group("cluster" if item.get_closest_marker("cluster") else item.path.stem))
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
