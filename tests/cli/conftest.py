import pytest

from hack.apiserver import api_server
from tests.support.cluster_cli import Build


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.fixture
def build(server, monkeypatch):
    monkeypatch.setenv("KUBECACHEDIR", str(server.folder / "cache"))
    return Build(server)
