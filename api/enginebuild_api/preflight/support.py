"""What the API can express and this release cannot build."""

from collections.abc import Iterator

from enginebuild_api.preflight.findings import Finding
from enginebuild_api.spec import EngineBuildSpec


def check_features(spec: EngineBuildSpec) -> Iterator[Finding]:
    other_source = "Use huggingFace or volume."
    missing = [
        (spec.model.s3, "spec.model.s3", "read models from S3", other_source),
    ]
    for asked, field, action, suggestion in missing:
        if asked:
            yield Finding(rule="feature", field=field, message=f"This release cannot {action}.", suggestion=suggestion)
