"""The one function that derives conditions, for the operator and for `enginebuild run`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from enginebuild_api.errors import STAGE_REASONS, Reason
from enginebuild_api.resources.results import Artifact
from enginebuild_api.resources.status import Condition

WORKING = frozenset({*STAGE_REASONS.values(), Reason.QUEUED, Reason.STARTING, Reason.RETRY_BACKOFF})
SUCCEEDED = frozenset({Reason.BUILT, Reason.CACHE_HIT})
FAILED = frozenset(Reason) - WORKING - SUCCEEDED - {Reason.SUSPENDED}
MAX_MESSAGE = 2000

_Truth = Literal["True", "False", "Unknown"]


def derive_conditions(
    reason: Reason,
    message: str,
    *,
    artifact: Artifact | None,
    generation: int,
    now: datetime,
    previous: Sequence[Condition] = (),
) -> list[Condition]:
    rows = [(kind, truth, reason.value, message[:MAX_MESSAGE]) for kind, truth in _truths(reason).items()]
    if artifact:
        rows.append(("ArtifactAvailable", "True", "Stored", artifact.uri))
    since = {(old.type, old.status): old.last_transition_time for old in previous}
    return [
        Condition(
            type=kind,
            status=truth,
            reason=why,
            message=text,
            last_transition_time=since.get((kind, truth), now.replace(microsecond=0)),
            observed_generation=generation,
        )
        for kind, truth, why, text in rows
    ]


def _truths(reason: Reason) -> dict[str, _Truth]:
    if reason in WORKING:
        return {"Ready": "Unknown", "Reconciling": "True"}
    if reason in SUCCEEDED:
        return {"Ready": "True", "Finished": "True"}
    if reason is Reason.SUSPENDED:
        return {"Ready": "False", "Suspended": "True"}
    return {"Ready": "False", "Stalled": "True", "Finished": "True"}
