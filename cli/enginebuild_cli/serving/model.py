"""What a server has to know of an artifact, from its manifest and a checkpoint's config.json."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from enginebuild_api.errors import BuildError
from enginebuild_api.hardware.gpus import look_up
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import read_shape
from enginebuild_api.protocol.manifest import MANIFEST_NAME, TOKENIZER_FOLDER, Manifest
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import Output
from enginebuild_api.resources.spec.build import Build, Lookahead, Speculative
from enginebuild_api.resources.spec.hardware import Parallelism
from enginebuild_builder.system.machine import SeenGpu
from enginebuild_builder.system.verify import NoManifestError, parse_manifest
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError, opened, reading
from enginebuild_cli.serving.splitting import chosen_layout, stored_block

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "*.tiktoken")


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    layout: Layout
    lookahead: Lookahead | None = None
    # A checkpoint's config.json, unless only its manifest was given.
    config: dict[str, Any] | None = None

    @property
    def is_engine(self) -> bool:
        return self.manifest.output is Output.TENSORRT_ENGINE

    def has(self, pattern: str) -> bool:
        return any(PurePosixPath("/", file.path).match(f"/{pattern}") for file in self.manifest.files)

    @property
    def has_code(self) -> bool:
        """Only a build with trustRemoteCode keeps any."""
        return self.has("*.py")

    @property
    def pages_context(self) -> bool:
        """Whether an engine can chunk a prompt and reuse the KV cache."""
        return bool(self.manifest.limits and self.manifest.limits.max_chunked_prompt_len)

    @property
    def needs_chunks(self) -> bool:
        limits = self.manifest.limits
        return bool(limits and (limits.max_chunked_prompt_len or 0) > limits.max_prompt_len)

    @property
    def gpu_product(self) -> str | None:
        """As a node's label spells it. The spec may have named a profile, and only it names a share of a GPU."""
        asked = self.manifest.resolved.gpu_product
        if (known := look_up(asked)) and (known.is_mig or known.is_shared):
            return asked
        return SeenGpu.parse(self.manifest.gpus[0]).product if self.manifest.gpus else asked

    def tokenizer_path(self, path: str) -> str:
        if not any(map(self.has, _VOCABULARIES)):
            raise NegativeVerdictError("the artifact has no tokenizer. Add one to the model's files and build again.")
        return f"{path}/{TOKENIZER_FOLDER}" if self.has(f"{TOKENIZER_FOLDER}/config.json") else path

    def warnings(self) -> list[str]:
        found = []
        if self.manifest.validation.result != "Passed":
            found.append("the artifact is unvalidated: nothing has checked its output.")
        if not self.is_engine and self.config is None and self.layout.world > 1:
            found.append(
                f"without config.json beside the manifest, nothing checks that the model splits as {self.layout}."
            )
        if self.has_code:
            found.append("the artifact has the model's own Python code, which a server that tokenizes will run.")
        if self.has("lora/*/*"):
            found.append("the adapters in lora/ are not preloaded: a request gets the base model unless it brings one.")
        return found


def read_model(artifact: Path, tensor: int | None, pipeline: int | None) -> Model:
    """From an artifact's folder, its manifest, or - for standard input."""
    path = artifact / MANIFEST_NAME if artifact.is_dir() else artifact
    try:
        with opened(str(path)) as file:
            manifest = parse_manifest(file.read())
    except NoManifestError as error:
        raise UnreadableInputError(str(error)) from None

    def beside(name: str) -> bytes | None:
        """Only the artifact's own: a manifest may have been saved anywhere."""
        with reading(other := path.parent / name):
            if str(path) == "-" or not other.is_file():
                return None
            data = other.read_bytes()
        listed = {file.path: file.sha256 for file in manifest.files}
        return data if listed.get(name) == hashlib.sha256(data).hexdigest() else None

    return model_of(manifest, beside, tensor, pipeline)


def model_of(
    manifest: Manifest, read: Callable[[str], bytes | None], tensor: int | None, pipeline: int | None
) -> Model:
    """Refuses what no server loads. `read` gives a file of the artifact. `tensor` and `pipeline` split a checkpoint."""
    if "diffusion" in manifest.inputs or "vae" in manifest.inputs:
        raise NegativeVerdictError(
            "this is a DiT, and neither trtllm-serve nor Triton's TensorRT-LLM backend runs one."
        )
    if manifest.output is Output.TENSORRT_CHECKPOINT:
        raise NegativeVerdictError(
            "a TensorRTCheckpoint is the input of trtllm-build, and no server runs it as it is. "
            "Set spec.output to TensorRTEngine or PyTorchCheckpoint."
        )
    if manifest.output is Output.PYTORCH_CHECKPOINT:
        return _checkpoint(manifest, read("config.json"), tensor, pipeline)
    if tensor or pipeline:
        raise UnreadableInputError("--tensor and --pipeline: an engine's layout is fixed. Leave them out.")
    return _engine(manifest)


def as_asked(manifest: Manifest, resolved: Resolved | None) -> Manifest:
    """Builds for other GPUs and layouts share a checkpoint, whose manifest has those of the first."""
    if manifest.output is not Output.PYTORCH_CHECKPOINT or not resolved:
        return manifest
    own = manifest.resolved.replace(ranks=resolved.ranks, gpu_product=resolved.gpu_product)
    if resolved.gpu_product == manifest.resolved.gpu_product:
        return manifest.replace(resolved=own)
    return manifest.replace(resolved=own, gpus=[])


def _checkpoint(manifest: Manifest, data: bytes | None, tensor: int | None, pipeline: int | None) -> Model:
    ranks = manifest.resolved.ranks or 1
    if data is None:
        return Model(manifest, Layout(tensor or max(ranks // (pipeline or 1), 1), pipeline or 1))
    try:
        shape = read_shape(config := json.loads(data))
    except (BuildError, ValueError) as error:
        raise UnreadableInputError(f"cannot read the artifact's config.json: {error}") from None
    return Model(manifest, chosen_layout(shape, stored_block(config), ranks, tensor, pipeline), config=config)


def _engine(manifest: Manifest) -> Model:
    inputs = manifest.inputs
    try:
        layout = Parallelism.model_validate(inputs.get("parallelism", {})).layout
        build = Build.model_validate(inputs.get("build", {}))
        lookahead = Speculative.model_validate(inputs["speculative"]).lookahead if "speculative" in inputs else None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UnreadableInputError(f"{MANIFEST_NAME}: from a later release ({where}: {first['msg']})") from None
    if not build.runs_in_executor:
        raise NegativeVerdictError(
            "the servers batch in flight, which this engine cannot. Build it with spec.build.plugins.attention, "
            "removeInputPadding and kvCacheType unset."
        )
    return Model(manifest, layout, lookahead)
