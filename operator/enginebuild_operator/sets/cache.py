"""The operator's memory of sets and their children, by the set's uid. It may lag; it never goes back in time."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from enginebuild_api.resource import API_VERSION, parse_resource
from enginebuild_api.sets import SET_KIND, EngineBuildSet
from enginebuild_api.sets.expansion import Member, expand
from enginebuild_operator.children import Body
from enginebuild_operator.sets.children import Child, owner_of, read_child


@dataclass(slots=True)
class StoredSet:
    body: Body
    # Kept for as long as the generation is, because every change of a child would expand the set again.
    members: list[Member] | None = None

    def expanded(self) -> tuple[EngineBuildSet, list[Member]]:
        """Without its status. Raises InvalidResourceError."""
        document = {"apiVersion": API_VERSION, "kind": SET_KIND, **self.body, "status": None}
        build_set = parse_resource(EngineBuildSet, document)
        self.members = self.members or expand(build_set)
        return build_set, self.members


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
            self.sets[key] = StoredSet(body, old.members if old and same_spec else None)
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
