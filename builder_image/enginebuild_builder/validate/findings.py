"""The checks so far. All ranks record the same ones, and agree on whether the next step can run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from enginebuild_api.protocol.checks import without_problems
from enginebuild_api.resources.results import Check, ValidationDetails
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.group import Group

_Item = TypeVar("_Item")


class UnrunnableError(Exception):
    """Raised on every rank at once."""


class Findings:
    def __init__(self, world: Group) -> None:
        self.checks: list[Check] = []
        self.details = ValidationDetails()
        self._world = world

    @contextmanager
    def step(self, check: str) -> Iterator[list[str]]:
        """The block lists the problems with which the artifact still runs, and raises ArtifactError for any other."""
        problems: list[str] = []
        is_fatal = False
        try:
            yield problems
        except ArtifactError as error:
            problems.append(str(error))
            is_fatal = True
        self.checks.append(without_problems(check, list(dict.fromkeys(self.from_all_ranks(problems)))))
        if any(self._world.collect(is_fatal)):
            raise UnrunnableError

    def from_all_ranks(self, items: list[_Item]) -> list[_Item]:
        return [item for found in self._world.collect(items) for item in found]
