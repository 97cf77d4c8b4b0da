"""./dev demo and ./dev cluster, as a user runs them."""

import re
import subprocess

import pytest

from hack.cluster.shell import ROOT, ClusterError
from tests.support.cluster import Builds

pytestmark = pytest.mark.cluster


def dev(*args, via=(), **options):
    return subprocess.run([*via, ROOT / "dev", *args], capture_output=True, text=True, **options)


@pytest.mark.parametrize("times", [1, pytest.param(2, marks=pytest.mark.full)])
def test_the_demo_leaves_a_ready_build_and_its_succeeded_mpijob(cluster, namespace, request, times):
    builds = Builds(cluster, f"{namespace}-demo-{times}")
    request.addfinalizer(lambda: cluster.delete_namespace(builds.namespace))
    for _ in range(times):
        demo = dev("demo", f"--namespace={builds.namespace}")
        assert demo.returncode == 0, demo.stdout + demo.stderr
        assert re.search(r"^smollm2 .* True +Built ", demo.stdout.splitlines()[-1])

    build = builds.built("smollm2")
    assert build["status"]["validation"]["result"] == "Passed"
    [job] = builds.children(build, "mpijobs")
    assert job["spec"]["slotsPerWorker"] == 2
    assert job["status"]["replicaStatuses"]["Launcher"] == {"succeeded": 1}


@pytest.mark.full
def test_without_root_the_demo_says_so_and_builds_without_a_cluster(monkeypatch):
    for name in ("ENGINEBUILD_KUBECONFIG", "ENGINEBUILD_REGISTRY"):
        monkeypatch.delenv(name, raising=False)
    # In a user namespace of its own, the process is nobody but can still read the checkout.
    demo = dev("demo", via=["unshare", "--user"])
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "cannot host the cluster: it needs root" in demo.stdout


@pytest.mark.usefixtures("cluster")
def test_exec_is_transparent(tmp_path):
    script = "pwd; cat; kubectl get namespace/default --output=name; exit 7"
    done = dev("cluster", "exec", "sh", "-c", script, cwd=tmp_path, input="text\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{tmp_path}\ntext\nnamespace/default\n", "")


def test_pod_security_is_enforced(builds):
    with pytest.raises(ClusterError, match='violates PodSecurity "restricted'):
        builds.kubectl("run", "unrestricted", "--image=none", "--dry-run=server")
