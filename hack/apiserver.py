"""A real kube-apiserver and etcd on loopback. It has no nodes and no controllers, and needs no root."""

import json
import secrets
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


class ApiServer:
    def __init__(self, folder: Path, port: int, etcd_url: str) -> None:
        self.folder, self.etcd_url = folder, etcd_url
        self.url = f"https://127.0.0.1:{port}"
        self.ca_file = folder / "certs" / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("admin", self.token)

    def write_kubeconfig(self, user: str, token: str) -> Path:
        path = self.folder / f"{user}.kubeconfig"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": "default"}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        command: list[str | Path] = [
            "kubectl",
            "--kubeconfig",
            self.kubeconfig,
            "--cache-dir",
            self.folder / "cache",
            *args,
        ]
        result = subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)
        if check and result.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))}: {result.stderr}")
        return result

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """One call as the administrator, without kubectl's start-up time. PATCH is a merge patch."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            self.url + path,
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": content_type},
        )
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_file))
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request, timeout=30) as response:
            return json.load(response) if response.headers.get_content_subtype() == "json" else response.read().decode()

    def install_crds(self, *files: Path) -> None:
        for file in files:
            self.kubectl("apply", "--server-side", "--filename", file)
            # kubectl fails, rather than waits, while a new CRD's conditions are still null.
            wait = ("wait", "--for=condition=Established", "--filename", file)
            for _ in range(20):
                if not self.kubectl(*wait, check=False).returncode:
                    break
                time.sleep(0.25)
            else:
                self.kubectl(*wait)


@contextmanager
def api_server(tmp_dir: str | Path) -> Iterator[ApiServer]:
    """Yields an ApiServer with the project's CRDs installed."""
    folder = Path(tmp_dir)
    folder.mkdir(parents=True, exist_ok=True)
    programs = _install_programs()
    port, client_port, peer_port = free_ports(3)
    etcd_url, peer_url = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    server = ApiServer(folder, port, etcd_url)
    (folder / "tokens.csv").write_text(f"{server.token},admin,admin,system:masters\n")
    key = folder / "service-accounts.key"
    subprocess.run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key], check=True)
    etcd: list[str | Path] = [
        programs / "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        "--unsafe-no-fsync",
    ]
    apiserver: list[str | Path] = [
        programs / "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        f"--cert-dir={server.ca_file.parent}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=enginebuild-tests",
        "--service-cluster-ip-range=10.96.0.0/24",
        # Without a controller manager, no namespace gets its default service account.
        "--disable-admission-plugins=ServiceAccount",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    ]
    with ExitStack() as stack:
        stack.enter_context(running(etcd, folder / "etcd.log"))
        process = stack.enter_context(running(apiserver, folder / "apiserver.log"))
        _wait_until_ready(server, process)
        server.install_crds(*sorted((ROOT / "crds").glob("*.yaml")))
        yield server


@contextmanager
def running(command: Sequence[str | Path], log_path: Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with log_path.open("a") as log:
        process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _install_programs() -> Path:
    script = 'root=$1; source "$root/hack/env/install.sh"; ensure_base apiserver; base_of apiserver'
    output = subprocess.check_output(["bash", "-euc", script, "bash", ROOT], text=True)
    return Path(output.strip(), "bin")


def _wait_until_ready(server: ApiServer, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        try:
            server.request("GET", "/readyz")
            server.request("GET", "/api/v1/namespaces/default")
            return
        except OSError:
            time.sleep(0.25)
    raise RuntimeError(f"kube-apiserver did not start:\n{(server.folder / 'apiserver.log').read_text()[-3000:]}")
