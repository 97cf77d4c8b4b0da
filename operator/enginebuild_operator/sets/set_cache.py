"""The operator's cache of sets and their children, by the set's uid. It may lag, but ignores older versions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from enginebuild_api.resources.build import API_VERSION, InvalidResourceError, Metadata, parse_resource
from enginebuild_api.resources.sets import SET_KIND, EngineBuildSet
from enginebuild_api.resources.sets.expansion import Member, expand
from enginebuild_operator.children import Body
from enginebuild_operator.sets.children import Child, owner_of, read_child


class Expansion:
    """What one generation of a set stands for. That can take seconds to work out, so it is done in steps, and kept."""

    def __init__(self, body: Body) -> None:
        self._body: Body | None = body
        self._unchecked: list[Member] = []
        # The set and its members, or else its problems.
        self.outcome: tuple[EngineBuildSet, list[Member]] | list[str] = []

    @property
    def done(self) -> bool:
        return not (self._body or self._unchecked)

    def step(self) -> None:
        if not self._body:
            member = self._unchecked[-1]
            _ = member.problems, member.digest  # Both are kept by the member.
            self._unchecked.pop()
            return
        try:
            document = {"apiVersion": API_VERSION, "kind": SET_KIND, **self._body, "status": None}
            build_set = parse_resource(EngineBuildSet, document)
            members = expand(build_set)
            self.outcome, self._unchecked = (build_set, members), list(members)
        except InvalidResourceError as error:
            self.outcome = error.problems
        self._body = None


@dataclass(frozen=True, slots=True)
class StoredSet:
    body: Body
    expansion: Expansion

    def expanded(self) -> tuple[EngineBuildSet, list[Member]]:
        """Without its status. Takes whatever steps are left. Raises InvalidResourceError."""
        while not self.expansion.done:
            self.expansion.step()
        if isinstance(self.expansion.outcome, list):
            raise InvalidResourceError(self.expansion.outcome)
        build_set, members = self.expansion.outcome
        return build_set.replace(metadata=Metadata.model_validate(self.body["metadata"])), members


class SetCache:
    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self.sets: dict[str, StoredSet] = {}
        self._children: dict[str, dict[str, Child]] = {}
        # The kind, resource version and set of each object, by its uid.
        self._seen: dict[str, tuple[str, int, str]] = {}

    def children(self, key: str) -> dict[str, Child]:
        """By name. An owner reference from another namespace counts for nothing."""
        namespace = self.sets[key].body["metadata"]["namespace"]
        return {child.name: child for child in self._children.get(key, {}).values() if child.namespace == namespace}

    def put(self, kind: str, body: Body) -> None:
        uid, version = body["metadata"]["uid"], int(body["metadata"]["resourceVersion"])
        key, seen = uid if kind == SET_KIND else owner_of(body), self._seen.get(uid)
        if seen and seen[1] >= version:
            return
        if seen and seen[2] != key:
            self.remove(uid)
        if not key:
            return
        self._seen[uid] = kind, version, key
        if kind == SET_KIND:
            old = self.sets.get(key)
            same_spec = old and old.body["metadata"]["generation"] == body["metadata"]["generation"]
            self.sets[key] = StoredSet(body, old.expansion if old and same_spec else Expansion(body))
        else:
            family, child = self._children.setdefault(key, {}), read_child(body)
            if family.get(uid) == child:
                return
            family[uid] = child
        self._on_change(key)

    def drop(self, kind: str, body: Body) -> None:
        self.remove(body["metadata"]["uid"])

    def remove(self, uid: str) -> None:
        if seen := self._seen.pop(uid, None):
            key = seen[2]
            self.sets.pop(uid, None)
            if self._children.get(key, {}).pop(uid, None) and not self._children[key]:
                del self._children[key]
            self._on_change(key)

    def keep_only(self, kind: str, uids: Collection[str], version: int) -> None:
        """Forgets what a listing at that version lacks."""
        for uid, (its_kind, its_version, _) in list(self._seen.items()):
            if its_kind == kind and its_version <= version and uid not in uids:
                self.remove(uid)
