"""How stored results are reused."""

from pydantic import Field

from enginebuild_api.records import Input


class Cache(Input):
    rebuild: str | None = Field(
        None,
        min_length=1,
        max_length=63,
        description="Any text. A new value converts and builds afresh, once, and leaves the stored artifact in place.",
    )
    full_hash: bool = Field(
        False, description="Hash the sources and stored results again, even where their sizes and times are unchanged."
    )
