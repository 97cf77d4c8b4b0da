"""Hashes that name things in the workspace.

Settings are hashed without their defaults, so a field added in a later release leaves existing keys as they are.
"""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.hashing import key_of
from enginebuild_api.models.families import family_of
from enginebuild_api.records import Record
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import (
    CALIBRATION_DATA,
    EVALUATION_DATA,
    MERGED,
    MODEL,
    QUESTIONS,
    VAE,
    EngineBuildSpec,
)
from enginebuild_api.resources.spec.limits import MAX_TOKENS

# Raise one of these when a fix changes the files that the same inputs give.
CONVERTER_REVISION = 2
DIT_CONVERTER_REVISION = 1
# Raise this when validation may refuse what it passed before.
GATE_REVISION = 4
# These choose the questions, which count by their digest.
_QUESTION_FILES = ("huggingFace", "volume", "s3", "file", "questionColumn", "choicesColumn", "answerColumn", "samples")


def spec_key(spec: EngineBuildSpec) -> str:
    """Changes when an edit makes the running attempt's result the wrong one."""
    settings = _settings(spec, "suspend", "publish", "refresh")
    settings["run"] = [spec.run.image, spec.run.tensorrt_llm_version]
    return key_of(settings | ({"pin": spec.refresh.pin} if spec.refresh.pin else {}))


def origin_key(spec: EngineBuildSpec) -> str:
    """Stays while the spec names the same model, at whatever revision."""
    hub, volume, s3 = spec.model.hugging_face, spec.model.volume, spec.model.s3
    return key_of([hub and hub.repo, volume and volume.dump(), s3 and s3.uri])[:12]


def publish_key(spec: EngineBuildSpec) -> str | None:
    return key_of(_settings(spec.publish))[:12] if spec.publish else None


def converter_revision(spec: EngineBuildSpec) -> int:
    return DIT_CONVERTER_REVISION if spec.diffusion else CONVERTER_REVISION


def checkpoint_inputs(spec: EngineBuildSpec, resolved: Resolved, digests: Mapping[str, str]) -> dict[str, Any]:
    """All that determines what convert writes. `digests` has each input's contents by field: names never count."""
    quantized = spec.quantization.enabled
    inputs = {
        "converter": converter_revision(spec),
        "source": digests.get(MODEL),
        "merged": spec.merges and digests.get(MERGED),
        "dtype": resolved.dtype,
        "parallelism": spec.has_rank_files and _settings(spec.parallelism),
        "gpusPerNode": spec.has_rank_files and spec.gpus_per_node,
        "quantization": quantized and _settings(spec.quantization, "calibration", "algorithm"),
        "gptq": spec.uses_gptq,
        # The checks decide which formats are chosen.
        "budget": spec.quantization.is_auto and _validation_inputs(spec, digests),
        # They follow the GPU's profile, which can change under the same name.
        "formats": resolved.auto_formats,
        "calibration": spec.calibrated
        and [digests.get(CALIBRATION_DATA), _settings(spec.quantization.calibration, "dataset", "samples")],
        # Our own converter gives the same bytes anywhere. A library's arithmetic depends on its version and the GPU.
        "convertedBy": (quantized or not family_of(resolved.architecture or "").native) and _toolchain(resolved),
        "diffusion": spec.diffusion and _settings(spec.diffusion, "checkpointFile", "vae", "vaeBatchSize"),
        "vae": digests.get(VAE),
        # A DiT calibrates on its own samples, so no rows stand for their number.
        "ditSamples": spec.diffusion and quantized and spec.quantization.calibration.samples,
        "rebuild": spec.cache.rebuild,
    }
    return {name: value for name, value in inputs.items() if value}


def artifact_inputs(spec: EngineBuildSpec, resolved: Resolved, digests: Mapping[str, str]) -> dict[str, Any]:
    """All that determines the artifact's files."""
    inputs: dict[str, Any] = {
        "output": spec.output.value,
        "adapters": [digests.get(field) for field in spec.adapters()],
        # The same files give another artifact where their `auto_map` names code in another repository.
        "code": spec.model.trust_remote_code and not spec.diffusion,
    }
    if spec.is_engine:
        fmha = spec.build.context_fmha.replace(fp32_accumulation=False)
        inputs |= {
            "limits": resolved.limits and resolved.limits.dump(),
            "build": _settings(spec.build.replace(context_fmha=fmha), "timingCache"),
            "speculative": spec.speculative and spec.speculative.dump(),
            "lora": spec.served_lora and _settings(spec.served_lora, "adapters"),
            "vaeBatchSize": spec.diffusion and spec.diffusion.vae_batch_size,
            "builtBy": _toolchain(resolved),
        }
    return checkpoint_inputs(spec, resolved, digests) | {name: value for name, value in inputs.items() if value}


def timing_cache_key(resolved: Resolved) -> str:
    return key_of(_toolchain(resolved))


def validation_key(spec: EngineBuildSpec, digests: Mapping[str, str]) -> str:
    """Changes when a stored artifact must be validated again."""
    return key_of(_validation_inputs(spec, digests) | {"gate": GATE_REVISION})


def _validation_inputs(spec: EngineBuildSpec, digests: Mapping[str, str]) -> dict[str, Any]:
    settings = _settings(spec.validation, "dataset")
    settings["data"] = digests.get(EVALUATION_DATA)
    if questions := spec.validation.questions:
        settings["questions"] = [digests.get(QUESTIONS), _settings(questions, *_QUESTION_FILES)]
    if EVALUATION_DATA in digests:
        # For a checkpoint, neither follows from the artifact's key.
        settings["scored"] = [spec.scored_tokens, spec.longest_scored_row(MAX_TOKENS)]
    settings["fp32Accumulation"] = spec.build.context_fmha.fp32_accumulation
    return settings


def _toolchain(resolved: Resolved) -> dict[str, str | None]:
    return {
        "gpu": resolved.gpu_product,
        "image": resolved.image and resolved.image.rpartition("@")[2],
        "tensorrtLlm": resolved.tensorrt_llm_version,
        "modelopt": resolved.modelopt_version,
    } | ({"imageScope": resolved.image_scope} if resolved.image_scope else {})


def _settings(record: Record, *without: str) -> dict[str, Any]:
    settings = record.model_dump(mode="json", exclude_defaults=True)
    return {name: value for name, value in settings.items() if name not in without}
