"""The commands of docs/walkthrough.md, with the real model. Its server cannot run here."""

import json
import os
import re
import subprocess

import pytest

from hack.cluster.images import CPU_BUILDER
from hack.cluster.shell import ROOT
from hack.demo import REPO, download_model
from tests.support.cluster import endings, hub_in

pytestmark = [pytest.mark.cluster, pytest.mark.full]

LOGIN = "secretRef: {name: registry}"
IN_NAMESPACE = """
kubectl config view --raw --flatten > kubeconfig
export KUBECONFIG=$PWD/kubeconfig
kubectl config set-context --current --namespace="$NAMESPACE"
"""


def test_its_commands_end_in_a_pod_that_has_the_validated_model(local_cluster, builds, files, tmp_path, request):
    commands = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL))
    assert LOGIN in commands
    script = f"cd {tmp_path}{IN_NAMESPACE}{commands.replace(LOGIN, 'plainHttp: true')}"
    request.addfinalizer(lambda: builds.kubectl("delete", "enginebuild,deployment", "smollm2", "--ignore-not-found"))
    files.upload(download_model(), "walkthrough")
    with hub_in(builds, files, f"{REPO}=/models/walkthrough") as url:
        variables = {"PATH": os.environ["PATH"], "HF_ENDPOINT": url, "NAMESPACE": builds.namespace}
        variables["REGISTRY"] = f"{local_cluster.registry}/{builds.namespace}"
        shell = ["env", *map("=".join, variables.items()), "bash", "-euxo", "pipefail", "-c", script]
        done = subprocess.run(local_cluster.command(*shell), capture_output=True, text=True)
    assert (done.returncode, "warning:" in done.stderr) == (0, False), done.stdout + done.stderr
    assert "deployment.apps/smollm2 unchanged" in done.stdout

    build = builds.built("smollm2")
    digest = build["status"]["artifact"]["digest"]
    assert (endings(build), build["status"]["refresh"]["result"]) == (["Built"], "Unchanged")
    assert digest in (tmp_path / "report.html").read_text()

    [server] = json.loads(builds.kubectl("get", "deployment/smollm2", "-o", "json"))["spec"]["template"]["spec"][
        "containers"
    ]
    assert server["args"][:3] == ["trtllm-serve", "serve", "/models/smollm2"]
    stand_in = {"name": server["name"], "image": local_cluster.images[CPU_BUILDER], "args": ["sleep", "infinity"]}
    stand_in |= dict.fromkeys(key for key in server if key == "resources" or key.endswith("Probe"))
    patch = {"spec": {"template": {"spec": {"containers": [stand_in], "terminationGracePeriodSeconds": 0}}}}
    builds.kubectl("patch", "deployment/smollm2", f"--patch={json.dumps(patch)}")
    builds.kubectl("rollout", "status", "deployment/smollm2", "--timeout=5m")
    verdict = builds.kubectl("exec", "deployment/smollm2", "--", "enginebuild", "verify", server["args"][2])
    assert f", validated, {digest})" in verdict
