"""kopf as a source of watch events and nothing else: it adds no finalizer and writes no annotation."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable
from typing import Any

import kopf

from enginebuild_operator.shell.kube import PAGE_SIZE, RESOURCES
from enginebuild_operator.shell.mirror import Mirror

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 3
_RESTART_SECONDS = 2
# A watch lists its kind when it starts. A listing after this long means that it had to start over.
_FIRST_LISTING_SECONDS = 60


async def watch(mirror: Mirror) -> None:
    """Keeps the caches current until SIGTERM or SIGINT. Whatever else ends kopf, it is started again."""
    # Otherwise kopf asks for the user's name, and fails under a uid that the image does not know.
    os.environ.setdefault("POD_ID", "enginebuild-operator")
    while True:
        if mirror.namespaces or mirror.whole:
            heard: set[str] = set()
            run = asyncio.create_task(_run_kopf(mirror, heard))
            await _until_outdated(run, mirror, heard)
            if not run.cancelled():
                if not run.exception():
                    return
                logger.warning("The watches failed, and start again: %r", run.exception())
            mirror.stale.set()
            # And again once they are back, for what is deleted meanwhile.
            asyncio.get_running_loop().call_later(_RESTART_SECONDS + _CHECK_SECONDS, mirror.stale.set)
        if await _signalled_within(_RESTART_SECONDS):
            return


async def _run_kopf(mirror: Mirror, heard: set[str]) -> None:
    registry, settings = kopf.OperatorRegistry(), _settings()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in mirror.sinks:
        resource = RESOURCES[kind]
        kopf.on.event(resource.api_version, resource.plural, id=kind, registry=registry)(_handler(mirror, kind, heard))
        if resource.selector:
            settings.watching.label_selectors[resource.api_version, resource.plural] = resource.selector
    namespaces = mirror.namespaces
    await kopf.operator(
        registry=registry, settings=settings, clusterwide=not namespaces, namespaces=namespaces, standalone=True
    )


async def _until_outdated(run: asyncio.Task[None], mirror: Mirror, heard: set[str]) -> None:
    """Ends the run when a namespace comes or goes, or a kind arrives, such as mpi-operator's after us.

    kopf's own way, a watch on CRDs, misses the new kind for good when discovery lags behind the CRD's last event.
    """
    namespaces, unheard = mirror.namespaces, set[str]()
    while not (await asyncio.wait([run], timeout=_CHECK_SECONDS))[0]:
        before, unheard = unheard, {kind for kind in mirror.populated - heard if RESOURCES[kind].optional and heard}
        if before & unheard or namespaces != mirror.namespaces:
            logger.info("The kinds or namespaces to watch have changed; starting the watches again")
            run.cancel()
            await asyncio.wait([run])


async def _signalled_within(seconds: float) -> bool:
    """kopf's handlers stay installed after it has ended, and would swallow the signal."""
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    await asyncio.sleep(seconds)
    return signalled.is_set()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    # The server sends a bookmark each minute, so a longer silence is a dead connection.
    settings.watching.inactivity_timeout = 70
    settings.watching.chunk_size = PAGE_SIZE
    settings.networking.request_timeout = 60
    # kopf's own pauses grow to a minute, for which we would be blind after the server's return.
    settings.networking.error_backoffs = (1, 1, 2, 3)
    # kopf keeps a task, and the whole object, for this long after its last event.
    settings.queueing.idle_timeout = 0.1
    settings.persistence.diffbase_storage = _NoDiffs()
    return settings


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf's own copies each object deeply at every event, for change handlers, of which we have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _handler(mirror: Mirror, kind: str, heard: set[str]) -> Callable[..., Awaitable[None]]:
    started = time.monotonic()

    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        heard.add(kind)
        if event["type"] is None and time.monotonic() - started > _FIRST_LISTING_SECONDS:
            # Its resource version had expired, and kopf's listing tells of no deletions.
            mirror.stale.set()
        mirror.deliver(kind, event["object"], deleted=event["type"] == "DELETED")

    return on_event
