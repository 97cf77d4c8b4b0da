import random
from collections import Counter
from datetime import timedelta

import pytest

from enginebuild_api.protocol.refresh import Sighting
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import REFRESH_ANNOTATION, InvalidResourceError, parse_build
from enginebuild_api.resources.results import Perplexity
from enginebuild_operator import changes
from enginebuild_operator.schedule import next_look_up
from tests.support.children import build_document, built, condition, failed, pod_ended, pod_evicted
from tests.support.world import World

HOURLY = {"interval": "1h"}


def request_of(job):
    variables = job["spec"]["template"]["spec"]["containers"][0]["env"]
    return BuildRequest.from_env({each["name"]: each["value"] for each in variables})


def look_up_job(world):
    return next((job for job in world.of_kind("Job") if job["metadata"]["name"].endswith("-refresh")), None)


def until_look_up(world):
    """Sleeps only as long as each plan asks. Returns the seconds that passed."""
    started = world.now
    for _ in range(9):
        world.settle()
        if look_up_job(world):
            return (world.now - started).total_seconds()
        world.wait(world.plan.requeue_after)
    raise AssertionError("no look-up began")


def answer(world, result, seen=None):
    run_id = request_of(look_up_job(world)).run_id
    found = (
        Report(run_id=run_id, outcome="Prepared", sighting=Sighting(result=result, message="So.", seen=seen))
        if result != "Failed"
        else failed(run_id)
    )
    world.add_pod("refresh", pod_ended(found, world.now))
    return world.settle()


def rebuilt(world):
    until_look_up(world)
    assert answer(world, "Changed") == "Preparing"
    return world.succeed()


def refused(world):
    world.launch()["status"] = pod_ended(failed(world.run_id, "ValidationFailed", "it diverged"), world.now)
    world.job("MPIJob")["status"] = condition("Failed")
    assert world.settle() == "ValidationFailed"


def test_an_unchanged_source_changes_no_condition_and_starts_no_attempt():
    world = World(refresh=HOURLY).succeed()
    before, jobs = world.status, len(world.created)
    assert 0 < until_look_up(world) <= 3600
    for _ in range(3):
        job = look_up_job(world)
        assert job["spec"]["template"]["spec"]["containers"][0]["command"][-1] == "refresh"
        assert request_of(job).look_up.run_id == world.run_id
        assert world.status.conditions == before.conditions
        writes = world.writes
        assert answer(world, "Unchanged") == "Built"
        assert (look_up_job(world), world.writes - writes) == (None, 2)
        assert until_look_up(world) == 3600
    assert world.status.replace(refresh=None) == before
    assert all(name.endswith("-refresh") for name in world.created[jobs:])


def test_a_build_without_an_interval_is_looked_at_only_on_request():
    world = World(run={"ttlSecondsAfterFinished": -1}).succeed()
    assert (world.plan.requeue_after, world.status.refresh) == (None, None)
    world.annotate(REFRESH_ANNOTATION, "now")
    assert until_look_up(world) == 0
    assert request_of(look_up_job(world)).look_up.asked
    assert world.status.refresh.last_handled_request is None
    answer(world, "Unchanged")
    assert (world.plan.requeue_after, world.status.refresh.last_handled_request) == (None, "now")


def test_a_request_during_an_attempt_is_answered_after_it():
    world = World()
    launcher = world.launch()
    world.annotate(REFRESH_ANNOTATION, "now")
    world.succeed(launcher)
    assert look_up_job(world)


@pytest.mark.parametrize("interval", ["1m", "7m", "1h", "1d"])
@pytest.mark.parametrize("first", ["Settling", "Incomplete"])
def test_a_change_is_seen_twice_and_starts_within_two_intervals(interval, first):
    world = World(refresh={"interval": interval}).succeed()
    seconds = parse_build(world.document).spec.refresh.seconds
    assert until_look_up(world) <= seconds
    assert answer(world, first, "files") == "Built"
    assert 30 <= until_look_up(world) <= 0.75 * seconds
    assert request_of(look_up_job(world)).look_up.seen == "files"
    before = world.status
    assert answer(world, "Changed") == "Preparing"
    assert [event.reason for event in changes.events(before, world.status)] == ["Refreshing", "Preparing"]
    assert world.status.artifact == before.artifact


def test_refused_weights_leave_the_last_good_artifact_and_are_not_built_again():
    world = World(refresh=HOURLY).succeed()
    good = world.status.artifact
    until_look_up(world)
    answer(world, "Changed")
    assert request_of(world.job("Job")).last_good.digest == good.digest
    refused(world)
    assert (world.status.artifact, [each.digest for each in world.status.history]) == (good, [good.digest])
    until_look_up(world)
    assert request_of(look_up_job(world)).look_up.run_id == world.run_id
    assert (answer(world, "Unchanged"), len(world.status.attempts)) == ("ValidationFailed", 2)
    assert len(rebuilt(world).status.history) == 2


@pytest.mark.parametrize(
    ("edit", "compared"),
    [
        ({"dtype": "float32"}, True),
        ({"model": {"huggingFace": {"repo": "org/model", "revision": "v2"}}}, True),
        ({"model": {"huggingFace": {"repo": "org/another"}}}, False),
        ({"lora": {"adapters": [{"name": "a", "huggingFace": {"repo": "org/adapter"}}]}}, True),
        ({"refresh": {}}, False),
    ],
)
def test_an_edit_is_compared_while_it_names_the_same_model(edit, compared):
    world = World(refresh=HOURLY).succeed()
    world.edit(cache={"rebuild": "1"}, **edit)
    world.settle()
    assert bool(request_of(world.job("Job")).last_good) == compared


def test_a_retry_of_refused_weights_is_compared_too():
    world = World().succeed()
    world.annotate(REFRESH_ANNOTATION, "now")
    until_look_up(world)
    answer(world, "Changed")
    refused(world)
    world.retry("again")
    world.settle()
    assert request_of(world.job("Job")).last_good


def test_the_history_has_each_artifacts_figures_and_is_bounded():
    world = World(refresh=HOURLY | {"historyLimit": 3})
    launcher, figures = world.launch(), [Perplexity(text="general", key="k", value=12.5)]
    report = built(world.run_id)
    launcher["status"] = pod_ended(
        report.replace(validation=report.validation.replace(perplexities=figures)), world.now
    )
    world.job("MPIJob")["status"] = condition("Succeeded")
    world.settle()
    [first] = world.status.history
    assert (first.revision, first.time, first.perplexities) == ("c0ffee", world.now, figures)
    digests = [rebuilt(world).status.artifact.digest for _ in range(4)]
    assert [each.digest for each in world.status.history] == digests[-3:]
    world.edit(refresh={"historyLimit": 1})
    assert world.settle() == "Built"
    assert [each.digest for each in world.status.history] == digests[-1:]


def test_a_status_without_a_history_keeps_its_artifact_in_one():
    world = World(refresh=HOURLY).succeed()
    world.status, old = world.status.replace(history=None), world.status.artifact
    assert world.settle() == "Built"
    assert [(each.path, bool(each.origin_key)) for each in world.status.history] == [(old.path, True)]
    assert [each.path for each in rebuilt(world).status.history] == [old.path, world.status.artifact.path]


def test_a_pin_goes_back_publishes_that_and_stops_the_look_ups():
    world = World(refresh=HOURLY).succeed()
    first_run, first = world.run_id, world.status.artifact
    order = [each.digest for each in rebuilt(world).status.history]
    until_look_up(world)
    world.edit(refresh=HOURLY | {"pin": first.digest}, publish={"s3": {"uri": "s3://engines"}})
    assert world.settle() == "Preparing"
    asked = request_of(world.job("Job"))
    assert (asked.pinned.path, asked.last_good) == (first.path, None)
    hit = built(first_run, "CacheHit").replace(run_id=world.run_id)
    world.add_pod("prepare", pod_ended(hit, world.now))
    assert world.settle() == "Publishing"
    world.add_pod("publish", pod_ended(hit, world.now))
    assert (world.settle(), world.status.artifact) == ("CacheHit", first)
    assert [each.digest for each in world.status.history] == order
    world.wait(86400)
    world.settle()
    assert not world.of_kind("Job")
    world.edit(refresh=HOURLY)
    assert world.settle() == "Preparing"
    assert request_of(world.job("Job")).last_good.digest == first.digest


def test_a_pin_that_the_history_lacks_is_refused():
    world = World().succeed()
    world.edit(refresh={"pin": f"sha256:{'f' * 64}"})
    assert (world.settle(), len(world.status.attempts)) == ("InvalidSpec", 1)
    assert world.ready.message.startswith("spec.refresh.pin")


@pytest.mark.parametrize("fault", ["report", "eviction", "deadline"])
def test_a_failed_look_up_leaves_the_build_ready_and_is_repeated_soon(fault):
    world = World(refresh={"interval": "1d"}).succeed()
    until_look_up(world)
    before = world.status
    if fault == "report":
        answer(world, "Failed")
    else:
        world.add_pod("refresh", pod_evicted() if fault == "eviction" else None)
        world.wait(86400 * (fault == "deadline"))
    assert (world.settle(), world.status.refresh.result, look_up_job(world)) == ("Built", "Failed", None)
    assert [(each.reason, each.warning) for each in changes.events(before, world.status)] == [("RefreshFailed", True)]
    assert until_look_up(world) <= 900


def test_a_build_that_found_no_gpu_tries_again_at_two_look_ups():
    world = World(refresh=HOURLY)
    for after in ("Preparing", "Preparing", "StartTimeout"):
        world.prepare()
        world.wait(world.settings.builder.start_timeout_seconds)
        assert world.settle() == "StartTimeout"
        until_look_up(world)
        assert answer(world, "Unchanged") == after


@pytest.mark.parametrize("refresh", [HOURLY, {}])
def test_an_automatic_retry_of_a_refreshing_build_names_the_attempt_before(refresh):
    world = World(refresh=refresh)
    world.launch()["status"] = pod_evicted()
    first = world.run_id
    world.job("MPIJob")["status"] = condition("Failed")
    while world.settle() == "RetryBackoff":
        world.wait(world.plan.requeue_after)
    assert (world.run_id != first, request_of(world.job("Job")).continues) == (True, first if refresh else None)


def test_a_failed_look_up_is_forgotten_with_the_interval_unless_it_was_asked_for():
    world = World(refresh=HOURLY).succeed()
    until_look_up(world)
    answer(world, "Failed")
    world.edit(refresh={})
    assert (world.settle(), world.status.refresh.result) == ("Built", None)
    world.annotate(REFRESH_ANNOTATION, "now")
    until_look_up(world)
    answer(world, "Failed")
    assert (world.status.refresh.result, world.status.refresh.requested) == ("Failed", True)


def test_suspend_stops_a_look_up_and_answers_a_request():
    world = World(refresh=HOURLY).succeed()
    world.annotate(REFRESH_ANNOTATION, "now")
    until_look_up(world)
    world.edit(suspend=True)
    world.wait(86400)
    world.settle()
    assert (look_up_job(world), world.status.refresh.last_handled_request) == (None, "now")


@pytest.mark.parametrize("writes", [1, 2])
def test_a_kill_between_any_two_writes_repeats_no_job(writes):
    world = World(refresh=HOURLY, run={"ttlSecondsAfterFinished": 0}).succeed()
    world.wait(world.plan.requeue_after)
    world.reconcile(writes=1)
    world.settle()
    run_id = request_of(look_up_job(world)).run_id
    report = Report(run_id=run_id, outcome="Prepared", sighting=Sighting(result="Changed", message="So."))
    world.add_pod("refresh", pod_ended(report, world.now))
    world.reconcile(writes=writes)
    world.succeed()
    assert (len(world.created), len({*world.created})) == (5, 5)


@pytest.mark.parametrize(("interval", "outage"), [("1m", 0), ("1h", 0), ("1m", 7200), ("1h", 7200), ("1d", 10**6)])
def test_builds_that_end_together_or_are_overdue_together_look_at_different_times(interval, outage):
    world, draw = World(refresh={"interval": interval}).succeed(), random.Random(0)
    build, now = parse_build(world.document).replace(status=world.status), world.now + timedelta(seconds=outage)
    builds = [build.replace(metadata=build.metadata.replace(uid=str(draw.random()))) for _ in range(1000)]
    waits = [max((next_look_up(each, now) - now).total_seconds(), 0) for each in builds]
    span = min(build.spec.refresh.seconds, 300) if outage else build.spec.refresh.seconds
    assert max(waits) <= span
    assert max(Counter(int(10 * wait / (span + 1)) for wait in waits).values()) < (250 if outage else 140)


@pytest.mark.parametrize(
    ("text", "seconds"), [("1m", 60), ("60s", 60), ("1h30m", 5400), ("1d", 86400), ("2d1s", 172801)]
)
def test_an_interval_is_read_as_people_write_it(text, seconds):
    assert parse_build(build_document(refresh={"interval": text})).spec.refresh.seconds == seconds


@pytest.mark.parametrize("text", ["59s", "0m", "0d", "", "1", "1 h", "1m1h", "-5m", "1h\n"])
def test_an_interval_that_is_too_short_or_no_time_is_refused(text):
    with pytest.raises(InvalidResourceError, match=r"spec\.refresh\.interval"):
        parse_build(build_document(refresh={"interval": text}))
