"""Keeps the controllers' caches in step with the cluster: by watches, and by listings for whatever those missed."""

import asyncio
import logging
import sys
import time
from collections.abc import Collection, Sequence
from http import HTTPStatus
from typing import Protocol

from enginebuild_operator.children import Body
from enginebuild_operator.shell.kube import RESOURCES, ApiError, Kube

logger = logging.getLogger(__name__)

_LONGEST_CATCH_UP_SECONDS = 0.25


class Sink(Protocol):
    """A controller's cache."""

    def put(self, kind: str, body: Body) -> None: ...

    def drop(self, kind: str, body: Body) -> None: ...

    def keep_only(self, kind: str, uids: Collection[str], version: int) -> None: ...


class Mirror:
    def __init__(self, kube: Kube, namespaces: Sequence[str]) -> None:
        self._kube, self._wanted = kube, namespaces
        self.sinks: dict[str, list[Sink]] = {}
        # Those of the wanted namespaces that could be listed last time.
        self.namespaces = list(namespaces)
        # Set by whoever has reason to think that the watches missed something.
        self.stale = asyncio.Event()
        # The kinds that are known to have objects. A watch that has shown none of them is not running.
        self.populated: set[str] = set()
        self._delivered, self._catching_up = 0, asyncio.Lock()

    @property
    def whole(self) -> bool:
        return self.namespaces == list(self._wanted)

    def subscribe(self, sink: Sink, kinds: Sequence[str]) -> None:
        """Kinds are listed in the order of their first subscription."""
        for kind in kinds:
            self.sinks.setdefault(kind, []).append(sink)

    def deliver(self, kind: str, body: Body, *, deleted: bool = False) -> None:
        """One object that cannot be read must not keep the others from being."""
        self._delivered += 1
        for sink in self.sinks[kind]:
            try:
                (sink.drop if deleted else sink.put)(kind, body)
            except Exception as error:
                logger.error("Cannot read %s %s: %r", kind, body["metadata"].get("name"), error)

    async def caught_up(self) -> None:
        """Lets the watches work off a backlog, in which a build's end or a new build may be waiting.

        kopf passes on one object in each turn of the event loop, however many reconciles fill that turn.
        """
        deadline = time.monotonic() + _LONGEST_CATCH_UP_SECONDS
        async with self._catching_up:
            seen = None
            while seen != self._delivered and time.monotonic() < deadline:
                seen = self._delivered
                await asyncio.sleep(0)

    async def resync(self) -> None:
        lost: set[str] = set()
        for kind, sinks in self.sinks.items():
            uids: set[str] = set()
            version = sys.maxsize
            for namespace in self._wanted or (None,):
                try:
                    listed = await self._kube.list_each(kind, namespace, RESOURCES[kind].selector, self.deliver, uids)
                    version = min(version, listed)
                except ApiError as error:
                    if not (namespace and error.status == HTTPStatus.FORBIDDEN):
                        raise
                    # A namespace that is deleted takes our Role with it.
                    lost.add(namespace)
            for sink in sinks:
                sink.keep_only(kind, uids, version)
            (self.populated.add if uids else self.populated.discard)(kind)
        if lost:
            logger.warning("No access to the namespaces %s; serving the others", sorted(lost))
        self.namespaces = [namespace for namespace in self._wanted if namespace not in lost]
