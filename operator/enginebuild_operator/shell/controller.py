"""Feeds reconcile from the cache, and carries out its plans."""

import asyncio
import logging
import sys
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus

from enginebuild_api.report import last_progress
from enginebuild_api.resource import API_VERSION, KIND, InvalidResourceError, parse_build
from enginebuild_api.results import Progress
from enginebuild_api.status import EngineBuildStatus
from enginebuild_operator import changes
from enginebuild_operator.cache import Cache, StoredBuild
from enginebuild_operator.children import Body, Observed, Refusal
from enginebuild_operator.metrics import OperatorMetrics
from enginebuild_operator.naming import UID_LABEL
from enginebuild_operator.plan import NeedsFreshRead, Plan
from enginebuild_operator.reconcile import reconcile, reconcile_unreadable, running_attempt
from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.kube import CHILD_KINDS, ApiError, Kube
from enginebuild_operator.tracking import main_pod
from enginebuild_operator.work_queue import WorkQueue

logger = logging.getLogger(__name__)

# Answers that say nothing about the object that was sent.
_TRANSIENT = (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)


class Controller:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings
        self._refusals: dict[str, Refusal] = {}
        self.mpi_job_created = asyncio.Event()
        self.queue = WorkQueue()
        self.cache = Cache(on_change=self.queue.add)
        self.metrics = OperatorMetrics(self.cache, self.queue)

    async def resync(self) -> None:
        """Catches up with whatever the watches missed."""
        for kind in CHILD_KINDS:
            await self._list(kind, selector=UID_LABEL)
        await self._list(KIND)
        self.metrics.last_sync.set_to_current_time()

    async def handle(self, key: str) -> float | None:
        self.metrics.reconciles.inc()
        with self.metrics.reconcile_errors.count_exceptions():
            try:
                return await self._reconcile(key, fresh=False)
            except NeedsFreshRead:
                await self._refresh(key)
                return await self._reconcile(key, fresh=True)

    async def _reconcile(self, key: str, *, fresh: bool) -> float | None:
        stored = self.cache.build(key)
        document = stored.document() if stored else {}
        if not stored or "deletionTimestamp" in document["metadata"]:
            self._refusals.pop(key, None)
            return None
        status = EngineBuildStatus.model_validate(document.pop("status"))
        observed = Observed(self.cache.children(key), fresh, self._refusals.get(key))
        observed = replace(observed, progress=await self._read_progress(stored, status, observed))
        plan = self._plan(document, status, observed)
        if plan.status != status and not await self._write_status(document["metadata"], status, plan.status, fresh):
            return 0
        for job in plan.delete:
            await self._kube.delete(stored.namespace, job)
            self.cache.remove(key, job.uid)
        if plan.create:
            await self._create(key, plan.create)
        return plan.requeue_after

    def _plan(self, document: Body, status: EngineBuildStatus, observed: Observed) -> Plan:
        now = datetime.now(UTC)
        try:
            build = parse_build({"apiVersion": API_VERSION, "kind": KIND, **document})
        except InvalidResourceError as error:
            return reconcile_unreadable(status, document["metadata"]["generation"], str(error), observed, now)
        return reconcile(build.replace(status=status), observed, self._settings, now)

    async def _read_progress(
        self, stored: StoredBuild, status: EngineBuildStatus, observed: Observed
    ) -> Progress | None:
        attempt = running_attempt(status)
        pod = main_pod(observed, attempt.number, attempt.job.role) if attempt and attempt.job else None
        if not pod or pod.state != "Running":
            return None
        return last_progress(await self._kube.log_tail(stored.namespace, pod.name))

    async def _write_status(self, metadata: Body, old: EngineBuildStatus, new: EngineBuildStatus, fresh: bool) -> bool:
        """False if the build changed or went meanwhile."""
        try:
            self.cache.put(KIND, await self._kube.write_status(metadata, new.dump()), notify=False)
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            if fresh:
                return False
            raise NeedsFreshRead from None
        self.metrics.record(old, new)
        for event in changes.events(old, new):
            logger.info("%s/%s: %s: %s", metadata["namespace"], metadata["name"], event.reason, event.message)
            await self._kube.post_event(metadata, event, datetime.now(UTC))
        return True

    async def _create(self, key: str, manifest: Body) -> None:
        try:
            self.cache.put(manifest["kind"], await self._kube.create(manifest))
        except ApiError as error:
            if error.status in _TRANSIENT:
                raise
            unknown_kind = error.status == HTTPStatus.NOT_FOUND and manifest["kind"] == "MPIJob"
            if key not in self._refusals:
                self.queue.add(key)
            self._refusals[key] = Refusal(manifest["metadata"]["name"], error.message, unknown_kind)
        else:
            self._refusals.pop(key, None)
            if manifest["kind"] == "MPIJob":
                self.mpi_job_created.set()

    async def _refresh(self, key: str) -> None:
        stored = self.cache.build(key)
        if not stored:
            return
        try:
            body = await self._kube.get_build(stored.namespace, stored.name)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            body = None
        if not body or body["metadata"]["uid"] != key:
            self.cache.remove(key, key)
            return
        self.cache.put(KIND, body)
        for kind in CHILD_KINDS:
            await self._list(kind, stored.namespace, f"{UID_LABEL}={key}", key)

    async def _list(self, kind: str, namespace: str | None = None, selector: str = "", key: str | None = None) -> None:
        uids, version = set(), 0
        try:
            async for page in self._kube.pages(kind, namespace, selector):
                version = int(page["metadata"]["resourceVersion"])
                for body in page["items"]:
                    uids.add(body["metadata"]["uid"])
                    self.cache.put(kind, body)
        except ApiError as error:
            if not (error.status == HTTPStatus.NOT_FOUND and kind == "MPIJob"):
                raise
            version = sys.maxsize
        self.cache.keep_only(kind, uids, version, key)
