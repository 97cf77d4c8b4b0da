"""The set's reconcile and cache, with the test in the place of the API server and of the builds' controller."""

import itertools
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import Reason
from enginebuild_api.resources.build import KIND, RETRY_ANNOTATION
from enginebuild_api.resources.conditions import derive_conditions
from enginebuild_api.resources.sets import SET_KIND, EngineBuildSetStatus
from enginebuild_api.resources.status import ready_of
from enginebuild_operator.sets.children import manifest, read_child
from enginebuild_operator.sets.reconcile import REFUSAL_RETRY, Refusal, reconcile_set
from enginebuild_operator.sets.set_cache import SetCache
from tests.support.sets import DTYPES, SPLITS, axis, set_document

ALL = ["demo-fp16-tp1", "demo-fp16-tp2", "demo-bf16-tp1", "demo-bf16-tp2"]


class World:
    def __init__(self, *matrix, **fields):
        self.cache, self.builds, self.refusals, self.status = SetCache(lambda _: None), {}, {}, EngineBuildSetStatus()
        self.versions, self.now = itertools.count(1), datetime(2026, 1, 1, tzinfo=UTC)
        self.apply(*matrix, **fields)

    def apply(self, *matrix, retry=None, labels=None, **fields):
        document, version = set_document(*matrix, **fields), next(self.versions)
        document["spec"]["template"]["metadata"] = {"labels": labels}
        document["metadata"] |= {"uid": "set", "namespace": "n", "generation": version, "resourceVersion": version}
        document["metadata"]["annotations"] = {RETRY_ANNOTATION: retry} if retry else {}
        self.cache.put(SET_KIND, document)

    def store(self, body):
        body["metadata"]["resourceVersion"] = next(self.versions)
        self.builds[body["metadata"]["name"]] = body
        self.cache.put(KIND, body)

    def settle(self):
        """Returns the names that were written or deleted."""
        self.now += timedelta(seconds=1)
        build_set, members = self.cache.sets["set"].expanded()
        build_set = build_set.replace(status=self.status)
        self.plan = reconcile_set(build_set, members, self.cache.children("set"), self.refusals, self.now)
        self.status = self.plan.status
        for child in self.plan.delete:
            self.cache.drop(KIND, self.builds.pop(child.name))
        for member, _ in self.plan.write:
            old = self.builds.get(member.name)
            body = manifest(build_set.metadata, member, old) | {"status": old and old["status"]}
            generation = old["metadata"]["generation"] + (old["spec"] != body["spec"]) if old else 1
            body["metadata"] |= {"uid": member.name, "generation": generation}
            self.store(body)
        touched = [child.name for child in self.plan.delete] + [member.name for member, _ in self.plan.write]
        return touched and touched + self.settle()

    def end(self, name, reason=Reason.BUILT):
        body = self.builds[name]
        metadata = body["metadata"]
        conditions = derive_conditions(reason, "why", artifact=None, generation=metadata["generation"], now=self.now)
        retry = metadata["annotations"].get(RETRY_ANNOTATION)
        self.store(body | {"status": {"conditions": [each.dump() for each in conditions], "lastHandledRetry": retry}})
        return self.settle()

    def running(self):
        return [name for name, body in self.builds.items() if read_child(body).state.phase == "running"]

    def finish(self):
        self.settle()
        while self.running():
            self.end(self.running()[0])
        return self

    @property
    def reason(self):
        return ready_of(self.status.conditions).reason


def test_members_start_up_to_the_limit_and_a_failure_does_not_stop_the_others():
    world = World(DTYPES, SPLITS, maxParallel=2)
    assert world.settle() == ALL[:2]
    assert (world.reason, world.status.running, world.status.pending) == ("Building", 2, 2)
    assert world.end(ALL[0], Reason.GPU_OUT_OF_MEMORY) == [ALL[2]]
    status = world.finish().status
    assert (world.reason, status.total, status.succeeded, status.failed) == ("BuildFailed", 4, 3, 1)
    assert [(failure.name, failure.reason) for failure in status.failures] == [(ALL[0], "GPUOutOfMemory")]
    assert {each.type for each in status.conditions if each.status == "True"} == {"Stalled", "Finished"}
    assert (world.settle(), world.status, world.plan.requeue_after) == ([], status, None)


def test_stop_on_failure_holds_the_rest_until_a_retry_which_only_the_failed_get_once():
    fields = {"maxParallel": 2, "stopOnFailure": True}
    world = World(DTYPES, SPLITS, **fields)
    world.settle()
    assert (world.end(ALL[0], Reason.BUILD_FAILED), world.reason) == ([], "Building")
    assert (world.end(ALL[1]), world.reason, world.status.pending) == ([], "BuildFailed", 2)
    world.apply(DTYPES, SPLITS, retry="1", **fields)
    assert world.settle() == world.running() == [ALL[0], ALL[2]]
    assert world.end(ALL[0], Reason.BUILD_FAILED) == world.end(ALL[2], Reason.BUILD_FAILED) == []
    assert world.status.failed == 2


def test_an_edit_touches_only_the_members_that_it_changes():
    world = World(DTYPES, SPLITS).finish()
    assert world.reason == "Built"
    splits = axis("tp", tp4={"parallelism": {"tensor": 4}}, tp2={"parallelism": {"tensor": 2, "pipeline": 2}}, tp1={})
    world.apply(DTYPES, splits, exclude=[{"dtype": "bf16", "tp": "tp2"}, {"dtype": "fp16", "tp": "tp4"}])
    assert world.settle() == ["demo-bf16-tp2", "demo-fp16-tp2", "demo-bf16-tp4"]
    assert (world.reason, world.status.succeeded, world.status.running) == ("Building", 2, 2)


def test_a_label_leaves_with_the_template_and_those_of_others_stay():
    world = World(DTYPES, labels={"team": "a"}).finish()
    world.builds["demo-fp16"]["metadata"]["labels"]["mine"] = "x"
    world.apply(DTYPES, labels={"owner": "b"})
    world.settle()
    assert {"team", "mine", "owner"} & world.builds["demo-fp16"]["metadata"]["labels"].keys() == {"mine", "owner"}
    assert world.reason == "Built"


def test_a_bad_combination_is_reported_and_keeps_its_child():
    world = World(DTYPES).finish()
    world.apply(axis("dtype", fp16={"parallelism": {"tensor": 0}}, bf16={"dtype": "auto"}))
    assert (world.settle(), len(world.builds)) == (["demo-bf16"], 2)
    [failure] = world.status.failures
    assert (failure.name, failure.reason) == ("demo-fp16", "InvalidSpec")
    assert failure.message.startswith("spec.parallelism.tensor: ")


def test_suspending_reaches_all_at_once_and_resuming_keeps_to_the_limit():
    world = World(DTYPES, SPLITS, maxParallel=1)
    world.settle()
    world.apply(DTYPES, SPLITS, maxParallel=1, template={"suspend": True})
    assert world.settle() == ALL
    for name in ALL:
        world.end(name, Reason.SUSPENDED)
    assert (world.reason, world.status.suspended) == ("Suspended", 4)
    world.apply(DTYPES, SPLITS, maxParallel=1)
    assert world.settle() == ALL[:1]


def test_a_refused_member_is_a_failure_that_is_tried_again_later():
    world = World(DTYPES, maxParallel=1)
    first = world.cache.sets["set"].expanded()[1][0]
    world.refusals[first.name] = Refusal(first.digest, "exceeded quota", world.now)
    assert world.settle() == ["demo-bf16"]
    assert (world.end("demo-bf16"), world.status.failures[0].message) == ([], "exceeded quota")
    assert 0 < world.plan.requeue_after < REFUSAL_RETRY.total_seconds()
    world.now += REFUSAL_RETRY
    assert (world.settle(), world.status.failed) == (["demo-fp16"], 0)


@settings(max_examples=25)
@given(st.integers(1, 3), st.lists(st.tuples(st.sampled_from(["pass", "fail", "edit", "delete"]), st.integers(0, 3))))
def test_whatever_happens_the_limit_holds_and_ready_means_that_every_member_is(limit, events):
    world = World(DTYPES, SPLITS, maxParallel=limit)
    world.settle()
    for event, number in events:
        if event == "edit":
            world.apply(DTYPES, SPLITS, maxParallel=limit, template={"limits": {"maxBatchSize": number + 1}})
        elif event == "delete" and ALL[number] in world.builds:
            world.cache.drop(KIND, world.builds.pop(ALL[number]))
        elif running := world.running():
            world.end(running[number % len(running)], Reason.BUILT if event == "pass" else Reason.BUILD_FAILED)
        world.settle()
        assert len(world.running()) <= limit
    world.finish()
    members = world.cache.sets["set"].expanded()[1]
    assert {name: body["spec"] for name, body in world.builds.items()} == {each.name: each.spec for each in members}
    phases = {read_child(body).state.phase for body in world.builds.values()}
    assert world.reason == ("Built" if phases == {"succeeded"} else "BuildFailed")
