"""Debian's docker-registry on loopback, with a password."""

import base64
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hack.apiserver import free_ports, running
from hack.cluster.tools import registry_program

CREDENTIALS = ("tester", "test-password")
_HTPASSWD = "tester:$2b$04$CKWmhO8uRu5g9LeXrc1Bfezixl3FQR7Ln37OqnDthuoxP5mtt/4Ru"


@dataclass(frozen=True)
class Registry:
    host: str
    port: int
    process: subprocess.Popen[bytes]
    log: Path
    # It keeps nothing elsewhere, so removing this folder empties it.
    storage: Path


@contextmanager
def registry_server(folder: Path) -> Iterator[Registry]:
    (port,) = free_ports(1)
    host, log, storage = f"127.0.0.1:{port}", folder / "registry.log", folder / "data"
    (folder / "htpasswd").write_text(_HTPASSWD)
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": host},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with running([registry_program(), "serve", folder / "config.yml"], log) as process:
        while not _listening(port):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield Registry(host, port, process, log, storage)


def login(folder: Path, host: str, password: str = CREDENTIALS[1]) -> dict[str, str]:
    """Writes Docker's file of logins into the folder, and returns the variable that points to it."""
    auth = base64.b64encode(f"{CREDENTIALS[0]}:{password}".encode()).decode()
    (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))
    return {"DOCKER_CONFIG": str(folder)}


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
