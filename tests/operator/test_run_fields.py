"""Preflight's rules for spec.run and for a spec's size, tested against a real API server and exec."""

import json
import subprocess
import sys
import urllib.error

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.preflight.run_fields import check_run_fields
from enginebuild_api.protocol.request import MAX_SPEC_BYTES, BuildRequest
from enginebuild_api.resources.build import parse_build
from enginebuild_operator.manifests import planned_manifests
from tests.support.children import EVERY_RUN_FIELD, build_document, pod_from
from tests.support.world import SETTINGS, World

REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))


def resources(requests=None, limits=None):
    return {"resources": {"requests": requests, "limits": limits}}


def nodes(**expression):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}}}


def preferred_nodes(weight, **expression):
    preferred = [{"weight": weight, "preference": {"matchExpressions": [expression]}}]
    return {"affinity": {"nodeAffinity": {PREFERRED: preferred}}}


def pods(**term):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


ACCEPTED = [
    EVERY_RUN_FIELD | {"runtimeClassName": None, "priorityClassName": None},
    {"labels": {"example.com/A_b.c": "", "a" * 63: "b" * 63}, "queueName": "q" * 63},
    {"annotations": {"Example.com/note": "any text\n"}},
    resources({"cpu": "1000m", "memory": "1G"}, {"cpu": 1, "memory": "1Gi"}),
    resources({"cpu": "0.0002"}, {"cpu": "0.0001"}),
    resources({"rdma/hca": "1000m"}, {"rdma/hca": 1, "hugepages-2Mi": "1Gi"}),
    {"tolerations": [{"operator": "Exists"}, {"key": "a", "effect": "NoExecute", "tolerationSeconds": -1}]},
    nodes(key="cores", operator="Gt", values=["8"]),
    preferred_nodes(100, key="zone", operator="In", values=["any text"]),
    pods(topologyKey="zone", labelSelector={"matchLabels": {"a": "b"}}),
]
REFUSED = [
    {"labels": {"team": "ml platform"}},
    {"labels": {"team": "a\n"}},
    {"labels": {"a" * 64: "b"}},
    {"labels": {"Example.com/a": "b"}},
    {"labels": {"a/b/c": "d"}},
    {"nodeSelector": {"zone": "-a"}},
    {"annotations": {"a b": "c"}},
    {"annotations": {"a": "b" * 256 * 1024}},
    {"queueName": "q" * 64},
    {"prepareResources": {"requests": {"cpu": 8}, "limits": {"cpu": 1}}},
    {"prepareResources": {"requests": {"cpu": -1}}},
    {"sharedMemory": -1},
    resources({"memory": "1Gi"}, {"memory": "1G"}),
    resources({"gpu": 1}),
    resources({"rdma/hca": 1}),
    resources({"rdma/hca": 1}, {"rdma/hca": 2}),
    resources(limits={"rdma/hca": "500m"}),
    resources(limits={"requests.rdma/hca": 1}),
    resources(limits={"hugepages-2Mi": "3Mi"}),
    resources(limits={"hugepages-big": "2Mi"}),
    {"tolerations": [{"operator": "Exists", "value": "x"}]},
    {"tolerations": [{}]},
    {"tolerations": [{"key": "a b"}]},
    {"tolerations": [{"key": "a", "value": "b c"}]},
    {"tolerations": [{"key": "a", "tolerationSeconds": 0}]},
    {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": []}}}},
    {"affinity": {"nodeAffinity": {REQUIRED: []}}},
    nodes(key="zone", operator="in", values=["a"]),
    nodes(key="zone", operator="In"),
    nodes(key="zone", operator="In", values=["a b"]),
    nodes(key="zone", operator="Exists", values=["a"]),
    nodes(key="cores", operator="Gt", values=[8]),
    preferred_nodes(0, key="zone", operator="Exists"),
    pods(labelSelector={}),
    pods(topologyKey="zone", labelSelector={"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["1"]}]}),
]


def is_accepted(server, build):
    """The prepare Job, and the launcher as a pod that also has its MPIJob's labels."""
    prepare, mpi_job = planned_manifests(build, SETTINGS)
    launcher = pod_from(mpi_job, "launcher")
    launcher["metadata"]["labels"] = mpi_job["metadata"]["labels"]
    try:
        server.request("POST", "/apis/batch/v1/namespaces/default/jobs?dryRun=All", prepare)
        server.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", launcher)
    except urllib.error.HTTPError as error:
        if error.code not in (400, 422):
            raise
        return False
    return True


@pytest.mark.parametrize("run", ACCEPTED + REFUSED, ids=lambda run: json.dumps(run)[-50:])
def test_the_rules_and_the_api_server_agree(server, run):
    build = parse_build(build_document(run=run))
    findings = list(check_run_fields(build.spec))
    assert is_accepted(server, build) == (not findings) == (run in ACCEPTED)
    assert all(finding.field.startswith(f"spec.run.{next(iter(run))}") for finding in findings)


WORDS = st.text("aZ0-_./ ", max_size=4)
AMOUNTS = st.dictionaries(
    st.sampled_from(["cpu", "a.io/b", "kubernetes.io/c", "hugepages-1Ki"]),
    st.sampled_from([0, 1, 1024, "1Ki", "1k", ".5", "500m", "1."]),
    max_size=2,
)
TOLERATIONS = st.fixed_dictionaries({}, optional={"key": WORDS, "value": WORDS, "operator": st.just("Exists")})


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.builds(lambda key, value: {"labels": {key: value}}, WORDS, WORDS)
    | st.builds(lambda toleration: {"tolerations": [toleration]}, TOLERATIONS)
    | st.builds(resources, AMOUNTS, AMOUNTS)
)
def test_they_agree_on_random_fields(server, run):
    build = parse_build(build_document(run=run))
    assert is_accepted(server, build) == (not list(check_run_fields(build.spec)))


def test_the_operator_makes_no_doomed_pod_and_leaves_a_ready_build_alone():
    world = World(run=REFUSED[0])
    assert (world.settle(), world.created) == ("InvalidSpec", [])
    assert world.ready.message.startswith("spec.run.labels.team:")
    ready = World().succeed()
    ready.document["spec"]["run"] = {"sharedMemory": -1}
    assert not ready.reconcile()


@pytest.mark.parametrize(
    "spec",
    [
        {"validation": {"prompts": ["日本語𠀋" * 1024] * 16}},
        {"validation": {"prompts": ["$" * 4096] * 16}},
        {"model": {"config": {"note": '"' * (MAX_SPEC_BYTES // 2 - 100)}}},
    ],
    ids=["wide characters", "escapes", "at the limit"],
)
def test_a_long_spec_reaches_both_pods_whole(server, spec):
    build = parse_build(build_document(**spec))
    assert not list(check_run_fields(build.spec))
    assert is_accepted(server, build)
    for job, role in zip(planned_manifests(build, SETTINGS), ("prepare", "launcher"), strict=True):
        variables = {item["name"]: item["value"] for item in pod_from(job, role)["spec"]["containers"][0]["env"]}
        program = "import json, os; print(json.dumps(dict(os.environ)))"
        seen = json.loads(subprocess.check_output([sys.executable, "-S", "-c", program], env=variables))
        received = BuildRequest.from_env(seen).spec
        assert (received.model, received.validation) == (build.spec.model, build.spec.validation)


def test_a_spec_past_the_limit_is_refused_by_its_largest_field():
    world = World(model={"config": {"note": "a" * MAX_SPEC_BYTES}})
    assert (world.settle(), world.created) == ("InvalidSpec", [])
    assert world.ready.message.startswith("spec.model.config: The spec has 513 KiB")
