"""What spec.run gives the pods, and what the chart's policy lets it."""

import pytest

from enginebuild_operator.settings import Settings
from tests.support.children import EVERY_RUN_FIELD, TWO_PODS, pod_running
from tests.support.world import World


def world_with(policy, **spec):
    return World(Settings.model_validate({"workspace": {"claimName": "work"}, "policy": policy}), **spec)


def test_run_reaches_the_pods_and_the_service_account_only_prepare():
    world = world_with({"serviceAccounts": ["reader"]}, run=EVERY_RUN_FIELD, **TWO_PODS)
    world.prepare()
    prepare, *ranks = [world.of_kind("Pod")[0], world.add_pod("launcher"), world.add_pod("worker")]
    for pod in (prepare, *ranks):
        assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]) == ("a", {"note": "b"})
        assert all(pod["spec"][name] == EVERY_RUN_FIELD[name] for name in ("tolerations", "priorityClassName"))
        assert pod["spec"].get("serviceAccountName") == ("reader" if pod is prepare else None)
    assert prepare["spec"]["containers"][0]["resources"]["requests"] == {"cpu": 2, "memory": "256Mi"}
    assert "nodeSelector" not in prepare["spec"]
    for pod in (rank["spec"] for rank in ranks):
        assert all(pod[name] == EVERY_RUN_FIELD[name] for name in ("nodeSelector", "affinity", "runtimeClassName"))
        assert pod["containers"][0]["resources"] == EVERY_RUN_FIELD["resources"], "no default exceeds a limit"
        assert {"name": "NCCL_DEBUG", "value": "$$(HOME)"} in pod["containers"][0]["env"]
        assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}} in pod["volumes"]


HUB = {"repo": "org/model", "tokenSecretRef": {"name": "admin"}}
ANYTHING = {"env": ["*"], "labels": ["*"], "resources": ["*"]}


@pytest.mark.parametrize(
    ("policy", "spec", "field"),
    [
        ({"images": ["ours.test/*"]}, {"run": {"image": "ours.test.evil/x"}}, "spec.run.image"),
        ({}, {"run": {"serviceAccountName": "admin"}}, "spec.run.serviceAccountName"),
        ({}, {"run": {"env": [{"name": "LD_PRELOAD"}]}}, "spec.run.env"),
        ({}, {"run": {"priorityClassName": "system-node-critical"}}, "spec.run.priorityClassName"),
        ({"runtimeClasses": []}, {"run": {"runtimeClassName": "a"}}, "spec.run.runtimeClassName"),
        ({"queues": []}, {"run": {"queueName": "a"}}, "spec.run.queueName"),
        ({"annotations": []}, {"run": {"annotations": {"a": "b"}}}, "spec.run.annotations"),
        ({"labels": []}, {"run": {"labels": {"a": "b"}}}, "spec.run.labels"),
        ({"tolerations": ["*", "!master"]}, {"run": {"tolerations": [{"operator": "Exists"}]}}, "spec.run.tolerations"),
        ({"resources": ["cpu"]}, {"run": {"resources": {"limits": {"rdma/a": 1}}}}, "spec.run.resources"),
        ({"secrets": ["hf-*"]}, {"model": {"huggingFace": HUB}}, "spec.model.huggingFace.tokenSecretRef"),
        ({"secrets": []}, {"run": {"imagePullSecrets": [{"name": "a"}]}}, "spec.run.imagePullSecrets[0]"),
        ({"claims": []}, {"model": {"volume": {"claimName": "db"}}}, "spec.model.volume.claimName"),
        ({"remoteCode": False}, {"model": {"huggingFace": HUB, "trustRemoteCode": True}}, "spec.model.trustRemoteCode"),
        ({"maxGpus": 2}, {"gpu": {"product": "L4"}, "parallelism": {"tensor": 4}}, "spec.parallelism"),
        (ANYTHING, {"run": {"prepareResources": {"limits": {"nvidia.com/gpu": 8}}}}, "spec.run.prepareResources"),
        (ANYTHING, {"run": {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}}, "spec.run.env"),
        (ANYTHING, {"run": {"labels": {"kueue.x-k8s.io/queue-name": "a"}}}, "spec.run.labels"),
    ],
)
def test_what_the_policy_does_not_allow_creates_nothing(policy, spec, field):
    world = world_with(policy, **spec)
    assert (world.settle(), world.created) == ("InvalidSpec", [])
    assert world.ready.message.startswith(f"{field}:")


def test_an_edit_during_prepare_does_not_get_round_it():
    world = World()
    world.settle()
    world.add_pod("prepare", pod_running())
    world.settle()
    world.edit(run={"env": [{"name": "LD_PRELOAD"}]})
    assert (world.settle(), world.children) == ("InvalidSpec", [])


def test_the_charts_own_choices_are_allowed_and_a_refused_build_starts_once_it_is():
    world = world_with({"images": [], "claims": []}, workspace={"claimName": "work"}, run={"serviceAccountName": "a"})
    assert world.settle() == "InvalidSpec"
    world.settings = world.settings.replace(policy=world.settings.policy.replace(service_accounts=["a"]))
    assert world.settle() == "Preparing"


@pytest.mark.parametrize(
    ("patterns", "endpoint", "allowed"),
    [
        (["*"], None, True),
        (["https://*.ours.test"], "https://S3.ours.test:443/", True),
        (["https://*.ours.test"], "http://s3.ours.test", False),
        (["https://*.ours.test"], "https://other.test#.ours.test", False),
        (["https://*.ours.test"], "https://other.test?.ours.test", False),
        (["https://*.ours.test"], None, False),
        (["*", "!http://*"], "https://other.test", True),
        (["*", "!http://*"], None, False),
        (["*", "!https://other.test"], "https://Other.test.:443", False),
    ],
)
def test_the_endpoints_of_sources_and_targets(patterns, endpoint, allowed):
    place = {"s3": {"uri": "s3://bucket/model", "endpoint": endpoint}}
    for field, spec in (
        ("spec.model", {"model": place}),
        ("spec.validation.dataset", {"validation": {"dataset": place}}),
        ("spec.validation.questions", {"validation": {"questions": place}}),
        ("spec.publish", {"publish": place}),
    ):
        world = world_with({"s3Endpoints": patterns}, **spec)
        assert world.settle() == ("Preparing" if allowed else "InvalidSpec")
        assert allowed or world.ready.message.startswith(f"{field}.s3.endpoint:")
        assert allowed or "policy.s3Endpoints" in world.ready.message


@pytest.mark.parametrize(
    ("patterns", "repository", "allowed"),
    [
        (["ours.test"], "OURS.test/a/b", True),
        (["ours.test"], "ours.test.other/a", False),
        (["ours.test/team/*"], "ours.test/team/a/b", True),
        (["ours.test/team/*"], "ours.test/public/a", False),
        (["*.ours.test/*"], "other.test/a.ours.test/b", False),
        (["*", "!other.test"], "other.test:443/a", False),
    ],
)
def test_the_registries_that_may_be_published_to(patterns, repository, allowed):
    world = world_with({"registries": patterns}, publish={"oci": {"repository": repository}})
    assert world.settle() == ("Preparing" if allowed else "InvalidSpec")
    assert allowed or world.ready.message.startswith("spec.publish.oci.repository:")


@pytest.mark.parametrize(
    ("base", "refused_by"),
    [
        ("ours.test/team/shell:1", None),
        (f"ours.test:443/team/shell:1@sha256:{'0' * 64}", None),
        ("other.test/team/shell:1", "registries"),
        ("ours.test/public/shell:1", "registries"),
        ("ours.test/team/other:1", "images"),
    ],
)
def test_the_base_of_a_published_image_needs_both_its_registry_and_its_name_allowed(base, refused_by):
    policy = {"registries": ["ours.test/team/*"], "images": ["*/shell:*"]}
    world = world_with(policy, publish={"oci": {"repository": "ours.test/team/a", "image": {"base": base}}})
    assert world.settle() == ("InvalidSpec" if refused_by else "Preparing")
    assert not refused_by or world.ready.message.startswith("spec.publish.oci.image.base:")
    assert not refused_by or f"policy.{refused_by}" in world.ready.message
