"""Real scheduling on two nodes. The second is tainted and advertises GPUs, behind which there is only a stand-in."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from hack.cluster.faults import lose
from hack.cluster.local import VOLUMES
from hack.cluster.nodes import FIRST_NODE, GPU_NODE, GPU_PRODUCT, GPU_RESOURCE, NODES
from hack.cluster.shell import ROOT, run, wait_for
from tests.support import openshift
from tests.support.cluster import OPERATOR, TIMEOUT, endings
from tests.support.placement import HOST, ROLE, TOLERATES_GPUS, apart, preferring

pytestmark = [pytest.mark.cluster, pytest.mark.full, pytest.mark.usefixtures("two_nodes")]


@pytest.fixture
def two_nodes(local_cluster, gpu_node):
    local_cluster.add_node(gpu_node)


@pytest.fixture
def engine(new_model, stand_in_image):
    """The spec of an engine of two ranks."""

    def engine(per_node, **run):
        return {
            "model": new_model(num_hidden_layers=2),
            "output": "TensorRTEngine",
            "parallelism": {"tensor": 2},
            "gpu": {"product": GPU_PRODUCT, "perNode": per_node},
            "run": {"image": stand_in_image, "tensorrtLlmVersion": "1.2.1", **run},
        }

    return engine


def pods_by_role(builds, build):
    """Those of the latest attempt."""
    attempt = str(build["status"]["attempts"][-1]["number"])
    pods = [(pod["metadata"]["labels"], pod) for pod in builds.children(build, "pods")]
    return {labels[ROLE]: pod for labels, pod in pods if labels["enginebuild.dev/attempt"] == attempt}


def running(builds, name):
    def launcher_runs(build):
        job = build.get("status", {}).get("attempts", [{}])[-1].get("job", {})
        return (job.get("role"), job.get("state")) == ("launcher", "Running")

    return builds.until(name, launcher_runs)


def placement(builds, build):
    """Each pod's node, and the GPUs that it requests."""
    return {
        role: (pod["spec"]["nodeName"], pod["spec"]["containers"][0]["resources"]["requests"].get(GPU_RESOURCE))
        for role, pod in pods_by_role(builds, build).items()
    }


def test_up_removes_and_adds_the_gpu_node(local_cluster):
    run(ROOT / "dev", "cluster", "up", "--nodes", "1")
    assert local_cluster.kubectl("get", "nodes", "--output=name").split() == ["node/node-1"]
    run(ROOT / "dev", "cluster", "up", "--nodes", "2")
    node = local_cluster.get("node/node-2")
    assert node["metadata"]["labels"]["nvidia.com/gpu.product"] == GPU_PRODUCT
    assert {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"} in node["spec"]["taints"]
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "4"


@pytest.fixture
def local_disks(local_cluster, namespace):
    """A ReadWriteOnce claim that binds at its first pod, to the disk of that pod's node."""
    name, modes, size = f"{namespace}-local", ["ReadWriteOnce"], {"storage": "1Gi"}
    objects = [
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": name},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"storageClassName": name, "accessModes": modes, "resources": {"requests": size}},
        },
    ]
    for node in NODES:
        (folder := VOLUMES / namespace / node.name).mkdir()
        here = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node.name]}]}
        spec = {"storageClassName": name, "accessModes": modes, "capacity": size, "local": {"path": str(folder)}}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
        metadata = {"name": f"{name}-{node.name}"}
        objects.append({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
    local_cluster.apply(*objects)
    yield name
    names = [f"{item['kind']}/{item['metadata']['name']}" for item in objects]
    local_cluster.kubectl("delete", *names, f"--namespace={namespace}", "--wait=false")


def test_gpu_pods_land_on_the_gpu_node_and_so_does_a_workspace_that_binds_at_its_first_pod(builds, engine, local_disks):
    builds.apply("local-disk", **engine(per_node=2), workspace={"claimName": local_disks})
    builds.apply("shared-disk", **engine(per_node=1))
    assert placement(builds, running(builds, "shared-disk")) == {
        "prepare": (FIRST_NODE.name, None),
        "launcher": (GPU_NODE.name, "1"),
        "worker": (GPU_NODE.name, "1"),
    }
    builds.until_no_pod_is_active(builds.built("shared-disk"))
    local = builds.built("local-disk")
    assert placement(builds, local) == {"prepare": (GPU_NODE.name, None), "launcher": (GPU_NODE.name, "2")}
    assert builds.kubectl("get", f"pvc/{local_disks}", "--output=jsonpath={.spec.volumeName}").endswith(GPU_NODE.name)

    builds.apply("bound-disk", **engine(per_node=2), workspace={"claimName": local_disks})
    assert placement(builds, builds.built("bound-disk")) == placement(builds, local)
    builds.kubectl("delete", "enginebuilds", "shared-disk", "local-disk", "bound-disk")


def test_an_engine_is_not_reused_on_a_tag_that_only_the_node_knows(local_cluster, builds, engine, stand_in_image):
    tag = f"{local_cluster.registry}/only-on-the-node:1"
    local_cluster.ctr(GPU_NODE, "images", "pull", "--plain-http", stand_in_image)
    local_cluster.ctr(GPU_NODE, "images", "tag", "--force", stand_in_image, tag)
    spec, keys = engine(per_node=2, image=tag), set()
    for name in ("by-tag", "by-tag-again"):
        builds.apply(name, **spec)
        status = builds.built(name)["status"]
        assert "sha256:" in status["attempts"][-1]["inputs"]["imageId"]
        keys.add(status["resolved"]["key"])
    assert len(keys) == 2


@pytest.mark.usefixtures("four_fake_gpus")
def test_an_engine_with_ranks_on_both_nodes_is_built_under_an_arbitrary_uid(local_cluster, builds, engine):
    spec = engine(per_node=1, affinity=apart("any-uid"))
    local_cluster.apply(*local_cluster.claim(builds.namespace, "any-uid"))
    # A hostPath volume ignores fsGroup.
    os.chown(VOLUMES / builds.namespace / "any-uid", openshift.UID, openshift.UID)
    with openshift.assigned_uids(local_cluster, builds.namespace):
        builds.apply("any-uid", **spec, workspace={"claimName": "any-uid"}, validation={})
        build = running(builds, "any-uid")
        pods = pods_by_role(builds, build)
        assert {pods[role]["spec"]["nodeName"] for role in ("launcher", "worker")} == {node.name for node in NODES}
        operators = local_cluster.get("pods", *OPERATOR)["items"]
        for pod in (pods["worker"], pods["launcher"], *operators):
            if "deletionTimestamp" not in pod["metadata"]:
                where = (pod["metadata"]["name"], f"--namespace={pod['metadata']['namespace']}")
                # No names in brackets, as the uid has no passwd entry.
                assert local_cluster.kubectl("exec", *where, "--", "id").startswith(f"uid={openshift.UID} gid=0(root)")
        build = builds.built("any-uid")
    assert endings(build) == ["Built"]
    assert build["status"]["validation"]["result"] == "Passed"


@pytest.fixture
def held_in_a_stage(builds, new_model):
    """Starts a build on both nodes, with that role's pod on the second, and stops its rank there as it validates."""
    stop_rank = """for file in $(grep -lz ^OMPI_COMM_WORLD_RANK= /proc/[0-9]*/environ 2>/dev/null); do
        kill -STOP "$(echo "$file" | cut -d/ -f3)" && echo stopped
    done"""

    def start(name, role):
        # The worker is scheduled first.
        affinity = apart(name) | preferring(GPU_NODE if role == "worker" else FIRST_NODE)
        lost = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 0}
        run = {"affinity": affinity, "tolerations": [TOLERATES_GPUS, lost | {"operator": "Exists"}], "maxRetries": 0}
        builds.apply(name, new_model(), parallelism={"pipeline": 2}, gpu={"perNode": 1}, validation={}, run=run)

    def hold(name, role):
        pod = pods_by_role(builds, builds.until_reason(name, "Validating"))[role]
        assert pod["spec"]["nodeName"] == GPU_NODE.name
        command = ("exec", pod["metadata"]["name"], "--", "sh", "-c", stop_rank)
        wait_for(f"a rank in the {role}", lambda: builds.kubectl(*command), TIMEOUT)

    def held_in_a_stage(roles):
        for name, role in roles.items():
            start(name, role)
        with ThreadPoolExecutor() as pool:
            list(pool.map(hold, roles, roles.values()))

    return held_in_a_stage


@contextmanager
def mpijob_history(builds):
    """After the block, the list holds (ADDED or DELETED, name) for each MPIJob, in order."""
    output = "--output=jsonpath={.type} {.object.metadata.name}{'\\n'}"
    arguments = ("get", "mpijobs", f"--namespace={builds.namespace}", "--watch", "--output-watch-events", output)
    history = []
    with subprocess.Popen(builds.cluster.command("kubectl", *arguments), stdout=subprocess.PIPE, text=True) as kubectl:
        try:
            yield history
        finally:
            kubectl.kill()
        history += [tuple(line.split()) for line in kubectl.stdout if not line.startswith("MODIFIED")]


def assert_resumed_on_the_first_node(builds, build, history):
    assert endings(build) == ["Interrupted", "Built"], build["status"]["attempts"]
    assert build["status"]["validation"]["result"] == "Passed"
    assert "convert" not in build["status"]["metrics"]["stageSeconds"], "it resumed after its last finished stage"
    assert placement(builds, build)["launcher"] == (FIRST_NODE.name, None)
    first, second = (attempt["runId"] for attempt in build["status"]["attempts"])
    own = [event for event in history if event[1].startswith(build["metadata"]["name"])]
    assert own == [("ADDED", first), ("DELETED", first), ("ADDED", second)]


def test_a_build_resumes_when_its_node_is_drained(local_cluster, builds, held_in_a_stage):
    with mpijob_history(builds) as history:
        held_in_a_stage({"drained": "launcher"})
        local_cluster.drain(GPU_NODE)
        build = builds.built("drained")
    assert_resumed_on_the_first_node(builds, build, history)
    assert "Eviction" in build["status"]["attempts"][0]["message"]


def test_builds_resume_while_a_lost_node_stays_away(local_cluster, builds, held_in_a_stage):
    roles = {"lost-launcher": "launcher", "lost-worker": "worker"}
    with mpijob_history(builds) as history:
        held_in_a_stage(roles)
        lose(local_cluster, GPU_NODE)
        done = [builds.built(name) for name in roles]
    for build in done:
        assert_resumed_on_the_first_node(builds, build, history)
        assert "TaintManager" in build["status"]["attempts"][0]["message"]
    local_cluster.add_node(GPU_NODE)
    for build in done:
        builds.until_no_pod_is_active(build)
