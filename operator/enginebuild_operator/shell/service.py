"""The running operator: the Lease, watches, workers, the resync, and the HTTP port for metrics and probes."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge

from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.controller import Controller
from enginebuild_operator.shell.kube import REQUEST_ERRORS, Kube, NotLeaderError, connect
from enginebuild_operator.shell.lease import Lease
from enginebuild_operator.shell.mirror import Mirror
from enginebuild_operator.shell.set_controller import SetController
from enginebuild_operator.shell.watches import watch
from enginebuild_operator.work_queue import WorkQueue

logger = logging.getLogger(__name__)

_WORKERS = 16
RESYNC_SECONDS = 300
# While a namespace cannot be listed.
_PARTIAL_RESYNC_SECONDS = 30
_RESYNC_RETRY_SECONDS = 2
# Far more than all the requests of one reconcile, or of one listing, may take.
_STALLED_SECONDS = 600


class Reconciler(Protocol):
    """A controller. It subscribes its cache to the Mirror, and that adds the keys of what changes to its queue."""

    queue: WorkQueue

    def all_keys(self) -> list[str]: ...

    async def handle(self, key: str) -> float | None: ...


async def serve(settings: Settings, host: str | None, port: int, lease_namespace: str, lease_name: str) -> None:
    async with await connect() as api:
        # A Kube of its own, so that the controllers' 429s do not hold back a renewal.
        lease = Lease(Kube(api), lease_namespace, lease_name)
        service = _Service(Kube(api, may_write=lease.held), lease, settings)
        runner = web.AppRunner(service.application(), access_log=None)
        await runner.setup()
        await web.TCPSite(runner, host, port).start()
        tasks = service.start()
        try:
            # Only the watches end in good order. Whichever part ends, the process must not live on without it.
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await lease.release()
            await runner.cleanup()


class _Service:
    def __init__(self, kube: Kube, lease: Lease, settings: Settings) -> None:
        self._lease, self._mirror = lease, Mirror(kube, settings.watch_namespaces)
        builds = Controller(kube, self._mirror, settings)
        self._controllers: list[Reconciler] = [builds, SetController(kube, self._mirror)]
        self._metrics, self._survey = builds.metrics, builds.survey
        leader = Gauge("enginebuild_leader", "1 on the replica that holds the Lease.", registry=self._metrics.registry)
        leader.set_function(lease.held)
        # The Lease's term in which the last whole listing began.
        self._synced_term: int | None = None
        self._listing_began = time.monotonic()

    def start(self) -> list[asyncio.Task[None]]:
        # All made before kopf starts, which at its end cancels every task that is younger than itself.
        work = [c.queue.work(partial(self._handle, c)) for c in self._controllers for _ in range(_WORKERS)]
        rest = (self._lease.keep(self._mirror.stale.set), self._resync(), self._survey.repeat_while(self._lease.held))
        return [asyncio.create_task(part) for part in (*work, *rest, watch(self._mirror))]

    async def _handle(self, controller: Reconciler, key: str) -> float | None:
        """A standby drops its keys. A new leader takes them all up, once it has seen what the last one wrote."""
        if self._lease.held() and self._synced_term == self._lease.term:
            await self._mirror.caught_up()
            with suppress(NotLeaderError):
                return await controller.handle(key)
        return None

    async def _resync(self) -> None:
        # A listing from before the election would have to be repeated.
        await self._lease.tried.wait()
        while True:
            self._mirror.stale.clear()
            term, self._listing_began = self._lease.term, time.monotonic()
            try:
                await self._mirror.resync()
            except Exception as error:
                logger.error(
                    "Cannot list builds and their jobs: %r", error, exc_info=not isinstance(error, REQUEST_ERRORS)
                )
                await asyncio.sleep(_RESYNC_RETRY_SECONDS)
                continue
            self._metrics.last_sync.set_to_current_time()
            if self._synced_term != term:
                self._synced_term = term
                for controller in self._controllers:
                    for key in controller.all_keys():
                        controller.queue.add_routine(key)
            with suppress(TimeoutError):
                async with asyncio.timeout(RESYNC_SECONDS if self._mirror.whole else _PARTIAL_RESYNC_SECONDS):
                    await self._mirror.stale.wait()

    def application(self) -> web.Application:
        async def metrics(request: web.Request) -> web.StreamResponse:
            response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE_LATEST})
            with suppress(ConnectionError):
                await response.prepare(request)
                for piece in self._metrics.exposition(self._lease.held() and self._synced_term is not None):
                    await response.write(piece)
                    # Thousands of builds must not delay the Lease's renewal.
                    await asyncio.sleep(0)
            return response

        async def live(_: web.Request) -> web.Response:
            busy = [controller.queue.longest_busy_seconds() for controller in self._controllers]
            overdue = time.monotonic() - self._listing_began - RESYNC_SECONDS
            return _verdict(max(overdue, *busy) < _STALLED_SECONDS, "a reconcile or a listing is stuck")

        async def ready(_: web.Request) -> web.Response:
            return _verdict(self._synced_term is not None, "the builds have not been listed yet")

        application = web.Application()
        application.add_routes([web.get("/metrics", metrics), web.get("/healthz", live), web.get("/readyz", ready)])
        return application


def _verdict(good: bool, problem: str) -> web.Response:
    return web.Response(text="ok\n") if good else web.Response(status=503, text=f"{problem}\n")
