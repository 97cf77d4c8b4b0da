"""Feeds reconcile from the cache, and carries out its plans."""

import logging
import time
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus

from enginebuild_api.resources.build import API_VERSION, KIND, InvalidResourceError, parse_build
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_operator import changes, refresh
from enginebuild_operator.admission import Ledger, seat_of
from enginebuild_operator.cache import Cache
from enginebuild_operator.children import Body, Observed, Refusal
from enginebuild_operator.decision import NeedsFreshRead, Plan
from enginebuild_operator.manifests import cpu_job
from enginebuild_operator.metrics import OperatorMetrics
from enginebuild_operator.naming import LAUNCHER, REFRESH, ROLE_LABEL, UID_LABEL
from enginebuild_operator.reconcile import reconcile, reconcile_unreadable
from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.kube import CHILD_KINDS, REQUEST_ERRORS, ApiError, Kube
from enginebuild_operator.shell.lookups import Lookups
from enginebuild_operator.shell.mirror import Mirror
from enginebuild_operator.shell.survey import Survey
from enginebuild_operator.work_queue import Pacer, WorkQueue

logger = logging.getLogger(__name__)

# Answers that say nothing about the object that was sent.
_TRANSIENT = (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)


class Controller:
    def __init__(self, kube: Kube, mirror: Mirror, settings: Settings) -> None:
        self._kube, self._mirror, self._settings = kube, mirror, settings
        self._refusals: dict[str, Refusal] = {}
        self._pacer = Pacer()
        self.queue = WorkQueue(self._lane_of)
        self.survey = Survey(self.queue.add_routine)
        self._lookups = Lookups(kube, self.survey, settings)
        self.cache = Cache(self.queue.add, Ledger(settings.builder.max_concurrent_builds, self.queue.add))
        self.metrics = OperatorMetrics(self.cache, self.queue)
        mirror.subscribe(self.cache, (*CHILD_KINDS, KIND))

    def all_keys(self) -> list[str]:
        return self.cache.all_keys()

    async def handle(self, key: str) -> float | None:
        stored = self.cache.build(key)
        if stored and (delay := self._pacer.delay(key, stored.namespace, len(stored.text), time.monotonic())):
            return delay
        self.metrics.reconciles.inc()
        with self.metrics.reconcile_errors.count_exceptions():
            try:
                return await self._reconcile(key, fresh=False)
            except NeedsFreshRead:
                await self._refresh(key)
                return await self._reconcile(key, fresh=True)

    def _lane_of(self, key: str, changed: bool) -> str | None:
        """A burst of new builds delays neither those under way, which may hold GPUs, nor another namespace."""
        stored = self.cache.build(key)
        if stored and not stored.ready_reason:
            return f"{stored.namespace}/new"
        return (stored.namespace if stored else "") if changed else None

    async def _reconcile(self, key: str, *, fresh: bool) -> float | None:
        self.survey.forget(key)
        stored = self.cache.build(key)
        document = stored.document() if stored else {}
        if not stored or "deletionTimestamp" in document["metadata"]:
            self._refusals.pop(key, None)
            self._lookups.forget(key)
            self._pacer.forget(key)
            self.cache.ledger.put(key, None)
            return None
        metadata, status = document["metadata"], EngineBuildStatus.model_validate(document.pop("status"))
        observed = Observed(self.cache.children(key), fresh, self._refusals.get(key), ledger=self.cache.ledger)
        plan = await self._plan(document, status, observed)
        if plan.create and (seat := seat_of(metadata, plan.status.dump())):
            # Recorded before the write is awaited, or another worker could admit a second build meanwhile.
            self.cache.ledger.put(key, seat)
        if plan.status == status:
            await self._change_jobs(key, plan)
            return plan.requeue_after
        written = await self._kube.write_status(KIND, metadata, plan.status.dump())
        if not written:
            if fresh:
                return 0
            raise NeedsFreshRead
        self.cache.put(KIND, written, notify=False)
        self.metrics.record(status, plan.status)
        # The Events come last, so that no job waits for them.
        # They are posted after an error too, since a retry sees no change of status.
        try:
            await self._change_jobs(key, plan)
        except REQUEST_ERRORS:
            await self._post_events(metadata, status, plan.status)
            raise
        await self._post_events(metadata, status, plan.status)
        return plan.requeue_after

    async def _plan(self, document: Body, status: EngineBuildStatus, observed: Observed) -> Plan:
        try:
            build = parse_build({"apiVersion": API_VERSION, "kind": KIND, **document}).replace(status=status)
        except InvalidResourceError as error:
            generation = document["metadata"]["generation"]
            return reconcile_unreadable(status, generation, str(error), observed, datetime.now(UTC))
        key = document["metadata"]["uid"]
        plan = reconcile(build, await self._lookups.added_to(observed, build, key), self._settings, datetime.now(UTC))
        if plan.create and (role := plan.create["metadata"]["labels"][ROLE_LABEL]) != LAUNCHER:
            # Only the plan tells that a Job is due, and with which claims.
            build = build.replace(status=plan.status)
            attempt = refresh.as_attempt(build, self._settings) if role == REFRESH else plan.status.attempts[-1]
            found = await self._lookups.prerequisites(build, attempt, key)
            plan = replace(plan, create=cpu_job(build, attempt, self._settings, role, found))
        return plan

    async def _post_events(self, metadata: Body, old: EngineBuildStatus, new: EngineBuildStatus) -> None:
        for event in changes.events(old, new):
            about = {"namespace": metadata["namespace"], "name": metadata["name"], "reason": event.reason}
            logger.info("%s", event.message, extra={"about": about})
            await self._kube.post_event(KIND, metadata, event)

    async def _change_jobs(self, key: str, plan: Plan) -> None:
        for job in plan.delete:
            await self._kube.delete(job.kind, job.namespace, job.name, job.uid)
            self.cache.remove(key, job.uid)
        if plan.create:
            await self._create(key, plan.create)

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
            self._mirror.populated.add(manifest["kind"])

    async def _refresh(self, key: str) -> None:
        stored = self.cache.build(key)
        if not stored:
            return
        body = await self._kube.get(KIND, stored.namespace, stored.name)
        if not body or body["metadata"]["uid"] != key:
            self.cache.remove(key, key)
            return
        self.cache.put(KIND, body)
        for kind in CHILD_KINDS:
            uids: set[str] = set()
            version = await self._kube.list_each(kind, stored.namespace, f"{UID_LABEL}={key}", self.cache.put, uids)
            self.cache.keep_only(kind, uids, version, key)
