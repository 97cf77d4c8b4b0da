"""The figures that the metrics give for statuses that reconcile produces."""

import itertools
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from enginebuild_api.resources.build import KIND
from enginebuild_api.resources.results import Check
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_operator import build_metrics
from enginebuild_operator.build_metrics import MAX_CHECKS
from enginebuild_operator.cache import Cache
from enginebuild_operator.metrics import OperatorMetrics
from hack.apiserver import ROOT
from tests.support.children import pod_evicted, pod_running
from tests.support.world import World

TWO_GPUS = {"parallelism": {"tensor": 2}, "gpu": {"product": "NVIDIA-H100-80GB-HBM3"}}


def put(cache, name, status, version=1):
    metadata = {"namespace": "team", "name": name, "uid": name, "resourceVersion": str(version), "generation": 1}
    cache.put(KIND, {"metadata": metadata, "status": status})


def started_with(*statuses, cache=None):
    """A new process that has listed builds named 0, 1, ... with these statuses."""
    cache = cache or Cache(lambda _: None)
    for name, status in enumerate(statuses):
        put(cache, str(name), status)
    return OperatorMetrics(cache, [])


def scrape(metrics, in_charge=True):
    return list(text_string_to_metric_families(b"".join(metrics.exposition(in_charge)).decode()))


def figures(metrics, name, in_charge=True):
    """By the value of the sample's own label, or else by its build's name."""
    samples = [sample for family in scrape(metrics, in_charge) for sample in family.samples]
    labels = ("stage", "check", "cause", "reason", "state", "name")
    wanted = (s for s in samples if s.name == f"enginebuild_{name}")
    return {next(filter(None, map(s.labels.get, labels)), None): s.value for s in wanted}


def queued(world, seconds):
    world.prepare()
    policy = world.job("MPIJob")["spec"]["runPolicy"]
    policy["suspend"] = True
    assert world.settle() == "Queued"
    world.wait(seconds)
    return policy


def test_queue_and_gpu_time_add_up_over_attempts():
    world = World(**TWO_GPUS)
    queued(world, 30)["suspend"] = False
    launcher = world.add_pod("launcher", pod_running())
    world.settle()
    world.wait(100)
    launcher["status"] = pod_evicted()
    world.back_off()
    launcher = world.launch()
    world.wait(20)
    world.succeed(launcher)

    metrics = started_with(world.status.dump())
    assert figures(metrics, "build_queue_seconds") == {"0": 30}
    assert figures(metrics, "build_gpu_seconds") == {"0": 240}
    assert figures(metrics, "build_retries") == {"failure": 0, "interruption": 1}
    assert figures(metrics, "build_stage_seconds") == {"prepare": 2, "convert": 3.5, "validate": 7.25}
    assert figures(metrics, "build_check_value") == {"logits": 0.01}
    assert figures(metrics, "gpu_seconds_total") == {None: 0}

    for old in (EngineBuildStatus(), world.status):
        metrics.record(old, world.status)
    assert figures(metrics, "gpu_seconds_total") == {None: 240}
    assert figures(metrics, "queue_duration_seconds_sum") == {None: 30}
    assert figures(metrics, "retries_total") == {"failure": 0, "interruption": 1}


def test_a_running_attempt_counts_up_to_now():
    running, waiting = World(**TWO_GPUS), World(**TWO_GPUS)
    running.now = waiting.now = datetime.now(UTC) - timedelta(days=1)
    running.launch()
    queued(waiting, 0)
    metrics = started_with(running.status.dump(), waiting.status.dump())
    in_days = {
        kind: {name: round(seconds / 86400) for name, seconds in figures(metrics, f"build_{kind}_seconds").items()}
        for kind in ("gpu", "queue")
    }
    assert in_days == {"gpu": {"0": 2, "1": 0}, "queue": {"0": 0, "1": 1}}


def test_a_clock_goes_on_between_scrapes(monkeypatch):
    world = World(**TWO_GPUS)
    world.launch()
    monkeypatch.setattr(build_metrics, "datetime", SimpleNamespace(now=lambda _: world.now))
    metrics = started_with(world.status.dump())
    assert figures(metrics, "build_gpu_seconds") == {"0": 0}
    world.wait(100)
    assert (figures(metrics, "build_gpu_seconds"), figures(metrics, "build_queue_seconds")) == ({"0": 200}, {"0": 0})


def test_series_follow_their_builds_even_through_a_scrape():
    cache, good = Cache(lambda _: None), World().succeed().status.dump()
    metrics = started_with(*[good] * 600, cache=cache)
    whole = b"".join(itertools.islice(metrics.exposition(True), 1, None))
    pieces = itertools.islice(metrics.exposition(True), 1, None)
    first = next(pieces)
    put(cache, "0", good | {"artifact": good["artifact"] | {"sizeBytes": 7}}, version=2)
    cache.remove("1", "1")
    assert first + b"".join(pieces) == whole
    assert figures(metrics, "build_artifact_bytes") == {"0": 7} | {str(name): 1 for name in range(2, 600)}


def test_names_from_an_image_make_few_series_and_no_duplicates():
    status = World().succeed().status
    names = ['Bad"\n', "x" * 41, "check-0", *(f"check-{index}" for index in range(100))]
    checks = [Check(name="unrun", result="NotRun"), *(Check(name=name, result="Failed") for name in names)]
    status = status.replace(
        validation=status.validation.replace(checks=checks), metrics=status.metrics.replace(stage_seconds={"own": 1})
    )
    metrics = started_with(status.dump())
    [family] = [family for family in scrape(metrics) if family.name == "enginebuild_build_check_passed"]
    assert [(s.labels["check"], s.value) for s in family.samples] == [(f"check-{i}", 0) for i in range(MAX_CHECKS)]
    assert figures(metrics, "build_stage_seconds") == {}


def test_a_new_or_unreadable_status_spoils_no_other():
    good = World().succeed().status.dump()
    metrics = started_with({"observedGeneration": -1}, good | {"artifact": {}}, good)
    assert figures(metrics, "build_artifact_bytes") == {"2": 1}
    assert figures(metrics, "resources") == {"working": 1, "succeeded": 2, "failed": 0, "suspended": 0}


def test_a_standby_reports_no_build():
    metrics = started_with(World().succeed().status.dump())
    assert figures(metrics, "build_state", in_charge=False) == figures(metrics, "resources", in_charge=False) == {}


def test_every_metric_is_documented():
    documented = set(re.findall(r"`(enginebuild_\w+?)(?:_total)?`", (ROOT / "docs/monitoring.md").read_text()))
    served = {family.name for family in scrape(started_with()) if family.name.startswith("enginebuild")}
    # The operator turns these off when it starts.
    served -= {name for name in served if name.endswith("_created")}
    assert documented == served | {"enginebuild_leader"}
