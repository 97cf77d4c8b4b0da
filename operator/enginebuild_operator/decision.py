"""What reconcile returns."""

from dataclasses import dataclass

from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_operator.children import Job, Observed
from enginebuild_operator.pods import Manifest


@dataclass(frozen=True, slots=True)
class Plan:
    """Carried out in the order of its fields.

    The status goes first, and only onto the version of the build that it was made from. So every job is on record
    before it exists, every result is on record before its pod goes, and a stop between any two writes loses nothing.
    """

    status: EngineBuildStatus
    delete: tuple[Job, ...] = ()
    create: Manifest | None = None
    requeue_after: float | None = None


class NeedsFreshRead(Exception):
    """The next step rests on something being absent, which a cache cannot show. Never raised for a fresh read."""


def require_fresh(observed: Observed) -> None:
    if not observed.fresh:
        raise NeedsFreshRead
