"""What ModelOpt and our writers can quantize, and into which output."""

import re
from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.formats import FORMATS, INT8, NVFP4, Format
from enginebuild_api.models.families import architectures
from enginebuild_api.models.family import EMBEDDING, HEAD, LAYERS
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.mixture import formats_in_use
from enginebuild_api.planning.quantized import is_excluded
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.preflight.fixes import as_pytorch, field_of
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_FORMAT, _EXCLUDED = "spec.quantization.format", "spec.quantization.excludeModules"
# The oldest that works, which is also the one in TensorRT-LLM's 1.2.1 image.
_OLDEST = (0, 37)
_NEWER = (0, 49)

VERSION = Rule(
    "modelopt-version",
    _FORMAT,
    "certain",
    "ModelOpt is 0.37 or later. Before 0.49 it needs a GPU for nvfp4 with algorithm max.",
    Reason.VERSION_MISMATCH,
    waivable=False,
)
OUTPUT = Rule(
    "quantized-output",
    "spec.output",
    "certain",
    "Quantized rank files are for the native families. A PyTorchCheckpoint has no int8_sq or INT8 KV cache.",
    waivable=False,
)
EXPERTS = Rule(
    "expert-format",
    _FORMAT,
    "certain",
    "Rank files with experts are not int8_sq, nvfp4 or w4a8_awq, which TensorRT-LLM 1.2.1 cannot load from them.",
    waivable=False,
)
KV_CACHE = Rule(
    "kv-cache-model",
    "spec.quantization.kvCache",
    "inferred",
    "An FP8 KV cache is not on a family whose keys have large outliers.",
)
EXCLUSIONS = Rule(
    "excluded-modules",
    _EXCLUDED,
    "certain",
    "Each pattern matches, modules that the runtime joins go together, and pipeline stages are alike.",
    waivable=False,
)


def check_modelopt(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    if spec.quantization.enabled:
        yield from _check_version(spec, facts)
        yield from _check_output(spec, facts)
        yield from _check_kv_cache(spec, facts.shape)
        if facts.shape.family.standard and spec.quantization.exclude_modules:
            yield from _check_exclusions(spec, facts.shape)


def _check_version(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    named = facts.modelopt_version or ("0.37" if (facts.tensorrt_llm_version or "").startswith("1.2.") else "")
    version = tuple(map(int, re.findall(r"\d+", named)[:2]))
    newer = "Use a builder image with ModelOpt 0.49."
    if not version or version >= _NEWER:
        return
    if version < _OLDEST:
        yield VERSION.finding(f"ModelOpt {named} is too old.", newer)
    elif not (spec.gpus or spec.uses_gptq) and (nvfp4 := FORMATS["nvfp4"]) in formats_in_use(spec, facts.shape, None):
        message = f"ModelOpt {named} makes nvfp4 only on a GPU."
        yield VERSION.finding(message, f"Set gpu.product. Or: {newer}", field=field_of(spec, nvfp4))


def _check_kv_cache(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    if spec.quantization.kv_cache == "fp8" and shape.family.key_outliers:
        message = (
            f"The keys of {shape.architecture} have large outliers, and reused FP8 blocks have given wrong output."
        )
        yield KV_CACHE.finding(message, fixes=[setting("quantization.kvCache", "none")])


def _check_output(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape = facts.shape
    if spec.output is Output.PYTORCH_CHECKPOINT and not spec.quantization.scheme.pytorch_backend:
        gpu = facts.gpu(spec.gpu.product)
        formats = ("int8_wo", "fp8") if gpu and gpu.sm < 89 else ("fp8", "int8_wo")
        yield OUTPUT.finding(
            "TensorRT-LLM cannot load a PyTorchCheckpoint with INT8 activations. It loads fp8 and int8_wo, and int8_sq "
            "as rank files.",
            "Use one of those.",
            fixes=[setting("quantization.format", name) for name in formats],
            field=_FORMAT,
        )
    if spec.has_rank_files:
        if not shape.family.standard or shape.residual_mlp:
            yield OUTPUT.finding(
                f"{shape.architecture} cannot be quantized into rank files.",
                f"Use no quantization, or one of {', '.join(architectures(lambda family: family.standard))}.",
                fixes=[*as_pytorch(shape), setting("quantization", None)],
            )
        elif shape.experts and (why := _why_not_for_experts(spec.quantization.scheme)):
            message = f"Rank files cannot hold experts as {spec.quantization.format}: TensorRT-LLM 1.2.1 {why}."
            formats = ("fp8", "int8_wo") if spec.quantization.scheme.inputs is INT8 else ("int4_awq", "fp8")
            fixes = [*(setting("quantization.format", name) for name in formats), *as_pytorch(shape)]
            yield EXPERTS.finding(message, "Use fp8, int8_wo, int4_awq or int4_wo.", fixes=fixes)
    elif spec.quantization.kv_cache == "int8":
        yield OUTPUT.finding(
            "A PyTorchCheckpoint cannot have an INT8 KV cache.",
            "Use an FP8 KV cache, or none.",
            fixes=[setting("quantization.kvCache", kind) for kind in ("fp8", "none")],
            field="spec.quantization.kvCache",
        )


def _why_not_for_experts(scheme: Format) -> str | None:
    if scheme.inputs is INT8:
        return "has no layer for experts with INT8 activations"
    if scheme.weights is NVFP4:
        return "reads block scales only for single matrices"
    return "applies their second weight scale along the wrong axis" if scheme.widened else None


def _check_exclusions(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    patterns, layout = spec.quantization.exclude_modules, spec.parallelism.layout
    joined = shape.family.joined(shape.experts)
    groups = [[f"{LAYERS}.{layer}.{name}" for name in names] for layer in range(shape.layers) for names in joined]
    routers = [name for module in shape.family.modules if module.router for name in module.parts]
    known = [HEAD, EMBEDDING, *(f"{LAYERS}.{layer}.{name}" for layer in range(shape.layers) for name in routers)]
    known += [name for names in groups for name in names]
    if idle := next((each for each in patterns if not any(is_excluded(name, [each]) for name in known)), None):
        yield EXCLUSIONS.finding(f"{idle} matches no linear module.", f"Use names such as {known[-1]} or *.self_attn.")
    excluded = [{is_excluded(name, patterns) for name in names} for names in groups]
    if split := next((names for names, kinds in zip(groups, excluded, strict=True) if len(kinds) > 1), None):
        named = ", ".join(split[:3]) + f" and {len(split) - 3} more" * (len(split) > 3)
        yield EXCLUSIONS.finding(f"The runtime joins {named} into one.", "Exclude all of them or none.")
    elif spec.has_rank_files:
        stages = [layout.layers_of(stage, shape.layers) for stage in range(layout.pipeline)]
        kinds = [excluded[layers.start * len(joined) : layers.stop * len(joined)] for layers in stages]
        if any(stage != kinds[0][: len(stage)] for stage in kinds):
            yield EXCLUSIONS.finding(
                "Pipeline stages number their layers from 0 and share one list of exclusions, so they cannot differ.",
                "Exclude the same modules in every layer, or set parallelism.pipeline to 1.",
            )
