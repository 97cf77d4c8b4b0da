import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from enginebuild_operator.shell import survey
from enginebuild_operator.shell.survey import Question, Survey

LONG_AGO = datetime.now(UTC) - timedelta(days=1)


class Cluster:
    """Answers one question, with `facts`, or fails with it."""

    def __init__(self):
        self.facts, self.asked, self.woken, self.in_charge = {"a": 1}, 0, set(), True
        self.survey, self.question = Survey(self.woken.add), Question(self.fetch, ())

    async def fetch(self):
        self.asked += 1
        await asyncio.sleep(0)
        if isinstance(self.facts, Exception):
            raise self.facts
        return self.facts

    async def ask(self, key, since=LONG_AGO, **options):
        return await self.survey.ask(key, since, self.question, key, **options)

    async def woken_by(self, facts):
        """Lets some rounds pass."""
        self.facts = facts
        self.woken.clear()
        rounds = asyncio.create_task(self.survey.repeat_while(lambda: self.in_charge))
        for _ in range(20):
            await asyncio.sleep(0)
        assert not rounds.done()
        rounds.cancel()
        return self.woken


@pytest.fixture
def no_pauses(monkeypatch):
    for name in ("_SOONEST_SECONDS", "_LATEST_SECONDS", "_ROUND_SECONDS"):
        monkeypatch.setattr(survey, name, 0)


def test_many_builds_ask_once():
    async def run(cluster):
        assert await asyncio.gather(*map(cluster.ask, "abc")) == [(1,), (None,), (None,)]
        assert cluster.asked == 1

    asyncio.run(run(Cluster()))


def test_a_costly_question_holds_up_no_new_build_but_one_that_has_waited_gets_its_answer():
    async def run(cluster):
        assert (await cluster.ask("a", datetime.now(UTC), fresh=False), cluster.asked) == ((None,), 0)
        assert (await cluster.ask("b", fresh=False), cluster.woken) == ((None,), {"a"})

    asyncio.run(run(Cluster()))


@pytest.mark.usefixtures("no_pauses")
def test_only_those_whose_answer_changed_are_woken():
    async def run(cluster):
        for key in "abc":
            await cluster.ask(key)
        cluster.survey.forget("c")
        assert await cluster.woken_by({"a": 1}) == set()
        assert await cluster.woken_by({"a": 1, "b": 2, "c": 3}) == {"b"}
        assert await cluster.woken_by({}) == {"a"}

    asyncio.run(run(Cluster()))


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize("error", [TimeoutError(), KeyError("unreadable")])
def test_a_failure_wakes_nobody_and_whoever_met_it_is_woken_afterwards(error):
    async def run(cluster):
        await cluster.ask("a")
        assert await cluster.woken_by(error) == set()
        assert await cluster.ask("b") is None
        assert await cluster.woken_by({"a": 1}) == {"b"}

    asyncio.run(run(Cluster()))


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize("in_charge", [True, False])
def test_nothing_is_asked_once_no_build_waits_or_on_a_standby(in_charge):
    async def run(cluster):
        await cluster.ask("a")
        cluster.in_charge = in_charge
        if in_charge:
            cluster.survey.forget("a")
        assert (await cluster.woken_by({}), cluster.asked) == (set(), 1)

    asyncio.run(run(Cluster()))
