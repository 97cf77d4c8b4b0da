"""One tenant's set, however large, holds up nothing else."""

import asyncio
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from enginebuild_api.errors import Reason
from enginebuild_api.resources.build import InvalidResourceError, parse_resource
from enginebuild_api.resources.sets import SET_KIND, EngineBuildSet, EngineBuildSetStatus, expansion
from enginebuild_api.resources.sets.expansion import MAX_EXPANDED_BYTES, expand
from enginebuild_api.resources.sets.summary import RUNNING, State, in_state
from enginebuild_operator.sets.reconcile import reconcile_invalid_set
from enginebuild_operator.shell.mirror import Mirror
from enginebuild_operator.shell.set_controller import SetController
from enginebuild_operator.work_queue import Pacer
from tests.support.sets import axis, set_document

MANY = axis("many", **{f"v{number}": {} for number in range(250)})
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def of_size(size):
    return {"model": {"config": {"note": "a" * size}}}


def members_of(*matrix, **fields):
    return expand(parse_resource(EngineBuildSet, set_document(*matrix, **fields)))


def test_each_part_counts_once_for_every_member_that_has_it():
    share = MAX_EXPANDED_BYTES // 250
    assert len(members_of(MANY, template=of_size(share - 1000))) == 250
    with pytest.raises(InvalidResourceError, match=r"^spec\.template: the specs of 250 members add up to 17 MiB"):
        members_of(MANY, template=of_size(share))
    sizes = axis("size", small={}, large=of_size(share))
    with pytest.raises(InvalidResourceError, match=r"^spec\.matrix\[1\]: "):
        members_of(MANY, sizes)
    assert len(members_of(MANY, sizes, exclude=[{"size": "large"}])) == 250


def test_a_set_that_was_ready_before_the_limit_stays_so_while_its_members_do():
    ready = in_state(EngineBuildSetStatus(), 1, Reason.BUILT, "2 of 2 succeeded.", NOW).replace(total=2, succeeded=2)
    done = {name: SimpleNamespace(state=State("succeeded")) for name in "ab"}
    assert reconcile_invalid_set(ready, 1, "too large", done, NOW).status == ready
    for generation, children in ((2, done), (1, done | {"b": SimpleNamespace(state=RUNNING)})):
        plan = reconcile_invalid_set(ready, generation, "too large", children, NOW)
        assert (plan.status.conditions[0].reason, plan.delete, plan.write) == ("InvalidSpec", (), ())


def test_large_builds_take_turns_and_delay_only_those_of_their_own_namespace():
    pacer, large = Pacer(), 528 * 1024
    assert [pacer.delay(key, "a", large, now=0) for key in "xyzy"] == [0, 1, 2, 1]
    assert (pacer.delay("small", "a", 4096, now=0), pacer.delay("other", "b", large, now=0)) == (0, 0)
    assert [pacer.delay(key, "a", large, now=1) for key in "yzx"] == [0, 1, 2]


def test_the_event_loop_runs_while_a_member_is_being_checked(monkeypatch):
    checking, loop_ran = threading.Event(), threading.Event()
    outcomes, parse_build = [], expansion.parse_build

    def held_until_the_loop_runs(document):
        checking.set()
        outcomes.append(loop_ran.wait(10))
        return parse_build(document)

    async def scenario():
        mirror = Mirror(None, [])
        controller, document = SetController(None, mirror), set_document(axis("one", only={}))
        document["metadata"] |= {"uid": "set", "namespace": "n", "generation": 1, "resourceVersion": 1}
        mirror.deliver(SET_KIND, document)
        while not checking.is_set():
            turn = asyncio.create_task(controller.handle("set"))
            while not (turn.done() or checking.is_set()):
                await asyncio.sleep(0.001)
        loop_ran.set()
        await turn

    monkeypatch.setattr(expansion, "parse_build", held_until_the_loop_runs)
    asyncio.run(scenario())
    assert outcomes == [True]
