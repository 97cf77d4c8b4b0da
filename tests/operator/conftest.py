import pytest

from hack.apiserver import api_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("apiserver")) as server:
        yield server
