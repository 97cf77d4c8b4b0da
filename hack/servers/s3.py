"""SeaweedFS as an S3 server on loopback, and rclone as a client that shares no code with ours."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hack.apiserver import free_ports, running
from hack.cluster.tools import conda_prefix

ACCESS_KEY, SECRET_KEY = "tester", "test-secret-key"
BUCKET = "bucket"


class S3Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int, folder: Path) -> None:
        self.process, self.url = process, f"http://127.0.0.1:{port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            # SeaweedFS answers 500 now and then.
            "AWS_MAX_ATTEMPTS": "5",
        }
        config = folder / "rclone.conf"
        config.write_text(
            f"[s3]\ntype = s3\nprovider = SeaweedFS\nendpoint = {self.url}\n"
            f"access_key_id = {ACCESS_KEY}\nsecret_access_key = {SECRET_KEY}\n"
        )
        # The server is the remote `s3:`.
        self.rclone_command = (str(conda_prefix("s3") / "bin/rclone"), f"--config={config}")

    def rclone(self, *arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        command = [*self.rclone_command, "--retries=1", f"--low-level-retries={5 if check else 1}", *arguments]
        result = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, check=False)
        assert not (check and result.returncode), result.stderr
        return result


@contextmanager
def s3_server(folder: Path) -> Iterator[S3Server]:
    """Started again on the same folder, it has the same objects."""
    identity = {"name": "tester", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin", "Read", "Write", "List"]}]})
    )
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        *(str(conda_prefix("s3") / "bin/weed"), "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.raftHashicorp", "-master.raftBootstrap", "-master.volumeSizeLimitMB=4096", "-volume.max=64"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with running(command, folder / "weed.log", cwd=folder) as process:
        server, deadline = S3Server(process, ports[0], folder), time.monotonic() + 180
        while server.rclone(
            "copyto", "--ignore-times", folder / "s3.json", f"s3:{BUCKET}/ready", check=False
        ).returncode:
            assert process.poll() is None, (folder / "weed.log").read_text()[-2000:]
            assert time.monotonic() < deadline, (folder / "weed.log").read_text()[-2000:]
            time.sleep(0.5)
        yield server
