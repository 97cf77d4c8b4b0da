"""What a server has to know of an artifact, from its manifest alone."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from enginebuild_api.hardware.gpus import look_up
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.protocol.manifest import MANIFEST_NAME, TOKENIZER_FOLDER, Manifest
from enginebuild_api.resources.spec import Output
from enginebuild_api.resources.spec.build import Build, Lookahead, Speculative
from enginebuild_api.resources.spec.hardware import Parallelism
from enginebuild_builder.system.machine import SeenGpu
from enginebuild_builder.system.verify import NoManifestError, parse_manifest
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError, opened

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "*.tiktoken")


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    layout: Layout
    lookahead: Lookahead | None = None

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
        return SeenGpu.parse(self.manifest.gpus[0]).product if self.manifest.gpus else None

    def tokenizer_path(self, path: str) -> str:
        if not any(map(self.has, _VOCABULARIES)):
            raise NegativeVerdictError("the artifact has no tokenizer. Add one to the model's files and build again.")
        return f"{path}/{TOKENIZER_FOLDER}" if self.has(f"{TOKENIZER_FOLDER}/config.json") else path

    def warnings(self) -> list[str]:
        found = []
        if self.manifest.validation.result != "Passed":
            found.append("the artifact is unvalidated: nothing has checked its output.")
        if self.has_code:
            found.append("the artifact has the model's own Python code, which a server that tokenizes will run.")
        if self.has("lora/*/*"):
            found.append("the adapters in lora/ are not preloaded: a request gets the base model unless it brings one.")
        return found


def read_model(artifact: Path, tensor: int | None, pipeline: int | None) -> Model:
    """Refuses what no server loads. `tensor` and `pipeline` split a checkpoint."""
    try:
        with opened(str(artifact / MANIFEST_NAME if artifact.is_dir() else artifact)) as file:
            manifest = parse_manifest(file.read())
    except NoManifestError as error:
        raise UnreadableInputError(str(error)) from None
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
        stages = pipeline or 1
        return Model(manifest, Layout(tensor or max((manifest.resolved.ranks or 1) // stages, 1), stages, 1))
    if tensor or pipeline:
        raise UnreadableInputError("--tensor and --pipeline: an engine's layout is fixed. Leave them out.")
    return _engine(manifest)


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
