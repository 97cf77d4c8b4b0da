"""The operator as a process of this machine, beside an API server that has no nodes."""

import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack

from hack.apiserver import ROOT, ApiServer, free_ports, running

CHART = ROOT / "charts" / "enginebuild"
NAMESPACE = "enginebuild-system"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class OperatorProcess:
    """Installs the chart, and runs its Deployment's command here, with its settings and its service account."""

    def __init__(self, server: ApiServer, *values: str) -> None:
        self.server, self._stack = server, ExitStack()
        self.log = server.folder / "operator.log"
        helm = ["helm", f"--kubeconfig={server.kubeconfig}", "install", "enginebuild", str(CHART), "-n", NAMESPACE]
        self.helm_output = subprocess.check_output([*helm, *values], text=True, stderr=subprocess.STDOUT)
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/enginebuild-operator"
        self.pod = server.request("GET", path)["spec"]["template"]["spec"]
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{self.pod['serviceAccountName']}/token"
        token = server.request("POST", path, {"spec": {"expirationSeconds": 7200}})["status"]["token"]
        self.kubeconfig = server.write_kubeconfig("operator", token)

    def launch(self, *instead: str) -> None:
        """`instead` gives Python's arguments for another program, to run with the operator's rights."""
        [self.port], [container] = free_ports(1), self.pod["containers"]
        arguments = instead or (*container["command"][1:], "--host=127.0.0.1", f"--port={self.port}")
        # Only these, so that neither a proxy nor a surrounding cluster's settings can lead it elsewhere.
        env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(self.kubeconfig)}
        env |= {variable["name"]: variable["value"] for variable in container["env"]}
        self.process = self._stack.enter_context(running([sys.executable, *arguments], self.log, env=env))

    def kill(self) -> None:
        self._stack.close()

    def get(self, path: str) -> str | None:
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return str(response.read().decode())
        except urllib.error.URLError:
            return None
