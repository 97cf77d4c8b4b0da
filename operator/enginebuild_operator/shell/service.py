"""The running operator: watches, workers, the resync, and the HTTP port for metrics and probes."""

import asyncio
import logging

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.controller import Controller
from enginebuild_operator.shell.kube import REQUEST_ERRORS, Kube, connect
from enginebuild_operator.shell.watches import watch

logger = logging.getLogger(__name__)

_WORKERS = 16
_RESYNC_SECONDS = 600
_RESYNC_RETRY_SECONDS = 5
# Far more than all of one reconcile's requests may take.
_STALLED_SECONDS = 600


async def serve(settings: Settings, host: str | None, port: int) -> None:
    async with await connect() as api:
        controller, synced = Controller(Kube(api), settings), asyncio.Event()
        runner = web.AppRunner(_application(controller, synced), access_log=None)
        await runner.setup()
        await web.TCPSite(runner, host, port).start()
        # Made before kopf starts, which at its end cancels every task that is younger than itself.
        tasks = [asyncio.create_task(_work(controller, synced)) for _ in range(_WORKERS)]
        tasks.append(asyncio.create_task(_resync(controller, synced)))
        tasks.append(asyncio.create_task(watch(controller.cache, controller.mpi_job_created)))
        try:
            # Only the watches end in good order. Whichever part ends, the process must not live on without it.
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await runner.cleanup()


async def _work(controller: Controller, synced: asyncio.Event) -> None:
    # Until the children are known, every running build would need a read of its own.
    await synced.wait()
    await controller.queue.work(controller.handle)


async def _resync(controller: Controller, synced: asyncio.Event) -> None:
    while True:
        try:
            await controller.resync()
        except Exception as error:
            logger.error("Cannot list builds and their jobs: %r", error, exc_info=not isinstance(error, REQUEST_ERRORS))
            await asyncio.sleep(_RESYNC_RETRY_SECONDS)
        else:
            synced.set()
            await asyncio.sleep(_RESYNC_SECONDS)


def _application(controller: Controller, synced: asyncio.Event) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(controller.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def live(_: web.Request) -> web.Response:
        return _verdict(controller.queue.longest_busy_seconds() < _STALLED_SECONDS, "a reconcile is stuck")

    async def ready(_: web.Request) -> web.Response:
        return _verdict(synced.is_set(), "the builds have not been listed yet")

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", live), web.get("/readyz", ready)])
    return application


def _verdict(good: bool, problem: str) -> web.Response:
    return web.Response(text="ok\n") if good else web.Response(status=503, text=f"{problem}\n")
