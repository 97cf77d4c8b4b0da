"""Names and labels of a build's children."""

from enginebuild_api.hashing import key_of
from enginebuild_api.resources.build import API_VERSION, GROUP, Metadata

BUILD_LABEL = f"{GROUP}/build"
UID_LABEL = f"{GROUP}/build-uid"
ATTEMPT_LABEL = f"{GROUP}/attempt"
ROLE_LABEL = f"{GROUP}/role"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

PREPARE, LAUNCHER, WORKER, PUBLISH = "prepare", "launcher", "worker", "publish"
# The Job of a look-up belongs to no attempt. Its ATTEMPT_LABEL counts the look-ups.
REFRESH = "refresh"
CONTAINER = "builder"

# mpi-operator needs NAME-worker-N to be a DNS label, and accepts but never starts an MPIJob for which it is not.
_MAX_RUN_ID = 63 - len("-worker-1023")


def slug(name: str) -> str:
    """The name with no dots, starting with a letter."""
    return (name if name[0].isalpha() else f"b{name}").replace(".", "-")


def run_id(metadata: Metadata, attempt: int) -> str:
    """Also the MPIJob's name. The hash keeps apart names that shorten alike, and a build from its re-created self."""
    suffix = f"-{key_of([metadata.namespace, metadata.name, metadata.uid])[:8]}-{attempt}"
    return slug(metadata.name)[: _MAX_RUN_ID - len(suffix)].rstrip("-") + suffix


def job_name(run: str, role: str) -> str:
    return run if role == LAUNCHER else f"{run}-{role}"


def owner_reference(kind: str, owner: Metadata) -> dict[str, object]:
    reference: dict[str, object] = {"apiVersion": API_VERSION, "kind": kind, "name": owner.name, "uid": owner.uid}
    return reference | {"controller": True, "blockOwnerDeletion": True}


def labels(metadata: Metadata, attempt: int, role: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/managed-by": "enginebuild",
        BUILD_LABEL: metadata.name[:63].rstrip("-."),
        UID_LABEL: metadata.uid or "",
        ATTEMPT_LABEL: str(attempt),
        ROLE_LABEL: role,
    }
