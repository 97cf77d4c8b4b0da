"""Whether the GPU can run this format and these plugins. For a checkpoint, which may move, these only warn."""

from collections.abc import Iterator
from itertools import chain

from enginebuild_api.errors import Reason
from enginebuild_api.hardware.gpus import GpuModel
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.mixture import formats_in_use
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.preflight.fixes import as_pytorch, field_of, nearest_formats, other_gpus
from enginebuild_api.preflight.library import release_of
from enginebuild_api.resources.spec import EngineBuildSpec

_PRODUCT, _GPU = "spec.gpu.product", Reason.UNSUPPORTED_GPU

UNKNOWN = Rule("gpu-unknown", _PRODUCT, "advice", "The GPU is in the catalogue or in the chart's profiles.", _GPU)
GENERATION = Rule("gpu-generation", _PRODUCT, "reported", "The GPU has compute capability 8.0 or later.", _GPU)
UNTESTED = Rule("gpu-untested", _PRODUCT, "advice", "An engine's GPU is below compute capability 10.3.", _GPU)
SHARED = Rule("gpu-shared", _PRODUCT, "inferred", "The GPU is not time-sliced, nor a MIG slice among several.", _GPU)
DTYPE = Rule("gpu-dtype", "spec.dtype", "certain", "bfloat16 has compute capability 8.0 or later.", _GPU)
FORMAT = Rule(
    "gpu-format",
    "spec.quantization.format",
    "certain",
    "fp8 and w4a8_awq have compute capability 8.9, fp8_row and fp8_block 9.0, and nvfp4 10.0. "
    "An engine's INT8 and INT4 formats are not on 10.x.",
    _GPU,
)
KV_CACHE = Rule(
    "gpu-kv-cache",
    "spec.quantization.kvCache",
    "certain",
    "An INT8 KV cache is not on compute capability 10.x. FP8 below 8.9 only warns.",
    _GPU,
)
PLUGIN = Rule(
    "gpu-plugin",
    "spec.build.plugins",
    "certain",
    "The SwiGLU and low-latency GEMM plugins are not on compute capability 10.0, nor FP8 FMHA on 8.9 before 0.11.",
    _GPU,
)


def check_gpu(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    if not spec.gpus:
        return
    gpu, engine = facts.gpu(spec.gpu.product), spec.is_engine
    if gpu is None:
        what = f"{spec.gpu.product} is not in the catalogue" if spec.gpu.product else "No GPU is named"
        yield UNKNOWN.finding(
            f"{what}, so formats and memory are not checked against it.",
            "Use a node's nvidia.com/gpu.product label, or give computeCapability and memoryGiB in the chart's "
            "gpu.profiles.",
        )
        return
    if gpu.sm < 80:
        yield GENERATION.finding(f"TensorRT-LLM needs 8.0 or later, not {gpu}.", fixes=other_gpus(), warn=not engine)
        if resolve_dtype(spec, facts.shape) == "bfloat16":
            yield DTYPE.finding(f"{gpu} has no bfloat16.", fixes=[setting("dtype", "float16")], warn=not engine)
    if engine and gpu.sm >= 103:
        message = f"TensorRT-LLM 1.2.1 does not test its engines on {gpu}."
        yield UNTESTED.finding(message, "Keep validation on.", fixes=as_pytorch(facts.shape))
    if gpu.is_shared or (gpu.is_mig and engine and spec.ranks > 1):
        why = "other pods use its memory too" if gpu.is_shared else "NCCL cannot join MIG instances"
        yield SHARED.finding(f"{gpu.product} is part of a GPU, and {why}.", "Use whole GPUs if the build fails.")
    yield from _check_formats(spec, facts.shape, gpu)
    if engine and gpu.sm == 100:
        for name in ("gemmSwiglu", "lowLatencyGemm", "lowLatencyGemmSwiglu"):
            if spec.build.plugins.dump().get(name) == "fp8":
                yield PLUGIN.finding_at(f"build.plugins.{name}", f"{gpu} has no such plugin.")

    version = facts.tensorrt_llm_version or spec.run.tensorrt_llm_version
    if engine and spec.build.context_fmha.fp8 and gpu.sm == 89 and version and release_of(version) < (0, 11):
        message = f"TensorRT-LLM {version} has no FP8 context attention on {gpu}."
        yield PLUGIN.finding_at("build.contextFmha.fp8", message, fix_to=False)


def _check_formats(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel) -> Iterator[Finding]:
    cache, elsewhere = spec.quantization.kv_cache, not spec.is_engine
    # The PyTorch backend has other kernels.
    no_integers = 100 <= gpu.sm < 120 and spec.has_rank_files
    for scheme in formats_in_use(spec, shape, gpu):
        fixes = chain(nearest_formats(spec, scheme), other_gpus())
        if gpu.sm < scheme.min_sm:
            message = f"To run, {scheme.name} needs compute capability {scheme.min_sm / 10} or later, not {gpu}."
            yield FORMAT.finding(message, fixes=fixes, field=field_of(spec, scheme), warn=elsewhere)
        elif no_integers and scheme.weights and not scheme.weights.float_bits:
            message = f"An engine {'probably ' * scheme.awq}cannot use {scheme.name} on {gpu}."
            yield FORMAT.finding(message, fixes=fixes, warn=elsewhere or scheme.awq)
    caches = [setting("quantization.kvCache", other) for other in ("fp8", "none")]
    if no_integers and cache == "int8":
        yield KV_CACHE.finding(f"An engine cannot use an INT8 KV cache on {gpu}.", fixes=caches, warn=elsewhere)
    elif cache == "fp8" and gpu.sm < 89:
        message = f"{gpu} has no FP8 arithmetic, so an FP8 KV cache costs speed and paged context attention."
        yield KV_CACHE.finding(message, fixes=caches, warn=True)
