"""Leader election on a Lease. Only differences of this process's own clock are compared, so clocks may disagree."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

from enginebuild_operator.children import Body
from enginebuild_operator.shell.kube import REQUEST_ERRORS, RESOURCES, ApiError, Kube

logger = logging.getLogger(__name__)

# A standby takes a Lease that it has seen unchanged for this long.
DURATION_SECONDS = 12
# The leader stops writing this long after it began its last good renewal, which is well before that.
_TRUST_SECONDS = 9
_ROUND_SECONDS = 2
_ROUND_TIMEOUT_SECONDS = 5


class Lease:
    def __init__(self, kube: Kube, namespace: str, name: str) -> None:
        self._kube, self._namespace, self._name = kube, namespace, name
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._trusted_until = 0.0
        self._seen: tuple[Body | None, float] = None, 0.0
        # Counts the times that this process became the leader.
        self.term = 0
        # Set once the first try at the Lease is over, however it went.
        self.tried = asyncio.Event()

    def held(self) -> bool:
        return time.monotonic() < self._trusted_until

    async def keep(self, on_elected: Callable[[], None]) -> None:
        was_held = False
        while True:
            term = self.term
            try:
                async with asyncio.timeout(_ROUND_TIMEOUT_SECONDS):
                    await self.contend()
            except REQUEST_ERRORS as error:
                if not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                    logger.warning("Cannot read or renew the Lease: %r", error)
            if self.term != term:
                logger.info("Leading, as %s", self._identity)
                on_elected()
            elif was_held and not self.held():
                logger.warning("Lost the Lease; standing by")
            was_held = self.held()
            self.tried.set()
            await asyncio.sleep(_ROUND_SECONDS if was_held else _ROUND_SECONDS / 2)

    async def contend(self) -> None:
        """Renews the Lease, or takes it if it is free."""
        began = time.monotonic()
        lease = await self._kube.get("Lease", self._namespace, self._name)
        spec = lease["spec"] if lease else {}
        ours = spec.get("holderIdentity") == self._identity
        # If the Lease was deleted under another holder, that one may still trust it.
        if (spec or None) != self._seen[0] and (lease or not self._seen[0]):
            self._seen = spec or None, time.monotonic()
        holder = (self._seen[0] or {}).get("holderIdentity")
        if holder and holder != self._identity:
            self._trusted_until = 0
            if time.monotonic() - self._seen[1] < DURATION_SECONDS:
                return
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        spec = spec | {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        if not ours:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:
            await self._kube.replace({**lease, "spec": spec})
        else:
            metadata = {"name": self._name, "namespace": self._namespace}
            kind = {"apiVersion": RESOURCES["Lease"].api_version, "kind": "Lease"}
            await self._kube.create({**kind, "metadata": metadata, "spec": spec})
        self._seen = spec, time.monotonic()
        self.term += not self.held()
        self._trusted_until = began + _TRUST_SECONDS

    async def release(self) -> None:
        """Lets a standby take over at once."""
        was_held, self._trusted_until = self.held(), 0
        try:
            async with asyncio.timeout(_ROUND_TIMEOUT_SECONDS):
                lease = await self._kube.get("Lease", self._namespace, self._name) if was_held else None
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._kube.replace({**lease, "spec": lease["spec"] | {"holderIdentity": ""}})
        except REQUEST_ERRORS as error:
            logger.warning("Cannot release the Lease: %r", error)
