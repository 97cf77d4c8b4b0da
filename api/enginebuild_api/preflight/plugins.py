"""Options of an engine that exclude each other, or that TensorRT-LLM would quietly change."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.formats import FORMATS
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.quantized import is_excluded
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.planning.trtllm_build import paged_context_fmha
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import as_pytorch
from enginebuild_api.resources.spec import EngineBuildSpec

_PLUGINS, _FMHA = "spec.build.plugins", "spec.build.contextFmha"

HEAD_SIZE = Rule(
    "head-size",
    "spec.model",
    "certain",
    "The attention plugin has a kernel for the head size.",
    Reason.UNSUPPORTED_MODEL,
)
PLUGIN_DTYPE = Rule("plugin-dtype", _PLUGINS, "inferred", "A plugin's type is the model's dtype.")
PLUGIN_FORMAT = Rule("plugin-format", _PLUGINS, "inferred", "An FP8 or NVFP4 plugin has weights of that format.")
GEMM_PLUGIN = Rule(
    "gemm-plugin",
    f"{_PLUGINS}.gemm",
    "inferred",
    "In bfloat16, a family that is tested only with the GEMM plugin has it.",
)
MOE_PLUGIN = Rule(
    "moe-plugin", f"{_PLUGINS}.moe", "certain", "Experts with integer weights have the mixture-of-experts plugin."
)
FUSED_MLP = Rule("swiglu-fused-mlp", "spec.build.fusedMlp", "certain", "A SwiGLU plugin has the fused MLP.")
ATTENTION_PLUGIN = Rule(
    "attention-plugin",
    f"{_PLUGINS}.attention",
    "inferred",
    "Packed input, a paged KV cache and a model of more than 46,340 positions have the attention plugin.",
)
CONTEXT_PADDING = Rule("context-padding", "spec.build.removeInputPadding", "certain", "CP has packed input.")
PROFILES = Rule("multiple-profiles", "spec.build.optNumTokens", "certain", "multipleProfiles excludes optNumTokens.")
BLOCK = Rule("tokens-per-block", "spec.build.tokensPerBlock", "certain", "A KV cache block is a power of two.")
PAGED_FMHA = Rule(
    "paged-fmha",
    f"{_FMHA}.paged",
    "advice",
    "Paged context attention is not asked for where it is turned off (INT8 KV cache, no FMHA) or untried (CP).",
)
FP8_FMHA = Rule("fp8-fmha", f"{_FMHA}.fp8", "advice", "FP8 context attention has FP8 activations and an FP8 KV cache.")
FP8_FMHA_OUTPUT = Rule(
    "fp8-fmha-output",
    "spec.quantization.excludeModules",
    "certain",
    "No o_proj is excluded where FP8 context attention is on, since it takes that layer's input scale.",
)
REDUCE_FUSION = Rule(
    "reduce-fusion", "spec.build.reduceFusion", "advice", "reduceFusion has TP, and a family that takes it."
)

_HEAD_SIZES = (32, 48, 64, 72, 80, 96, 104, 112, 128, 144, 160, 192, 224, 256)
_FP8_ACTIVATIONS = [name for name, each in FORMATS.items() if each.inputs and each.inputs.float_bits]


def check_options(spec: EngineBuildSpec) -> Iterator[Finding]:
    build, plugins = spec.build, spec.build.plugins
    if build.fused_mlp is False and "fp8" in (plugins.gemm_swiglu, plugins.low_latency_gemm_swiglu):
        yield FUSED_MLP.finding("A SwiGLU plugin needs the fused MLP.", fixes=[setting("build.fusedMlp", True)])
    if not build.has_attention_plugin and (build.packs_input or build.kv_cache == "paged"):
        message = "Without it, an engine can neither remove input padding nor page its KV cache."
        yield ATTENTION_PLUGIN.finding(message, fixes=[setting("build.plugins.attention", "auto")])
    if spec.parallelism.context > 1 and not build.packs_input:
        fixes = [setting("build.removeInputPadding", True), setting("parallelism.context", 1)]
        yield CONTEXT_PADDING.finding(f"Context parallelism ({spec.parallelism.context}) needs it on.", fixes=fixes)
    if build.multiple_profiles and build.opt_num_tokens:
        message = f"multipleProfiles chooses its own token counts, so it cannot take {build.opt_num_tokens}."
        yield PROFILES.finding(message, fixes=[setting("build.optNumTokens", None)])
    if (block := build.tokens_per_block) and block.bit_count() > 1 and build.kv_cache == "paged":
        nearest = 1 << (block * 4 // 3).bit_length() - 1
        yield BLOCK.finding(f"{block} is no power of two.", fixes=[setting("build.tokensPerBlock", nearest)])
    for name, value in plugins.dump().items():
        if value in ("fp8", "nvfp4") and value != spec.quantization.format:
            message = f"The plugin is for {value} weights, and the format is {spec.quantization.format}."
            yield PLUGIN_FORMAT.finding_at(f"build.plugins.{name}", message)
    yield from _check_fmha(spec)


def check_plugins(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, build, dtype = facts.shape, spec.build, resolve_dtype(spec, facts.shape)
    if build.has_attention_plugin and shape.head_size not in _HEAD_SIZES and not shape.latent_kv_size:
        yield HEAD_SIZE.finding(
            f"The attention plugin has no kernel for heads of size {shape.head_size}, only for "
            f"{', '.join(map(str, _HEAD_SIZES))}.",
            "Use a model with one of those sizes.",
            fixes=[setting("build.plugins.attention", "disable"), *as_pytorch(shape)],
        )
    for name, value in build.plugins.dump().items():
        if value in ("float16", "bfloat16", "float32") and value != dtype:
            fixes = [setting(f"build.plugins.{name}", dtype), setting("dtype", value)]
            message = f"The plugin is {value} and the model {dtype}, so TensorRT may find no kernel."
            yield PLUGIN_DTYPE.finding(message, fixes=fixes, field=f"{_PLUGINS}.{name}")
    if shape.family.needs_gemm_plugin and dtype == "bfloat16" and build.plugins.gemm == "disable":
        message = f"TensorRT-LLM does not test a bfloat16 {shape.architecture} without it."
        yield GEMM_PLUGIN.finding(message, fixes=[setting("build.plugins.gemm", "auto")])
    weights = spec.quantization.scheme.weights
    if shape.experts and build.plugins.moe == "disable" and weights and not weights.float_bits:
        message = f"Without it, TensorRT-LLM cannot build experts of format {spec.quantization.format}."
        yield MOE_PLUGIN.finding(message, fixes=[setting("build.plugins.moe", None)])
    fuses = spec.parallelism.tensor > 1 and "reduce_fusion" in shape.family.engine_options
    if build.reduce_fusion and not fuses:
        message = f"TensorRT-LLM turns it off for {shape.architecture} at TP{spec.parallelism.tensor}."
        yield REDUCE_FUSION.finding(message, fixes=[setting("build.reduceFusion", None)])
    if spec.quantization.exclude_modules and _has_fp8_fmha(spec):
        yield from _check_attention_outputs(spec, shape.layers)


def _has_fp8_fmha(spec: EngineBuildSpec) -> bool:
    """As trtllm-build decides it: with paged context attention the KV cache's format does, whatever the flag."""
    fmha, quantization = spec.build.context_fmha, spec.quantization
    if not (spec.build.fuses_attention and quantization.format in _FP8_ACTIVATIONS):
        return False
    return fmha.fp8 is not False if paged_context_fmha(spec) is False else quantization.kv_cache == "fp8"


def _check_attention_outputs(spec: EngineBuildSpec, layers: int) -> Iterator[Finding]:
    outputs = (f"model.layers.{layer}.self_attn.o_proj" for layer in range(layers))
    if name := next((name for name in outputs if is_excluded(name, spec.quantization.exclude_modules)), None):
        fix = setting("build.contextFmha.fp8", False)
        if spec.quantization.kv_cache == "fp8":
            patch = {"build": {"contextFmha": {"fp8": False, "paged": False}}}
            fix = Fix("Set build.contextFmha.fp8 and build.contextFmha.paged to false.", patch)
        message = f"FP8 context attention is on, and needs the input scale of {name}, which is excluded."
        yield FP8_FMHA_OUTPUT.finding(message, "Quantize every o_proj.", fixes=[fix])


def _check_fmha(spec: EngineBuildSpec) -> Iterator[Finding]:
    fmha, quantization = spec.build.context_fmha, spec.quantization
    unpaged = [setting("build.contextFmha.paged", False)]
    if quantization.kv_cache == "int8" and fmha.enabled and fmha.paged is not False:
        message = "An INT8 KV cache turns paged context attention off, and with it KV reuse and chunked context."
        yield PAGED_FMHA.finding(message, fixes=unpaged)
    elif fmha.paged and not fmha.enabled:
        yield PAGED_FMHA.finding("It is turned off, because context FMHA is.", fixes=unpaged)
    elif fmha.paged and spec.parallelism.context > 1:
        yield PAGED_FMHA.finding("TensorRT-LLM tests context parallelism only without it.", fixes=unpaged)
    plain = setting("build.contextFmha.fp8", None)
    if fmha.fp8 and not (fmha.enabled and quantization.format in _FP8_ACTIVATIONS):
        message = f"It is turned off without context FMHA and one of the formats {', '.join(_FP8_ACTIVATIONS)}."
        yield FP8_FMHA.finding(message, fixes=[plain])
    elif fmha.fp8 and quantization.kv_cache != "fp8":
        message = f"With a KV cache of format {quantization.kv_cache}, it is turned off or the engine fails."
        yield FP8_FMHA.finding(message, fixes=[setting("quantization.kvCache", "fp8"), plain])
