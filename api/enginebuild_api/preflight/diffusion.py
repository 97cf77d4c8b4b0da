"""What a DiT can be built as. Its shape is in the spec."""

from collections.abc import Iterator
from operator import attrgetter

from enginebuild_api.errors import Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import size_text
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec, Output
from enginebuild_api.resources.spec.diffusion import Diffusion

PIPELINE = Rule("dit-pipeline", "spec.parallelism.pipeline", "certain", "A DiT has one pipeline stage.", waivable=False)
TENSOR_AND_CONTEXT = Rule(
    "dit-tensor-and-context",
    "spec.parallelism.context",
    "certain",
    "A DiT is split by tensor or by context parallelism, not both.",
    waivable=False,
)
TENSOR = Rule(
    "dit-tensor", "spec.parallelism.tensor", "certain", "TP divides a DiT's heads and MLP width.", waivable=False
)
CONTEXT = Rule("dit-context", "spec.parallelism.context", "certain", "CP divides a DiT's patches.", waivable=False)
FEATURE = Rule(
    "dit-feature",
    "spec.diffusion",
    "certain",
    "A DiT is an engine or rank files, unquantized or FP8, and uses nothing that is only for text.",
    waivable=False,
)
BATCH = Rule(
    "dit-batch", "spec.limits.maxBatchSize", "certain", "An engine's batch holds the images that validation samples."
)
LABELS = Rule(
    "dit-labels",
    "spec.validation.images.labels",
    "certain",
    "Each label that validation samples is one of the DiT's classes.",
    waivable=False,
)
HEADS = Rule("dit-heads", "spec.diffusion.heads", "certain", "A DiT keeps the default of 16 heads only as DiT-L or XL.")
UNUSED = Rule("dit-unused", "spec.diffusion", "advice", "Settings for images go with a DiT, and those for text do not.")

MEMORY = Rule(
    "dit-memory",
    "spec.gpu.product",
    "inferred",
    "An engine as wide as DiT-XL has the 50 GB per GPU that TensorRT-LLM's own tests of it ask for.",
    Reason.GPU_OUT_OF_MEMORY,
)

# The heads of DiT-S, B, L and XL, by their width. No tensor shows the number, so no later check can.
_ORIGINAL_HEADS = {384: 6, 768: 12, 1024: 16, 1152: 16}
_XL_BYTES = 50 * 10**9
# The settings that a DiT uses, or that another rule refuses.
_READ = {
    "build": {"plugins", "refit", "timingCache", "extraArgs", "removeInputPadding"},
    "build.plugins": {"gemm"},
    "validation": {"skip", "images", "maxWeightError", "dataset"},
}


def check_diffusion(spec: EngineBuildSpec) -> Iterator[Finding]:
    if spec.diffusion:
        yield from _check_heads(spec.diffusion)
        yield from _check_layout(spec, spec.diffusion)
        yield from _check_features(spec)
        yield from _check_validation(spec, spec.diffusion)
        yield from _check_unused(spec)
    elif spec.validation.images:
        yield UNUSED.finding_at("validation.images", "It applies only with spec.diffusion.")


def check_diffusion_memory(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    gpu, is_xl = facts.gpu(spec.gpu.product), spec.diffusion and spec.diffusion.hidden_size >= Diffusion().hidden_size
    if is_xl and gpu and spec.is_engine and gpu.memory_bytes < _XL_BYTES:
        yield MEMORY.finding(
            f"DiT-XL is tested with 50 GB on each GPU, and {gpu.product} has {size_text(gpu.memory_bytes)}.",
            "If it runs out, lower limits.maxBatchSize and diffusion.vaeBatchSize.",
        )


def _check_heads(model: Diffusion) -> Iterator[Finding]:
    original, is_default = _ORIGINAL_HEADS.get(model.hidden_size), model.heads == Diffusion().heads
    if is_default and model.heads != original:
        message = f"A DiT of width {model.hidden_size} may not have 16 heads, and a wrong number gives wrong images."
        fixes = [setting("diffusion.heads", original)] if original else []
        yield HEADS.finding(message, f"Set the model's own. If that is 16, waive {HEADS.id}.", fixes=fixes)


def _check_layout(spec: EngineBuildSpec, model: Diffusion) -> Iterator[Finding]:
    layout = spec.parallelism.layout
    others = [
        Fix(f"Use {name} {ranks} alone.", {"parallelism": {"tensor": 1, "pipeline": 1, "context": 1} | {name: ranks}})
        for ranks in range(layout.world, 0, -1)
        for name, sizes in (("tensor", (model.heads, model.mlp_size)), ("context", (model.patches,)))
        if not any(size % ranks for size in sizes)
    ]
    if layout.pipeline > 1:
        yield PIPELINE.finding("TensorRT-LLM has no pipeline parallelism for a DiT.", fixes=others)
    if layout.tensor > 1 and layout.context > 1:
        yield TENSOR_AND_CONTEXT.finding("A DiT cannot have both tensor and context parallelism.", fixes=others)
    if model.heads % layout.tensor or model.mlp_size % layout.tensor:
        message = f"{model.heads} heads and an MLP of {model.mlp_size} do not both divide by {layout.tensor}."
        yield TENSOR.finding(message, fixes=others)
    if model.patches % layout.context:
        yield CONTEXT.finding(f"{model.patches} patches do not divide by {layout.context}.", fixes=others)


def _check_features(spec: EngineBuildSpec) -> Iterator[Finding]:
    quantization = spec.quantization
    # Whether it is asked for, its field, what a DiT cannot do, and the value that clears it.
    refused = [
        (spec.output is Output.PYTORCH_CHECKPOINT, "output", "be a PyTorchCheckpoint", Output.TENSORRT_ENGINE.value),
        (spec.model.config is not None, "model.config", "be built from a config alone", None),
        (quantization.format not in ("none", "fp8"), "quantization.format", f"be {quantization.format}", "fp8"),
        (quantization.kv_cache != "none", "quantization.kvCache", "have a KV cache", "none"),
        (quantization.exclude_modules, "quantization.excludeModules", "leave layers unquantized", None),
        (quantization.overrides, "quantization.overrides", "mix formats", None),
        (quantization.calibration.dataset, "quantization.calibration.dataset", "be calibrated on text", None),
        (spec.validation.dataset, "validation.dataset", "be validated on text", None),
        (spec.build.remove_input_padding, "build.removeInputPadding", "pack its input", None),
        (spec.speculative, "speculative", "decode speculatively", None),
        (spec.lora, "lora", "take adapters", None),
    ]
    suggestion = "Remove it, and give the model as a checkpoint file."
    for asked, path, action, value in refused:
        if asked:
            yield FEATURE.finding_at(path, f"A DiT cannot {action}.", suggestion, fix_to=value)


def _check_validation(spec: EngineBuildSpec, model: Diffusion) -> Iterator[Finding]:
    validation = spec.validation
    if validation.skip:
        return
    labels = (validation.images and validation.images.labels) or []
    if spec.is_engine and len(labels) > spec.limits.max_batch_size:
        message = f"Validation samples {len(labels)} images at once, and the batch is {spec.limits.max_batch_size}."
        yield BATCH.finding(message, fixes=[setting("limits.maxBatchSize", len(labels))])
    if max(labels, default=0) >= model.classes:
        message = f"{max(labels)} is not a class: they run from 0 to {model.classes - 1}."
        yield LABELS.finding(message, fixes=[setting("validation.images.labels", None)])


def _check_unused(spec: EngineBuildSpec) -> Iterator[Finding]:
    for section, read in _READ.items():
        for name in sorted(attrgetter(section)(spec).model_dump(exclude_defaults=True).keys() - read):
            yield UNUSED.finding_at(f"{section}.{name}", "It applies only to text models.")
