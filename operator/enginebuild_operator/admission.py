"""Which builds may create their MPIJob: none that would repeat another's work, and none beyond the limit.

The ledger is derived from the builds' statuses alone, so a new leader arrives at the same one.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from enginebuild_api.errors import Reason
from enginebuild_operator.naming import LAUNCHER


@dataclass(frozen=True, slots=True)
class Seat:
    uid: str
    name: str
    state: Literal["Waiting", "Holding", "Built"]
    # When it began to wait, or was built.
    since: datetime
    # Each names the workspace and a key. A build that has converted has no further claim on its checkpoint.
    artifact: str | None
    checkpoint: str | None
    # Kueue admits whole gangs, so its builds need no limit of ours.
    limited: bool


def seat_of(metadata: Mapping[str, Any], status: Mapping[str, Any]) -> Seat | None:
    """From the status as JSON, because every build passes through here and parsing them all would be slow."""
    attempt = (status.get("attempts") or [{}])[-1]
    job, resolved = attempt.get("job") or {}, status.get("resolved") or {}
    state: Literal["Waiting", "Holding", "Built"]
    if attempt.get("reason") == Reason.BUILT and "inputs" in attempt:
        state = "Built"
    elif job.get("role") == LAUNCHER and "finishedAt" not in attempt:
        state = "Waiting" if job["state"] == "Held" else "Holding"
    else:
        return None

    def in_workspace(key: str) -> str | None:
        if key not in resolved:
            return None
        return f"{metadata['namespace']}/{attempt['inputs']['workspaceClaim']}/{key}/{resolved[key]}"

    stage = (status.get("progress") or {}).get("stage")
    converting = state != "Built" and stage in (None, "prepare", "baseline", "screen", "convert")
    return Seat(
        uid=metadata["uid"],
        name=metadata["name"],
        state=state,
        since=datetime.fromisoformat(attempt.get("finishedAt") or job["requestedAt"]),
        artifact=in_workspace("key"),
        checkpoint=in_workspace("checkpointKey") if converting else None,
        limited="queueName" not in job,
    )


class Ledger:
    def __init__(self, limit: int = 0, wake: Callable[[str], None] = lambda _: None) -> None:
        self._limit, self._wake = limit, wake
        self._seats: dict[str, Seat] = {}
        # By state and by artifact or checkpoint.
        self._claims: dict[tuple[str, str], dict[str, Seat]] = {}
        self._counted: set[str] = set()
        self._line: list[Seat] = []

    def put(self, uid: str, seat: Seat | None) -> None:
        """Wakes only the builds that the change may let through, so that a long line costs nothing."""
        old = self._seats.get(uid)
        if old == seat:
            return
        if old:
            self._remove(old)
        if seat:
            self._add(seat)
        if old and old.state == "Holding":
            for waiter in self._claimants("Waiting", old.artifact, old.checkpoint):
                self._wake(waiter.uid)
        for waiter in self._front():
            self._wake(waiter.uid)

    def builder_since(self, seat: Seat, moment: datetime) -> str | None:
        """The name of a build that has stored this artifact since then."""
        return next((other.name for other in self._claimants("Built", seat.artifact) if other.since >= moment), None)

    def obstacle(self, seat: Seat) -> str | None:
        """Why the build has to wait, in words that stay the same while it does."""
        if (known := self._seats.get(seat.uid)) and known.state == "Holding":
            return None
        if other := self._duplicate(seat):
            work = "builds the same artifact" if other.artifact == seat.artifact else "converts the same checkpoint"
            return f"Waiting, without a GPU, for EngineBuild {other.name}, which {work}."
        if self._limit and seat.limited:
            ahead = sum(_order(other) < _order(seat) for other in self._front())
            if len(self._counted) + ahead >= self._limit:
                return f"Waiting for its turn: the chart's builder.maxConcurrentBuilds is {self._limit}."
        return None

    def _duplicate(self, seat: Seat) -> Seat | None:
        return next(self._claimants("Holding", seat.artifact, seat.checkpoint), None)

    def _front(self) -> Iterable[Seat]:
        """The first waiting builds, as many as the limit has room for."""
        room = max(self._limit - len(self._counted), 0)
        return islice((seat for seat in self._line if not self._duplicate(seat)), room)

    def _claimants(self, state: str, *claims: str | None) -> Iterator[Seat]:
        for claim in filter(None, claims):
            yield from self._claims.get((state, claim), {}).values()

    def _add(self, seat: Seat) -> None:
        self._seats[seat.uid] = seat
        for claim in filter(None, (seat.artifact, seat.checkpoint)):
            self._claims.setdefault((seat.state, claim), {})[seat.uid] = seat
        if seat.limited and seat.state == "Holding":
            self._counted.add(seat.uid)
        elif seat.limited and seat.state == "Waiting":
            bisect.insort(self._line, seat, key=_order)

    def _remove(self, seat: Seat) -> None:
        del self._seats[seat.uid]
        for claim in filter(None, (seat.artifact, seat.checkpoint)):
            del self._claims[seat.state, claim][seat.uid]
            if not self._claims[seat.state, claim]:
                del self._claims[seat.state, claim]
        self._counted.discard(seat.uid)
        if seat.limited and seat.state == "Waiting":
            del self._line[bisect.bisect_left(self._line, _order(seat), key=_order)]


def _order(seat: Seat) -> tuple[datetime, str]:
    return seat.since, seat.uid
