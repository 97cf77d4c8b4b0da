import asyncio

from enginebuild_operator.cache import Cache
from enginebuild_operator.naming import UID_LABEL
from enginebuild_operator.work_queue import WorkQueue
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


def test_a_listing_removes_what_it_lacks_unless_that_is_newer():
    cache = Cache(lambda _: None)
    for body in (pod("listed", 1), pod("gone", 2), pod("newer", 6)):
        cache.put("Pod", body)
    cache.keep_only("Job", set(), 5)
    cache.keep_only("Pod", {"listed"}, 5)
    assert [child.name for child in cache.children("build")] == ["listed", "newer"]
