import asyncio
import itertools

from enginebuild_api.resources.build import KIND
from enginebuild_operator.cache import Cache
from enginebuild_operator.naming import UID_LABEL
from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.controller import Controller
from enginebuild_operator.shell.mirror import Mirror
from enginebuild_operator.work_queue import SLOW_LANE_TURN, WorkQueue
from tests.support.children import pod_running


def work_until_none(queue, steps):
    """Runs three workers over scripted handlers. Returns the keys in the order in which they began and ended."""
    trace = []

    async def run():
        done = asyncio.Event()

        async def handle(key):
            trace.append(key)
            try:
                return await steps.pop(0)(key)
            finally:
                trace.append(f"/{key}")
                if not steps:
                    done.set()

        workers = [asyncio.create_task(queue.work(handle)) for _ in range(3)]
        await asyncio.wait_for(done.wait(), 30)
        assert not any(worker.done() for worker in workers)

    asyncio.run(run())
    return trace


async def rest(_):
    return None


def test_a_key_added_while_in_work_runs_once_more_and_never_alongside_itself():
    queue = WorkQueue()

    async def add_again(key):
        queue.add(key)
        queue.add(key)
        await asyncio.sleep(0.01)

    queue.add("a")
    queue.add("a")
    assert work_until_none(queue, [add_again, rest]) == ["a", "/a", "a", "/a"]
    assert len(queue) == queue.longest_busy_seconds() == 0


def test_a_failing_key_is_retried_and_holds_up_no_other():
    async def fail(_):
        raise ValueError

    async def ask_again(_):
        return 0.01

    queue = WorkQueue()
    queue.add("bad")
    queue.add("good")
    assert work_until_none(queue, [fail, rest, ask_again, rest])[::2] == ["bad", "good", "bad", "bad"]


def order_of(queue):
    return work_until_none(queue, [rest] * len(queue))[::2]


def test_lanes_take_turns():
    queue = WorkQueue(lambda key, _: key[0])
    for key in ("a1", "a2", "a3", "b1", "c1", "b2"):
        queue.add(key)
    assert order_of(queue) == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_routine_looks_yield_to_changes_but_are_not_starved():
    queue = WorkQueue()
    for key in ("routine", "changes-later", "last"):
        queue.add_routine(key)
    changed = ["changes-later", *map(str, range(SLOW_LANE_TURN))]
    for key in changed:
        queue.add(key)
    queue.add_routine("0")
    assert order_of(queue) == [*changed[: SLOW_LANE_TURN - 1], "routine", *changed[SLOW_LANE_TURN - 1 :], "last"]


def test_a_burst_of_new_builds_holds_up_neither_another_namespace_nor_a_running_build():
    controller = Controller(None, Mirror(None, []), Settings())

    def put(name, namespace, **status):
        metadata = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
        controller.cache.put(KIND, {"metadata": metadata, "status": status})

    for number in range(100):
        put(f"new-{number}", "busy")
    put("running", "busy", conditions=[{"type": "Ready", "reason": "Building"}])
    put("elsewhere", "calm")
    assert order_of(controller.queue)[:4] == ["new-0", "running", "elsewhere", "new-1"]


def test_work_waits_for_a_backlog_of_events_but_not_for_an_endless_one(monkeypatch):
    async def left_after_catching_up(events):
        mirror = Mirror(None, [])
        mirror.subscribe(Cache(lambda _: None), ["Pod"])

        async def watch():
            for version in events:
                mirror.deliver("Pod", pod("a", version))
                await asyncio.sleep(0)

        watching = asyncio.create_task(watch())
        await asyncio.wait_for(mirror.caught_up(), 30)
        return not watching.done()

    assert asyncio.run(left_after_catching_up(itertools.count()))
    monkeypatch.setattr("enginebuild_operator.shell.mirror._LONGEST_CATCH_UP_SECONDS", 30)
    assert not asyncio.run(left_after_catching_up(range(100)))


def pod(uid, version, status=None):
    metadata = {"name": uid, "uid": uid, "resourceVersion": str(version), "creationTimestamp": "2026-01-01T00:00:00Z"}
    return {"metadata": metadata | {"namespace": "team", "labels": {UID_LABEL: "build"}}, "status": status}


def test_the_cache_ignores_older_versions_and_changes_that_do_not_matter():
    changed = []
    cache = Cache(changed.append)
    for body in (pod("a", 10, pod_running()), pod("a", 9), pod("a", 11, pod_running())):
        cache.put("Pod", body)
    assert [child.state for child in cache.children("build")] == ["Running"]
    assert changed == ["build"]


def test_a_late_answer_does_not_bring_back_what_was_deleted():
    cache = Cache(lambda _: None)
    cache.put("Pod", pod("a", 1))
    cache.drop("Pod", pod("a", 3))
    cache.put("Pod", pod("a", 2))
    assert cache.children("build") == []
    # A watch also reports a deletion when an object loses our label, which it may get again.
    cache.put("Pod", pod("a", 4))
    assert [child.name for child in cache.children("build")] == ["a"]


def test_a_listing_removes_what_it_lacks_unless_that_is_newer():
    cache = Cache(lambda _: None)
    for body in (pod("listed", 1), pod("gone", 2), pod("newer", 6)):
        cache.put("Pod", body)
    cache.keep_only("Job", set(), 5)
    cache.keep_only("Pod", {"listed"}, 5)
    assert [child.name for child in cache.children("build")] == ["listed", "newer"]
