"""The operator's cache of builds and their children, by the build's uid. It may lag, but ignores older versions."""

import json
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from enginebuild_api.resources.build import KIND, REFRESH_ANNOTATION, RETRY_ANNOTATION
from enginebuild_operator.admission import Ledger, seat_of
from enginebuild_operator.children import Body, Child, read_child
from enginebuild_operator.naming import UID_LABEL

_DELETIONS_KEPT = 1024


@dataclass(frozen=True, slots=True, weakref_slot=True)
class StoredBuild:
    namespace: str
    name: str
    ready_reason: str | None
    # As JSON, which is a tenth of the size of the objects that it parses to.
    text: str

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.text)
        return document


@dataclass(frozen=True, slots=True)
class _Entry:
    kind: str
    version: int
    value: StoredBuild | Child


class Cache:
    def __init__(self, on_change: Callable[[str], None], ledger: Ledger | None = None) -> None:
        self._on_change = on_change
        self.ledger = ledger or Ledger()
        self._families: dict[str, dict[str, _Entry]] = {}
        # The version of the latest deletions, by uid. The answer to a call can arrive after its object's deletion.
        self._deleted: OrderedDict[str, int] = OrderedDict()

    def build(self, key: str) -> StoredBuild | None:
        entry = self._families.get(key, {}).get(key)
        return entry.value if entry and isinstance(entry.value, StoredBuild) else None

    def builds(self) -> Iterator[StoredBuild]:
        return filter(None, map(self.build, self.all_keys()))

    def all_keys(self) -> list[str]:
        return list(self._families)

    def children(self, key: str) -> list[Child]:
        """Anyone can copy a label, so only those in the build's own namespace count."""
        build, values = self.build(key), [entry.value for entry in self._families.get(key, {}).values()]
        return [item for item in values if isinstance(item, Child) and (not build or item.namespace == build.namespace)]

    def put(self, kind: str, body: Body, *, notify: bool = True) -> None:
        key, metadata = key_of(kind, body), body["metadata"]
        old, version = self._families.get(key, {}).get(metadata["uid"]), int(metadata["resourceVersion"])
        if version <= (old.version if old else self._deleted.get(metadata["uid"], -1)):
            return
        value = _store(body) if kind == KIND else read_child(kind, body)
        self._families.setdefault(key, {})[metadata["uid"]] = _Entry(kind, version, value)
        if kind == KIND:
            seat = None if "deletionTimestamp" in metadata else seat_of(metadata, body.get("status") or {})
            self.ledger.put(key, seat)
        if notify and not (old and old.value == value):
            self._on_change(key)

    def drop(self, kind: str, body: Body) -> None:
        uid = body["metadata"]["uid"]
        self._deleted[uid] = int(body["metadata"]["resourceVersion"])
        if len(self._deleted) > _DELETIONS_KEPT:
            self._deleted.popitem(last=False)
        self.remove(key_of(kind, body), uid)

    def remove(self, key: str, uid: str) -> None:
        if uid == key:
            self.ledger.put(key, None)
        family = self._families.get(key, {})
        if family.pop(uid, None):
            if not family:
                del self._families[key]
            self._on_change(key)

    def keep_only(self, kind: str, uids: Collection[str], version: int, key: str | None = None) -> None:
        """Forgets what a listing at that version lacks. A watch that has to start over reports no deletions."""
        for family_key in [key] if key else list(self._families):
            for uid, entry in list(self._families.get(family_key, {}).items()):
                if entry.kind == kind and entry.version <= version and uid not in uids:
                    self.remove(family_key, uid)


def key_of(kind: str, body: Body) -> str:
    metadata = body["metadata"]
    return str(metadata["uid"] if kind == KIND else metadata["labels"][UID_LABEL])


def _store(body: Body) -> StoredBuild:
    metadata, status = body["metadata"], body.get("status") or {}
    kept = ("name", "namespace", "uid", "generation", "resourceVersion", "deletionTimestamp")
    document: dict[str, Any] = {
        "metadata": {field: metadata[field] for field in kept if field in metadata},
        "spec": body.get("spec"),
        "status": status,
    }
    annotations = metadata.get("annotations") or {}
    if requests := {name: annotations[name] for name in (RETRY_ANNOTATION, REFRESH_ANNOTATION) if name in annotations}:
        document["metadata"]["annotations"] = requests
    reason = next((item["reason"] for item in status.get("conditions") or [] if item["type"] == "Ready"), None)
    return StoredBuild(metadata["namespace"], metadata["name"], reason, json.dumps(document, separators=(",", ":")))
