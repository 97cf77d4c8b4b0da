"""manifest.json: the only sign that an artifact is complete."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from enginebuild_api.base import Record
from enginebuild_api.keys import files_digest
from enginebuild_api.results import EngineLimits, Metrics, Resolved, ValidationResult
from enginebuild_api.spec import Output

MANIFEST_NAME = "manifest.json"
# In an engine: the tokenizer with the model's Hugging Face config.json.
TOKENIZER_FOLDER = "tokenizer"


class FileEntry(Record):
    path: str
    size: int
    sha256: str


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
    files: list[FileEntry]
    warnings: list[str] = Field(default_factory=list)
    # Of the attempt that stored it.
    metrics: Metrics = Field(default_factory=Metrics)
    # The latest.
    validation: ValidationResult
    # Every validation that these files have passed, by a hash of its settings.
    passes: dict[str, ValidationResult] = Field(default_factory=dict)

    @property
    def digest(self) -> str:
        return files_digest({file.path: file.sha256 for file in self.files})
