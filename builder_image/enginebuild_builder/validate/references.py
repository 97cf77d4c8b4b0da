"""The source's results, each computed once and kept in the workspace under a key of its inputs."""

import hashlib
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.job import Job

# Raise this when a fix changes the results that the same inputs give.
_REVISION = 4
_DIGEST = "sha256"


def cached_result(job: Job, inputs: object, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """`inputs` is all that decides the result apart from the source. A failure to store it is ignored."""
    source = [each.digest for each in job.weight_inputs]
    if not all(source):
        return compute()
    key = key_of([_REVISION, *source, job.spec.model.trust_remote_code, inputs])
    path = Path(job.new_references_dir or job.references_dir, key)
    for known in (Path(job.references_dir, key), path):
        with suppress(OSError, SafetensorError, KeyError):
            stored = load_file(known)
            if torch.equal(stored.pop(_DIGEST), _digest(key, stored)):
                with suppress(OSError):
                    os.utime(known)
                return stored
    result = compute()
    private = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    with suppress(OSError, SafetensorError):
        path.parent.mkdir(exist_ok=True)
        try:
            save_file({**result, _DIGEST: _digest(key, result)}, private)
            private.chmod(0o644)
            private.replace(path)
        finally:
            private.unlink(missing_ok=True)
    return result


def _digest(key: str, tensors: Mapping[str, Tensor]) -> Tensor:
    digest = hashlib.sha256(key.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
