"""What can become of a source that is published quantized."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.models.stored import READABLE_METHODS
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.quantized import is_carried
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight.findings import Finding, Rule
from enginebuild_api.preflight.fixes import as_pytorch, nearest_formats
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec

METHOD = Rule(
    "source-quantized",
    MODEL,
    "certain",
    f"A quantized source's quant_method is one of {', '.join(READABLE_METHODS)}, and its weights are not random.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)
CARRIED = Rule(
    "source-carried",
    "spec.quantization.format",
    "certain",
    "With no format, a quantized source is a PyTorchCheckpoint in its own dtype, with no kvCache.",
    waivable=False,
)


def check_quantized_source(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, method = facts.shape, facts.shape.quantized_with
    if not method:
        return
    if method not in READABLE_METHODS:
        message = f"The model is already quantized ({method}), and only {', '.join(READABLE_METHODS)} can be read."
        yield METHOD.finding(message, "Use its unquantized original.")
    elif spec.model.config is not None:
        message = f"Random weights are not written already quantized ({method})."
        yield METHOD.finding(message, "Remove quantization_config from model.config, and set quantization.format.")
    elif is_carried(spec, shape):
        carried = f"The model is already quantized ({method}). With no format it is carried through unchanged"
        if spec.has_rank_files:
            fixes = [*as_pytorch(shape), *nearest_formats(spec)]
            suggestion = "Set output to PyTorchCheckpoint, or use its unquantized original."
            message = f"{carried}, which a {spec.output} cannot be."
            yield CARRIED.finding(message, suggestion, fixes=fixes, field="spec.output")
        if spec.quantization.enabled:
            yield CARRIED.finding_at("quantization.kvCache", f"{carried}, so it gets no KV cache scales.")
        if spec.dtype not in ("auto", own := resolve_dtype(spec.replace(dtype="auto"), shape)):
            yield CARRIED.finding_at("dtype", f"{carried}, so it stays {own}.")
