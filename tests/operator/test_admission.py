"""Builds that wait: for each other, for the limit, and for a queue."""

from datetime import UTC, datetime, timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from enginebuild_api.resources.results import Progress
from enginebuild_operator.admission import Ledger, Seat
from enginebuild_operator.children import Surroundings
from tests.support.children import built, failed, pod_ended, pod_evicted
from tests.support.world import World, advance


def two_builds(limit=0, **spec):
    woken = []
    ledger = Ledger(limit, woken.append)
    return World(ledger=ledger, uid="first", name="first"), World(ledger=ledger, uid="second", **spec), woken


def test_the_second_build_of_an_artifact_waits_and_then_is_a_cache_hit():
    first, second, woken = two_builds(run={"deadlineSeconds": 60, "startTimeoutSeconds": 60})
    launcher = first.launch(key="k")
    assert second.prepare(key="k") == "Queued"
    assert "EngineBuild first" in second.ready.message
    for world in (first, second):
        world.wait(5000)
    assert not second.reconcile()
    first.succeed(launcher)
    assert woken == ["second"]
    second.wait(1)
    assert second.settle() == "Preparing"
    second.add_pod("prepare", pod_ended(built(second.run_id, "CacheHit"), second.now))
    assert second.settle() == "CacheHit"
    assert all(name.endswith("-prepare") for name in second.created)
    assert second.status.attempts[0].queued_seconds == 5001


def test_it_builds_for_itself_if_the_first_fails_and_its_launcher_may_find_the_artifact():
    first, second, _ = two_builds()
    launcher = first.launch(key="k")
    second.prepare(key="k")
    launcher["status"] = pod_ended(failed(first.run_id), first.now)
    first.settle()
    assert second.settle() == "Starting"
    second.succeed(second.add_pod("launcher"), "CacheHit")


def test_a_shared_checkpoint_holds_a_build_only_while_it_is_converted():
    first, second, woken = two_builds()
    first.launch(key="a", checkpoint_key="c")
    assert second.prepare(key="b", checkpoint_key="c") == "Queued"
    first.progress = Progress(stage="build")
    first.settle()
    assert (woken, second.settle()) == (["second"], "Starting")


def test_another_workspace_shares_nothing():
    first, second, _ = two_builds(workspace={"claimName": "other"})
    first.launch(key="k")
    assert second.prepare(key="k") == "Starting"


def test_a_queue_admits_the_job_and_its_time_counts_for_nothing():
    first, world, _ = two_builds(limit=1, run={"queueName": "gpus", "deadlineSeconds": 100, "startTimeoutSeconds": 50})
    first.launch()
    assert world.prepare() == "Queued"
    job = world.job("MPIJob")
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "gpus"
    world.wait(5000)
    world.settle()
    assert "Kueue has not taken it up" in world.ready.message
    world.surroundings = Surroundings(queue_message="insufficient quota")
    assert world.settle() == "Queued"
    assert "insufficient quota" in world.ready.message
    job["spec"]["runPolicy"]["suspend"] = False
    world.settle()
    world.wait(49)
    assert world.settle() == "Starting"

    advance(world)
    world.settle()
    job["spec"]["runPolicy"]["suspend"] = True
    assert world.settle() == "RetryBackoff"
    assert "preempted" in world.ready.message
    assert (world.status.retries.interruptions, world.of_kind("MPIJob")) == (1, [])


def test_a_long_line_wakes_one_build_for_each_that_ends_in_order():
    woken, start = [], datetime(2026, 1, 1, tzinfo=UTC)
    ledger = Ledger(1, woken.append)

    def seat(number, state):
        return Seat(str(number), "name", state, start + timedelta(seconds=number), f"key-{number}", None, True)

    for number in range(10_000):
        ledger.put(str(number), seat(number, "Waiting" if number else "Holding"))
    for number in range(1, 10_000):
        ledger.put(str(number - 1), None)
        assert ledger.obstacle(seat(number + 1, "Waiting"))
        assert not ledger.obstacle(seat(number, "Waiting"))
        ledger.put(str(number), seat(number, "Holding"))
    assert woken == [str(number) for number in range(1, 10_000)]


LIMIT = 2
BUILDS = st.integers(0, 3)


class Fleet(RuleBasedStateMachine):
    """Four builds, two of them twins. A queued one is reconciled only when the ledger wakes it."""

    def __init__(self):
        super().__init__()
        self.woken = set()
        ledger = Ledger(LIMIT, self.woken.add)
        self.worlds = [World(ledger=ledger, uid=str(number)) for number in range(4)]
        self.keys = dict(zip(self.worlds, "aabc", strict=True))
        for world in self.worlds:
            world.prepare(key=self.keys[world])

    @rule(number=BUILDS, writes=st.sampled_from([1, 2, 9, 9]))
    def step(self, number, writes):
        world = self.worlds[number]
        if world.ready.reason == "Queued" and str(number) not in self.woken:
            return
        self.woken.discard(str(number))
        advance(world, key=self.keys[world])
        for each in self.worlds:
            each.wait(10)
        world.reconcile(writes=writes)

    @rule(number=BUILDS)
    def evict(self, number):
        for pod in self.worlds[number].of_kind("Pod"):
            if pod["status"]["phase"] == "Running":
                pod["status"] = pod_evicted()

    @rule(number=BUILDS)
    def suspend_and_resume(self, number):
        for suspend in (True, False):
            self.worlds[number].edit(suspend=suspend)
            self.worlds[number].settle()

    @invariant()
    def no_more_run_than_may(self):
        jobs = {world: world.status.attempts[-1] for world in self.worlds}
        running = [
            w for w, a in jobs.items() if not a.finished_at and a.job.role == "launcher" and a.job.state != "Held"
        ]
        assert len({self.keys[world] for world in running}) == len(running) <= LIMIT

    def teardown(self):
        for _ in range(60):
            for number, world in enumerate(self.worlds):
                if world.ready.reason != "Built":
                    self.step(number, 9)
                    self.no_more_run_than_may()
        assert [world.ready.reason for world in self.worlds] == ["Built"] * 4


TestFleet = Fleet.TestCase
TestFleet.settings = settings(max_examples=20, stateful_step_count=30)
