"""kopf as a source of watch events and nothing else: it adds no finalizer and writes no annotation."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

import kopf

from enginebuild_api.resource import KIND
from enginebuild_operator.cache import Cache, key_of
from enginebuild_operator.naming import UID_LABEL
from enginebuild_operator.shell.kube import PAGE_SIZE, RESOURCES

logger = logging.getLogger(__name__)

_ECHO_SECONDS = 5


async def watch(cache: Cache, mpi_job_created: asyncio.Event) -> None:
    """Keeps the cache current until SIGTERM or SIGINT."""
    # Otherwise kopf asks for the user's name, and fails under a uid that the image does not know.
    os.environ.setdefault("POD_ID", "enginebuild-operator")
    while True:
        heard, registry = {kind: asyncio.Event() for kind in RESOURCES}, kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(kopf.login_via_client)
        for kind, (version, plural) in RESOURCES.items():
            kopf.on.event(version, plural, id=plural, registry=registry)(_handler(cache, kind, heard[kind]))
        run = asyncio.create_task(
            kopf.operator(registry=registry, settings=_settings(), clusterwide=True, standalone=True)
        )
        guard = asyncio.create_task(_cancel_if_unheard(run, mpi_job_created, heard["MPIJob"]))
        await asyncio.wait([run])
        guard.cancel()
        if not run.cancelled():
            return run.result()


async def _cancel_if_unheard(run: asyncio.Task[None], created: asyncio.Event, heard: asyncio.Event) -> None:
    """Has the watches start again, to pick up an mpi-operator that was installed after us.

    kopf's own way, a watch on CRDs, misses the new kind for good when discovery lags behind the CRD's last event.
    """
    await created.wait()
    created.clear()
    try:
        await asyncio.wait_for(heard.wait(), _ECHO_SECONDS)
    except TimeoutError:
        logger.info("MPIJobs exist but are not watched yet; starting the watches again")
        run.cancel()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = PAGE_SIZE
    settings.networking.request_timeout = 60
    # kopf keeps a task for each object for this long after its last event.
    settings.queueing.idle_timeout = 0.5
    for kind, resource in RESOURCES.items():
        if kind != KIND:
            settings.watching.label_selectors[resource] = UID_LABEL
    return settings


def _handler(cache: Cache, kind: str, heard: asyncio.Event) -> Callable[..., Awaitable[None]]:
    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        heard.set()
        body = event["object"]
        if event["type"] == "DELETED":
            cache.remove(key_of(kind, body), body["metadata"]["uid"])
        else:
            cache.put(kind, body)

    return on_event
