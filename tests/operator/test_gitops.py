"""What Argo CD and Flux make of the statuses that reconcile produces."""

import copy
import subprocess
from datetime import UTC, datetime

import pytest
import yaml

from enginebuild_api.resources.build import RETRY_ANNOTATION, parse_resource
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.crd import engine_build_crd
from enginebuild_api.resources.sets import EngineBuildSet
from enginebuild_api.resources.sets.summary import State, summarize
from hack.cluster.tools import unpacked
from hack.operator_process import CHART
from tests.support.children import failed, pod_ended, pod_evicted
from tests.support.sets import DTYPES, set_document
from tests.support.world import World

CHECKS = yaml.safe_load((CHART / "files/argocd-cm.yaml").read_text())["data"]
WORKING, HEALTHY = ("Progressing", "InProgress"), ("Healthy", "Current")
DEGRADED, SUSPENDED = ("Degraded", "Failed"), ("Suspended", "InProgress")


def lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{lua(key)}] = {lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(lua, value)) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte}" for byte in value.encode()) + '"'
    return "nil" if value is None else str(value).lower()


def argo_cd(resource):
    """Health and message, from Lua 5.1 as in Argo CD, whose sandbox also lacks the string library."""
    script = CHECKS[f"resource.customizations.health.enginebuild.dev_{resource['kind']}"]
    program = f"""
        local check = assert(loadstring({lua(script)}))
        getmetatable("").__index = nil
        local health = setfenv(check, {{obj = {lua(resource)}, ipairs = ipairs}})()
        io.write(health.status, " ", health.message)
    """
    return subprocess.check_output([unpacked("lua5.1") / "usr/bin/lua5.1", "-"], input=program, text=True).split(" ", 1)


def kstatus(resource):
    """The rules of kubernetes-sigs/cli-utils for a kind that it does not know. With nothing to go by, it is Current."""
    status, generation = resource.get("status", {}), resource["metadata"]["generation"]
    if status.get("observedGeneration", generation) != generation:
        return "InProgress"
    truths = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
    abnormal = [kind for kind in ("Reconciling", "Stalled") if truths.get(kind) == "True"]
    assert len(abnormal) <= 1, "the verdict would depend on the order of the conditions"
    if abnormal == ["Stalled"]:
        return "Failed"
    return "InProgress" if abnormal or truths.get("Ready", "True") != "True" else "Current"


def verdicts(resource):
    return argo_cd(resource)[0], kstatus(resource)


def stored(world):
    return copy.deepcopy(world.document) | {"status": world.status.dump()}


def fail(world, reason="SourceNotFound"):
    world.settle()
    world.add_pod("prepare", pod_ended(failed(world.run_id, reason), world.now))
    assert world.settle() == reason
    return world


def test_a_resource_that_the_operator_has_not_seen_is_not_healthy():
    [version] = engine_build_crd()["spec"]["versions"]
    default = version["schema"]["openAPIV3Schema"]["properties"]["status"]["default"]
    assert verdicts(World().document | {"status": default}) == WORKING
    assert argo_cd(World().document)[0] == "Progressing"


def test_a_build_through_its_life():
    world = World()
    world.launch()["status"] = pod_evicted()
    assert verdicts(stored(world)) == WORKING
    assert world.settle() == "RetryBackoff"
    assert verdicts(stored(world)) == WORKING
    world.back_off()
    assert verdicts(stored(world.succeed())) == HEALTHY

    world.edit(dtype="float16")
    assert verdicts(stored(world)) == WORKING, "the success is that of an earlier spec"
    world.settle()
    assert verdicts(stored(world)) == WORKING, "though the earlier artifact is available"
    assert verdicts(stored(fail(world))) == DEGRADED
    assert argo_cd(stored(world))[1].startswith("SourceNotFound: spec.model: no such repository")

    world.edit(suspend=True)
    assert verdicts(stored(world)) == WORKING
    world.settle()
    assert verdicts(stored(world)) == SUSPENDED


def test_every_failure_is_degraded():
    assert {verdicts(stored(fail(World(run={"maxRetries": 0}), reason))) for reason in FAILED} == {DEGRADED}


def test_argo_cd_waits_for_a_retry_that_was_asked_for():
    world = fail(World())
    world.retry("1")
    assert argo_cd(stored(world))[0] == "Progressing"
    assert verdicts(stored(fail(world))) == DEGRADED


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        (("succeeded", "running"), WORKING),
        (("failed", "running"), WORKING),
        (("succeeded", "succeeded"), HEALTHY),
        (("succeeded", "failed"), DEGRADED),
        (("succeeded", "suspended"), SUSPENDED),
    ],
)
def test_a_set_by_its_members(phases, expected):
    document = set_document(DTYPES)
    # A set's status does not record this annotation, so it must not be waited for.
    document["metadata"] |= {"generation": 1, "annotations": {RETRY_ANNOTATION: "1"}}
    states = {str(index): State(phase) for index, phase in enumerate(phases)}
    status = summarize(parse_resource(EngineBuildSet, document), states, datetime.now(UTC))
    assert verdicts(document | {"status": status.dump()}) == expected
