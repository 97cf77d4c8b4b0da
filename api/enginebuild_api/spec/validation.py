"""What an artifact must show before it is Ready."""

from pydantic import Field

from enginebuild_api.base import Input


class Validation(Input):
    skip: bool = Field(
        False, description="Run no check. The status and the manifest say that the artifact is unvalidated."
    )
