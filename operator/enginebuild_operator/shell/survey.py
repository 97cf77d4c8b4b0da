"""API queries that waiting builds share. Each is made once for all, and wakes the builds whose result changed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from enginebuild_operator.shell.kube import REQUEST_ERRORS

logger = logging.getLogger(__name__)

# A question is repeated after half the time that its newest build has waited, within these bounds.
_SOONEST_SECONDS = 4.0
_LATEST_SECONDS = 60.0
_ROUND_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Question:
    # From the arguments to what is known of each subject, such as a pod's name.
    fetch: Callable[..., Awaitable[Mapping[str, Any]]]
    arguments: tuple[str, ...]


@dataclass(slots=True)
class _Topic:
    newest: datetime
    asked_at: float
    # None if the query failed.
    answer: Mapping[str, Any] | None = field(default_factory=dict)
    never_asked: bool = True
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # For each build, its subjects and what it was told of them.
    told: dict[str, tuple[tuple[str, ...], tuple[Any, ...] | None]] = field(default_factory=dict)

    def about(self, subjects: tuple[str, ...]) -> tuple[Any, ...] | None:
        return None if self.answer is None else tuple(map(self.answer.get, subjects))

    def older_than(self, seconds: float) -> bool:
        return time.monotonic() - self.asked_at >= seconds


class Survey:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._topics: dict[Question, _Topic] = {}
        self._interests: dict[str, list[_Topic]] = {}

    async def ask(
        self, key: str, since: datetime, question: Question, *subjects: str, fresh: bool = True
    ) -> tuple[Any, ...] | None:
        """What is known of each subject, to a build that has waited since then. None if the query failed.

        Without `fresh`, this blocks only if the query has never been made and the build has waited for a while.
        """
        topic = self._topics.get(question) or self._topics.setdefault(question, _Topic(since, time.monotonic()))
        topic.newest = max(topic.newest, since)
        self._interests.setdefault(key, []).append(topic)
        topic.told[key] = subjects, topic.about(subjects)
        if fresh or (topic.never_asked and _seconds_since(since) >= _SOONEST_SECONDS):
            await self._refresh(question, topic, _SOONEST_SECONDS)
        topic.told[key] = subjects, (answer := topic.about(subjects))
        return answer

    def forget(self, key: str) -> None:
        """Until it asks again."""
        for topic in self._interests.pop(key, ()):
            topic.told.pop(key, None)

    async def repeat_while(self, is_leader: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            if not is_leader():
                # A new leader reconciles every build.
                self._topics, self._interests = {}, {}
            self._topics = {question: topic for question, topic in self._topics.items() if topic.told}
            for question, topic in list(self._topics.items()):
                interval = min(max(_seconds_since(topic.newest) / 2, _SOONEST_SECONDS), _LATEST_SECONDS)
                if topic.older_than(interval):
                    await self._refresh(question, topic, interval)

    async def _refresh(self, question: Question, topic: _Topic, unless_within: float) -> None:
        async with topic.lock:
            if not (topic.never_asked or topic.older_than(unless_within)):
                return
            try:
                topic.answer = await question.fetch(*question.arguments)
            except Exception as error:
                level = logging.DEBUG if isinstance(error, REQUEST_ERRORS) else logging.ERROR
                logger.log(level, "Cannot look up %s: %r", question.arguments, error)
                topic.answer = None
            topic.asked_at, topic.never_asked = time.monotonic(), False
        if topic.answer is not None:
            for key, (subjects, told) in topic.told.items():
                if told != topic.about(subjects):
                    self._wake(key)


def _seconds_since(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()
