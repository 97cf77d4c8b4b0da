"""SeaweedFS as an S3 server on loopback, and rclone as a client that shares no code with ours."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

from hack.apiserver import free_ports, running
from hack.cluster.tools import conda_prefix

ACCESS_KEY, SECRET_KEY = "tester", "test-secret-key"
BUCKET = "bucket"


class S3Server:
    def __init__(self, process, host, port):
        self.process, self.url = process, f"http://{host}:{port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.url,
            # SeaweedFS answers 500 now and then.
            "AWS_MAX_ATTEMPTS": "5",
        }

    def rclone(self, *arguments, check=True):
        """The server is the remote `s3:`."""
        settings = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": self.url}
        settings |= {"ACCESS_KEY_ID": ACCESS_KEY, "SECRET_ACCESS_KEY": SECRET_KEY}
        env = {"PATH": os.environ["PATH"]} | {f"RCLONE_CONFIG_S3_{name}": value for name, value in settings.items()}
        command = [
            conda_prefix("s3") / "bin/rclone",
            "--config=",
            "--retries=1",
            f"--low-level-retries={5 if check else 1}",
        ]
        result = subprocess.run([*command, *arguments], env=env, capture_output=True, text=True, check=False)
        assert not (check and result.returncode), result.stderr
        return result


@contextmanager
def s3_server(folder):
    """Started again on the same folder, it has the same objects."""
    identity = {"name": "tester", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin", "Read", "Write", "List"]}]})
    )
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        *(conda_prefix("s3") / "bin/weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.raftHashicorp", "-master.raftBootstrap", "-master.volumeSizeLimitMB=256", "-volume.max=32"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with running(command, folder / "weed.log", cwd=folder) as process:
        server, deadline = S3Server(process, "127.0.0.1", ports[0]), time.monotonic() + 180
        while server.rclone(
            "copyto", "--ignore-times", folder / "s3.json", f"s3:{BUCKET}/ready", check=False
        ).returncode:
            assert process.poll() is None, (folder / "weed.log").read_text()[-2000:]
            assert time.monotonic() < deadline, (folder / "weed.log").read_text()[-2000:]
            time.sleep(0.5)
        yield server
