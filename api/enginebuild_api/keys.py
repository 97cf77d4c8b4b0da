"""Hashes that name things in the workspace.

Settings are hashed without their defaults, so a field added in a later release leaves existing keys as they are.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from enginebuild_api.base import Record
from enginebuild_api.results import Resolved
from enginebuild_api.spec import EngineBuildSpec, Output

# Raise this when a fix changes the files that the same inputs give.
CONVERTER_REVISION = 1


def key_of(value: Any) -> str:
    return _sha256(value)[:32]


def files_digest(digests: Mapping[str, str]) -> str:
    """One digest for a set of files, from each file's name and digest."""
    return f"sha256:{_sha256(dict(digests))}"


def spec_key(spec: EngineBuildSpec) -> str:
    """Changes when an edit makes the running attempt's result the wrong one."""
    settings = _settings(spec)
    settings.pop("suspend", None)
    settings["run"] = [spec.run.image, spec.run.tensorrt_llm_version]
    return key_of(settings)


def artifact_inputs(spec: EngineBuildSpec, resolved: Resolved) -> dict[str, Any]:
    """All that determines the artifact's files. The model counts by its contents, not by its name."""
    inputs: dict[str, Any] = {
        "converter": CONVERTER_REVISION,
        "source": resolved.source_digest,
        "output": spec.output.value,
        "dtype": resolved.dtype,
        "parallelism": _settings(spec.parallelism),
        "gpusPerNode": spec.ranks_per_pod,
    }
    if spec.output is Output.TENSORRT_ENGINE:
        inputs["limits"] = resolved.limits and resolved.limits.dump()
        inputs["gpu"] = resolved.gpu_product
        inputs["image"] = resolved.image and resolved.image.rpartition("@")[2]
        inputs["tensorrtLlm"] = resolved.tensorrt_llm_version
    return inputs


def validation_key(spec: EngineBuildSpec) -> str:
    return key_of(_settings(spec.validation))


def _settings(record: Record) -> dict[str, Any]:
    return record.model_dump(mode="json", exclude_defaults=True)


def _sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
