"""manifest.json: the only sign that an artifact is complete."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.choices import Choices
from enginebuild_api.protocol.keys import GATE_REVISION
from enginebuild_api.records import Record
from enginebuild_api.resources.results import EngineLimits, Metrics, Resolved, ValidationResult
from enginebuild_api.resources.spec import Output

MANIFEST_NAME = "manifest.json"
# In an engine: the tokenizer with the model's Hugging Face config.json.
TOKENIZER_FOLDER = "tokenizer"
# In a DiT's artifact.
VAE_ONNX_NAME = "vae_decoder.onnx"
VAE_PLAN_NAME = "vae_decoder.plan"
SAMPLE_NAME = "sample.png"


class FileEntry(Record):
    path: str
    size: int
    sha256: str


def digest_of(files: Iterable[FileEntry]) -> str:
    return files_digest({file.path: file.sha256 for file in files})


class Manifest(Record):
    version: Literal[1] = 1
    output: Output
    created_at: datetime
    # What the key is a hash of.
    inputs: dict[str, Any]
    resolved: Resolved
    tools: dict[str, str]
    gpus: list[str] = Field(default_factory=list)
    limits: EngineLimits | None = None
    # For each layer, as a pattern that repeats. An engine has to be told them when it is loaded.
    attention_windows: list[int] | None = None
    quantization: Choices | None = None
    files: list[FileEntry]
    # `digest` when the manifest was written. Those of the first release have none.
    files_digest: str | None = None
    # The source's files and folders that were not carried over.
    left_out: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    # Of the attempt that stored it.
    metrics: Metrics = Field(default_factory=Metrics)
    # The latest validation.
    validation: ValidationResult
    # GATE_REVISION when that validation ran.
    gate_revision: int = 1
    # Every validation that these files have passed, by a hash of the files, the gate's revision and the settings.
    passes: dict[str, ValidationResult] = Field(default_factory=dict)

    @property
    def digest(self) -> str:
        return digest_of(self.files)

    @property
    def validated(self) -> bool:
        """Whether these files have passed the current GATE_REVISION."""
        tied = (self.gate_revision, self.files_digest) == (GATE_REVISION, self.digest)
        return tied and self.validation.result == "Passed"

    @property
    def lost_entries(self) -> bool:
        """Whether `files` is no longer the list that was written."""
        if self.files_digest:
            return self.files_digest != self.digest
        if "converter" not in self.inputs:
            return False
        return self.inputs["converter"] != 1 or not self._essential_names() <= {file.path for file in self.files}

    def _essential_names(self) -> set[str]:
        """What the rest of a manifest of the first release shows that it must have listed."""
        split, is_dit = self.inputs.get("parallelism", {}), "vae" in self.inputs
        if self.output is Output.TENSORRT_ENGINE:
            names = [f"rank{rank}.engine" for rank in range(self.resolved.ranks or 1)] + [VAE_PLAN_NAME] * is_dit
        elif self.output is Output.TENSORRT_CHECKPOINT:
            shards = split.get("tensor", 1) * split.get("pipeline", 1)
            names = [f"rank{shard}.safetensors" for shard in range(shards)] + [VAE_ONNX_NAME] * is_dit
        else:
            found = (re.fullmatch(r"model-\d{5}-of-(\d{5})\.safetensors", file.path) for file in self.files)
            count = max((int(match[1]) for match in found if match), default=0)
            names = [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]
            names.append("model.safetensors.index.json" if count else "model.safetensors")
        return {"config.json", *names}
