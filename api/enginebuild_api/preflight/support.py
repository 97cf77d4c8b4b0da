"""What the API can express and this release cannot build."""

from collections.abc import Iterator

from enginebuild_api.preflight.findings import Finding
from enginebuild_api.reasons import Reason
from enginebuild_api.shape import ModelShape
from enginebuild_api.spec import EngineBuildSpec


def check_features(spec: EngineBuildSpec) -> Iterator[Finding]:
    other_source = "Use huggingFace or volume."
    missing = [
        (spec.model.s3, "spec.model.s3", "read models from S3", other_source),
    ]
    for asked, field, action, suggestion in missing:
        if asked:
            yield Finding(rule="feature", field=field, message=f"This release cannot {action}.", suggestion=suggestion)


def check_source(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    if shape.quantized_with:
        yield Finding(
            rule="source-quantized",
            field="spec.model",
            message=f"The model is already quantized ({shape.quantized_with}).",
            suggestion="Use its unquantized original.",
            reason=Reason.UNSUPPORTED_MODEL,
        )
    if spec.dtype == "auto" and shape.dtype not in ("float16", "bfloat16"):
        yield Finding(
            rule="dtype-auto",
            severity="warning",
            field="spec.dtype",
            message=f"The model's type is {shape.dtype or 'not stated'}, so auto gives float16.",
            suggestion="Set dtype to choose another.",
        )
