"""What the operator asks of a look-up of the sources, and what that answers."""

from typing import Literal

from enginebuild_api.records import Record


class LookUp(Record):
    # The attempt whose sources these are compared with.
    run_id: str
    # What the look-up before this one saw of a change.
    seen: str | None = None
    # Someone asked for it, and so says that the writing is done.
    asked: bool = False


class Sighting(Record):
    result: Literal["Unchanged", "Settling", "Incomplete", "Changed"]
    message: str
    seen: str | None = None
