"""Calls to the API server, in plain JSON: the client's typed models cost more than all the rest of a reconcile."""

import asyncio
import json
import logging
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from urllib.request import getproxies

from aiohttp import ClientError
from kubernetes.aio import client, config

from enginebuild_api.resources.build import API_VERSION, KIND, PLURAL
from enginebuild_api.resources.sets import SET_KIND, SET_PLURAL
from enginebuild_operator import naming
from enginebuild_operator.changes import Event
from enginebuild_operator.children import Body

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    plural: str
    # Only the objects that this selects are watched.
    selector: str = ""
    # Whether the operator runs in a cluster that lacks the kind.
    optional: bool = False


# A controller names the kinds that it watches. The chart's roles must allow what is done with each.
RESOURCES = {
    KIND: Resource(API_VERSION, PLURAL),
    SET_KIND: Resource(API_VERSION, SET_PLURAL, optional=True),
    "Job": Resource("batch/v1", "jobs", naming.UID_LABEL),
    "MPIJob": Resource("kubeflow.org/v2beta1", "mpijobs", naming.UID_LABEL, optional=True),
    "Pod": Resource("v1", "pods", naming.UID_LABEL),
    "Event": Resource("v1", "events"),
    "Lease": Resource("coordination.k8s.io/v1", "leases"),
    "Node": Resource("v1", "nodes"),
    "PersistentVolume": Resource("v1", "persistentvolumes"),
    "PersistentVolumeClaim": Resource("v1", "persistentvolumeclaims"),
    "Workload": Resource("kueue.x-k8s.io/v1beta2", "workloads", optional=True),
}
# Pods last, so that a fresh read never shows a finished job beside its pod's earlier state.
CHILD_KINDS = ("Job", "MPIJob", "Pod")
PAGE_SIZE = 250
CHANGED_OR_GONE = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)

_TIMEOUT_SECONDS = 30
_LOG_TIMEOUT_SECONDS = 5
_MAX_EVENT_MESSAGE = 1024
_THROTTLED_TRIES = 4
_LONGEST_THROTTLE_SECONDS = 30


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        try:
            self.message = str(json.loads(text)["message"])
        except (ValueError, KeyError, TypeError):
            self.message = text.strip()
        self.status = status
        super().__init__(f"{status}: {self.message}")


class NotLeaderError(Exception):
    """A write was held back, because another replica may hold the Lease by now."""


REQUEST_ERRORS = (ApiError, ClientError, TimeoutError)


async def connect() -> client.ApiClient:
    """In the same order as kopf: the pod's service account, then a kubeconfig."""
    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)
    except config.ConfigException:
        await config.load_kube_config(client_configuration=configuration)
    # aiohttp would look for a proxy and a netrc file before every call, each in a thread.
    configuration.client_session_kwargs = {"trust_env": bool(getproxies())}
    api = client.ApiClient(configuration)
    api.user_agent = "enginebuild-operator"
    return api


class Kube:
    def __init__(self, api: client.ApiClient, may_write: Callable[[], bool] = lambda: True) -> None:
        self._api, self._may_write = api, may_write
        self._quiet_until = 0.0

    async def pages(
        self, kind: str, namespace: str | None = None, selector: str = "", fields: str = ""
    ) -> AsyncIterator[Body]:
        query = {"limit": PAGE_SIZE, "labelSelector": selector, "fieldSelector": fields, "continue": ""}
        while True:
            page = await self._json("GET", _path(kind, namespace), query=query)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def list_each(
        self, kind: str, namespace: str | None, selector: str, put: Callable[[str, Body], None], uids: set[str]
    ) -> int:
        """Passes each object to `put` and adds its uid to `uids`. Returns the listing's resource version."""
        with _ignoring(HTTPStatus.NOT_FOUND) if RESOURCES[kind].optional else nullcontext():
            async for page in self.pages(kind, namespace, selector):
                for body in page["items"]:
                    uids.add(body["metadata"]["uid"])
                    put(kind, body)
            return int(page["metadata"]["resourceVersion"])
        # The cluster lacks the kind, so no cached object of it exists, whatever its version.
        return sys.maxsize

    async def get(self, kind: str, namespace: str | None, name: str) -> Body | None:
        with _ignoring(HTTPStatus.NOT_FOUND):
            return await self._json("GET", _path(kind, namespace, name))
        return None

    async def find(self, kind: str, namespace: str | None, query: Body) -> list[Body]:
        """One page."""
        page = await self._json("GET", _path(kind, namespace), query=query)
        return list(page["items"])

    async def replace(self, body: Body) -> Body:
        """Fails with a conflict if the object has changed since it was read."""
        path = _path(body["kind"], body["metadata"]["namespace"], body["metadata"]["name"])
        return await self._json("PUT", path, body)

    async def write_status(self, kind: str, metadata: Body, status: Body) -> Body | None:
        """None if the object has changed or gone since `metadata` was read."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        with _ignoring(*CHANGED_OR_GONE):
            return await self._json("PATCH", _path(kind, metadata["namespace"], metadata["name"], "status"), patch)
        return None

    async def create(self, manifest: Body) -> Body:
        return await self._json("POST", _path(manifest["kind"], manifest["metadata"]["namespace"]), manifest)

    async def delete(self, kind: str, namespace: str, name: str, uid: str) -> None:
        # A Job's default is to orphan its pods.
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        with _ignoring(*CHANGED_OR_GONE):
            await self._call("DELETE", _path(kind, namespace, name), options)

    async def log_tail(self, namespace: str, pod: str) -> str | None:
        """Each line starts with its time. None if the log cannot be read, which holds nothing up."""
        query = {"container": naming.CONTAINER, "tailLines": 100, "limitBytes": 262144, "timestamps": "true"}
        try:
            return await self._call(
                "GET", _path("Pod", namespace, pod, "log"), query=query, timeout=_LOG_TIMEOUT_SECONDS
            )
        except REQUEST_ERRORS as error:
            logger.debug("Cannot read the log of %s/%s: %r", namespace, pod, error)
            return None

    async def post_event(self, kind: str, metadata: Body, event: Event) -> None:
        """An Event that is lost holds nothing up."""
        about = {field: metadata[field] for field in ("name", "namespace", "uid")}
        now = datetime.now(UTC).isoformat()
        body = {
            "metadata": {"generateName": f"{naming.slug(metadata['name'])[:50]}-"},
            "involvedObject": {"apiVersion": API_VERSION, "kind": kind, **about},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_MAX_EVENT_MESSAGE],
            "source": {"component": "enginebuild-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._call("POST", _path("Event", metadata["namespace"]), body)
        except REQUEST_ERRORS as error:
            logger.warning("Cannot post an Event on %s/%s: %r", metadata["namespace"], metadata["name"], error)

    async def _json(self, method: str, path: str, body: Any = None, *, query: Body | None = None) -> Body:
        return dict(json.loads(await self._call(method, path, body, query=query)))

    async def _call(
        self, method: str, path: str, body: Any = None, *, query: Body | None = None, timeout: int = _TIMEOUT_SECONDS
    ) -> str:
        """After a 429, every call waits for as long as the server asks."""
        content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
        for _ in range(_THROTTLED_TRIES):
            while (pause := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            async with asyncio.timeout(timeout):
                _, url, headers, _, _ = await self._api.param_serialize(
                    method,
                    path,
                    query_params=list((query or {}).items()),
                    header_params={"Content-Type": content_type},
                    auth_settings=["BearerToken"],
                )
                if method != "GET" and not self._may_write():
                    raise NotLeaderError
                response = await self._api.call_api(method, url, headers, body, _request_timeout=timeout)
                text: str = (await response.read()).decode(errors="replace")
            if response.status != HTTPStatus.TOO_MANY_REQUESTS:
                break
            asked = response.response.headers.get("Retry-After", "")
            seconds = int(asked) if asked.isdecimal() else 1
            self._quiet_until = time.monotonic() + min(seconds, _LONGEST_THROTTLE_SECONDS)
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ApiError(response.status, text)
        return text


@contextmanager
def _ignoring(*statuses: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def _path(kind: str, namespace: str | None, *rest: str) -> str:
    version, plural = RESOURCES[kind].api_version, RESOURCES[kind].plural
    scope = ("namespaces", namespace) if namespace else ()
    return "/".join(("/apis" if "/" in version else "/api", version, *scope, plural, *rest))
