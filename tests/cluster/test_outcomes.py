"""Builds that run undisturbed, all at once, and what each ends as."""

import json

import pytest

from hack.cluster.shell import wait_for
from tests.support.cluster import message, on_volume, ready, scrape

pytestmark = pytest.mark.cluster

DOTTED = "llama-3.2-1b"
LONGEST = "7b.very-long.name".ljust(253, "e")
EXPECTED = {
    "two-pods": "Built",
    DOTTED: "Built",
    LONGEST: "Built",
    "nine-heads": "InvalidSpec",
    "missing": "SourceNotFound",
    "truncated": "SourceCorrupt",
    "no-such-gpu": "StartTimeout",
}


@pytest.fixture(scope="module")
def before(cluster):
    return scrape(cluster)


@pytest.fixture(scope="module")
def ended(before, builds, files, new_model):
    two_pods = {"parallelism": {"tensor": 2}, "gpu": {"perNode": 1}}
    builds.apply("two-pods", new_model(), validation={}, **two_pods)
    builds.apply(DOTTED, new_model(files=3), **two_pods)
    builds.apply(LONGEST, new_model(), **two_pods)
    nine_heads = new_model(hidden_size=288, num_attention_heads=9, num_key_value_heads=3)
    builds.apply("nine-heads", nine_heads, parallelism={"tensor": 2})
    builds.apply("missing", on_volume("not-there"))
    truncated = new_model()
    files.run("truncate", "--size=-1000", f"/models/{truncated['volume']['path']}/model.safetensors")
    builds.apply("truncated", truncated)
    builds.apply_on_gpus("no-such-gpu", new_model(), {"product": "No-Such-GPU"})
    # The timeout is shortened only now, so that it cannot strike the prepare Job of a busy machine.
    builds.until_reason("no-such-gpu", "Starting")
    builds.edit("no-such-gpu", run={"startTimeoutSeconds": 3})
    return {name: builds.finished(name) for name in EXPECTED}


@pytest.mark.parametrize("name", EXPECTED, ids=lambda name: name[:20])
def test_each_build_ends_with_its_reason_and_no_active_pod(ended, builds, name):
    assert ready(ended[name]) == (str(EXPECTED[name] == "Built"), EXPECTED[name]), message(ended[name])
    builds.until_no_pod_is_active(ended[name])


def test_a_build_across_two_pods_stores_a_validated_artifact(ended, builds, files):
    status = ended["two-pods"]["status"]
    [job] = builds.children(ended["two-pods"], "mpijobs")
    assert job["spec"]["slotsPerWorker"] == 1
    assert job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] == 1
    assert {"type": "Succeeded", "status": "True"}.items() <= job["status"]["conditions"][-1].items()
    assert (status["validation"]["result"], status["validation"]["runtime"]) == ("Passed", "reference")
    assert status["metrics"]["stageSeconds"].keys() >= {"prepare", "convert", "validate"}

    manifest = json.loads(files.run("cat", f"/workspace/{status['artifact']['path']}/manifest.json"))
    assert {"rank0.safetensors", "rank1.safetensors"} <= {entry["path"] for entry in manifest["files"]}
    assert "enginebuild" in manifest["tools"]


def test_an_impossible_layout_names_those_that_work(ended):
    assert "spec.parallelism.tensor" in message(ended["nine-heads"])
    assert "TP3" in message(ended["nine-heads"])


@pytest.mark.parametrize("name", ["nine-heads", "missing", "truncated"])
def test_a_doomed_build_ends_in_prepare(ended, builds, name):
    assert builds.children(ended[name], "jobs")
    assert builds.children(ended[name], "mpijobs") == []


def test_a_start_timeout_says_why_the_pod_waited(ended):
    assert "node affinity/selector" in message(ended["no-such-gpu"])


def test_the_metrics_and_events_show_each_outcome(before, ended, builds, cluster):
    reasons = list(EXPECTED.values())
    states = {name: "succeeded" if reason == "Built" else "failed" for name, reason in EXPECTED.items()}
    series = {("enginebuild_build_state", name, builds.namespace, EXPECTED[name], states[name]) for name in EXPECTED}
    after = wait_for("each build's state", lambda: (now := scrape(cluster)).keys() >= series and now, 30)
    for name, reason in EXPECTED.items():
        counter = ("enginebuild_builds_total", reason, states[name])
        assert after[counter] - before[counter] >= reasons.count(reason)
    validations = ("enginebuild_stage_duration_seconds_count", "validate")
    assert after[validations] > before.get(validations, 0)

    events = cluster.get(
        "events", f"--namespace={builds.namespace}", "--field-selector=involvedObject.kind=EngineBuild"
    )
    assert {(event["involvedObject"]["name"], event["reason"]) for event in events["items"]} >= EXPECTED.items()


def test_the_same_build_again_is_a_cache_hit_with_no_mpijob(ended, builds):
    builds.apply("again", **ended[DOTTED]["spec"])
    again = builds.finished("again")
    assert ready(again) == ("True", "CacheHit")
    assert again["status"]["artifact"] == ended[DOTTED]["status"]["artifact"]
    assert builds.children(again, "mpijobs") == []
