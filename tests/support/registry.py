"""Debian's docker-registry on loopback, with a password."""

import json
import shutil
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

from hack.apiserver import free_ports, running
from hack.cluster.tools import search_path

CREDENTIALS = ("tester", "test-password")
_HTPASSWD = "tester:$2b$04$CKWmhO8uRu5g9LeXrc1Bfezixl3FQR7Ln37OqnDthuoxP5mtt/4Ru"


@contextmanager
def registry_server(folder):
    """Yields an object with the server's `host`, `port`, `process` and `log`."""
    (port,) = free_ports(1)
    (folder / "htpasswd").write_text(_HTPASSWD)
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    command = [shutil.which("docker-registry", path=search_path()), "serve", folder / "config.yml"]
    with running(command, folder / "registry.log") as process:
        while not _listening(port):
            assert process.poll() is None, (folder / "registry.log").read_text()
            time.sleep(0.05)
        yield SimpleNamespace(host=f"127.0.0.1:{port}", port=port, process=process, log=folder / "registry.log")


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
