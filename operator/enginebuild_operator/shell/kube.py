"""Calls to the API server, in plain JSON: the client's typed models cost more than all the rest of a reconcile."""

import json
import logging
from collections.abc import AsyncIterator
from datetime import datetime
from http import HTTPStatus
from typing import Any

from aiohttp import ClientError
from kubernetes.aio import client, config

from enginebuild_api.resource import API_VERSION, KIND, PLURAL
from enginebuild_operator import naming
from enginebuild_operator.changes import Event
from enginebuild_operator.children import Body, Job

logger = logging.getLogger(__name__)

# Each kind's API version and plural.
RESOURCES = {
    KIND: (API_VERSION, PLURAL),
    "Job": ("batch/v1", "jobs"),
    "MPIJob": ("kubeflow.org/v2beta1", "mpijobs"),
    "Pod": ("v1", "pods"),
}
# Pods last, so that a fresh read never shows a finished job beside its pod's earlier state.
CHILD_KINDS = ("Job", "MPIJob", "Pod")
PAGE_SIZE = 250

_TIMEOUT_SECONDS = 30
_LOG_TIMEOUT_SECONDS = 5
_MAX_EVENT_MESSAGE = 1024


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        try:
            self.message = str(json.loads(text)["message"])
        except (ValueError, KeyError, TypeError):
            self.message = text.strip()
        self.status = status
        super().__init__(f"{status}: {self.message}")


REQUEST_ERRORS = (ApiError, ClientError, TimeoutError)


async def connect() -> client.ApiClient:
    """In the same order as kopf: the pod's service account, then a kubeconfig."""
    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)
    except config.ConfigException:
        await config.load_kube_config(client_configuration=configuration)
    api = client.ApiClient(configuration)
    api.user_agent = "enginebuild-operator"
    return api


class Kube:
    def __init__(self, api: client.ApiClient) -> None:
        self._api = api

    async def pages(self, kind: str, namespace: str | None = None, selector: str = "") -> AsyncIterator[Body]:
        query = {"limit": PAGE_SIZE, "labelSelector": selector, "continue": ""}
        while True:
            page = json.loads(await self._call("GET", _path(kind, namespace), query=query))
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def get_build(self, namespace: str, name: str) -> Body:
        return dict(json.loads(await self._call("GET", _path(KIND, namespace, name))))

    async def write_status(self, metadata: Body, status: Body) -> Body:
        """Fails with a conflict if the build has changed since `metadata` was read."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = _path(KIND, metadata["namespace"], metadata["name"], "status")
        return dict(json.loads(await self._call("PATCH", path, patch)))

    async def create(self, manifest: Body) -> Body:
        path = _path(manifest["kind"], manifest["metadata"]["namespace"])
        return dict(json.loads(await self._call("POST", path, manifest)))

    async def delete(self, namespace: str, job: Job) -> None:
        # A Job's default is to orphan its pods.
        options = {"propagationPolicy": "Background", "preconditions": {"uid": job.uid}}
        try:
            await self._call("DELETE", _path(job.kind, namespace, job.name), options)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def log_tail(self, namespace: str, pod: str) -> str:
        """Empty if it cannot be read: progress is only for display."""
        query = {"container": naming.CONTAINER, "tailLines": 100, "limitBytes": 65536}
        try:
            return await self._call(
                "GET", _path("Pod", namespace, pod, "log"), query=query, timeout=_LOG_TIMEOUT_SECONDS
            )
        except REQUEST_ERRORS as error:
            logger.debug("Cannot read the log of %s/%s: %r", namespace, pod, error)
            return ""

    async def post_event(self, metadata: Body, event: Event, now: datetime) -> None:
        """An Event that is lost holds nothing up."""
        about = {field: metadata[field] for field in ("name", "namespace", "uid")}
        body = {
            "metadata": {"generateName": f"{naming.slug(metadata['name'])[:50]}-"},
            "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, **about},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_MAX_EVENT_MESSAGE],
            "source": {"component": "enginebuild-operator"},
            "firstTimestamp": now.isoformat(),
            "lastTimestamp": now.isoformat(),
            "count": 1,
        }
        try:
            await self._call("POST", f"/api/v1/namespaces/{metadata['namespace']}/events", body)
        except REQUEST_ERRORS as error:
            logger.warning("Cannot post an Event on %s/%s: %r", metadata["namespace"], metadata["name"], error)

    async def _call(
        self, method: str, path: str, body: Any = None, *, query: Body | None = None, timeout: int = _TIMEOUT_SECONDS
    ) -> str:
        content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = await self._api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        response = await self._api.call_api(method, url, headers, body, _request_timeout=timeout)
        text: str = (await response.read()).decode(errors="replace")
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ApiError(response.status, text)
        return text


def _path(kind: str, namespace: str | None, *rest: str) -> str:
    version, plural = RESOURCES[kind]
    scope = ("namespaces", namespace) if namespace else ()
    return "/".join(("/apis" if "/" in version else "/api", version, *scope, plural, *rest))
