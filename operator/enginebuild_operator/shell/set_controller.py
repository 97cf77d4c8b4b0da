"""Feeds reconcile_set from its cache, and carries out its plans."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http import HTTPStatus

from enginebuild_api.resources.build import KIND, InvalidResourceError, Metadata
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.sets import SET_KIND, EngineBuildSetStatus
from enginebuild_api.resources.sets.expansion import Member
from enginebuild_api.resources.status import ready_of
from enginebuild_operator.changes import Event
from enginebuild_operator.children import Body
from enginebuild_operator.sets.children import Child, manifest, owner_of
from enginebuild_operator.sets.reconcile import Refusal, SetPlan, reconcile_invalid_set, reconcile_set
from enginebuild_operator.sets.set_cache import Expansion, SetCache, StoredSet
from enginebuild_operator.shell.kube import CHANGED_OR_GONE, ApiError, Kube
from enginebuild_operator.shell.mirror import Mirror
from enginebuild_operator.work_queue import WorkQueue

_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
# A write that succeeds wakes the set at once, through the cache. This is for one that did not.
_AFTER_WRITES_SECONDS = 1
# How long one set is expanded for before it goes to the back of its namespace's lane.
_TURN_SECONDS = 0.05


class SetController:
    def __init__(self, kube: Kube, mirror: Mirror) -> None:
        self._kube = kube
        self._refusals: dict[str, dict[str, Refusal]] = {}
        self.queue = WorkQueue(self._lane_of)
        # Off the event loop. A single thread, because each more would take its share of the interpreter from the loop.
        self._expander = ThreadPoolExecutor(max_workers=1)
        self._cache = SetCache(self.queue.add)
        mirror.subscribe(self._cache, (KIND, SET_KIND))

    def all_keys(self) -> list[str]:
        return list(self._cache.sets)

    async def handle(self, key: str) -> float | None:
        stored = self._cache.sets.get(key)
        if not stored or "deletionTimestamp" in stored.body["metadata"]:
            self._refusals.pop(key, None)
            return None
        if not stored.expansion.done:
            await asyncio.get_running_loop().run_in_executor(self._expander, _take_turn, stored.expansion)
            return 0
        metadata, status = stored.body["metadata"], EngineBuildSetStatus.model_validate(stored.body.get("status") or {})
        plan = self._plan(key, stored, status)
        # This comes first because it fails for a set that was edited or deleted meanwhile.
        if plan.status != status and not await self._write_status(metadata, status, plan.status):
            return 0
        for child in plan.delete:
            await self._kube.delete(KIND, child.namespace, child.name, child.uid)
            self._cache.remove(child.uid)
        for member, present in plan.write:
            await self._write(key, Metadata.model_validate(metadata), member, present)
        return _AFTER_WRITES_SECONDS if plan.write else plan.requeue_after

    def _lane_of(self, key: str, changed: bool) -> str | None:
        stored = self._cache.sets.get(key)
        return (stored.body["metadata"]["namespace"] if stored else "") if changed else None

    def _plan(self, key: str, stored: StoredSet, status: EngineBuildSetStatus) -> SetPlan:
        now, children = datetime.now(UTC), self._cache.children(key)
        try:
            build_set, members = stored.expanded()
        except InvalidResourceError as error:
            return reconcile_invalid_set(status, stored.body["metadata"]["generation"], str(error), children, now)
        return reconcile_set(build_set.replace(status=status), members, children, self._refusals.get(key, {}), now)

    async def _write_status(self, metadata: Body, old: EngineBuildSetStatus, new: EngineBuildSetStatus) -> bool:
        """False if the set changed or went meanwhile."""
        written = await self._kube.write_status(SET_KIND, metadata, new.dump())
        if not written:
            await self._refresh(SET_KIND, metadata["namespace"], metadata["name"], metadata["uid"])
            return False
        self._cache.put(SET_KIND, written)
        before, after = ready_of(old.conditions), ready_of(new.conditions)
        if after and not (before and before.reason == after.reason):
            event = Event(after.reason, after.message, warning=after.reason in FAILED)
            await self._kube.post_event(SET_KIND, metadata, event)
        return True

    async def _write(self, key: str, owner: Metadata, member: Member, child: Child | None) -> None:
        present = await self._refresh(KIND, child.namespace, child.name, child.uid) if child else None
        if child and not (present and owner_of(present) == key):
            return
        try:
            send = self._kube.replace if child else self._kube.create
            self._cache.put(KIND, await send(manifest(owner, member, present)))
        except ApiError as error:
            # An update that lost a race is planned again.
            if child and error.status in CHANGED_OR_GONE:
                return
            if error.status not in _REFUSALS:
                raise
            message = f"The API server refuses it: {error.message}"
            self._refusals.setdefault(key, {})[member.name] = Refusal(member.digest, message, datetime.now(UTC))
        else:
            self._refusals.get(key, {}).pop(member.name, None)

    async def _refresh(self, kind: str, namespace: str, name: str, uid: str) -> Body | None:
        body = await self._kube.get(kind, namespace, name)
        if body and body["metadata"]["uid"] == uid:
            self._cache.put(kind, body)
            return body
        self._cache.remove(uid)
        return None


def _take_turn(expansion: Expansion) -> None:
    end = time.monotonic() + _TURN_SECONDS
    while not expansion.done and time.monotonic() < end:
        expansion.step()
