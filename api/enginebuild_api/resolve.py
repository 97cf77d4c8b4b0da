"""From a request and what prepare found out to the job that the stages run."""

from pathlib import PurePosixPath

from enginebuild_api.job import Job
from enginebuild_api.keys import artifact_inputs, key_of
from enginebuild_api.request import BuildRequest, known_before_prepare
from enginebuild_api.results import Resolved
from enginebuild_api.shape import ModelShape
from enginebuild_api.spec import Dtype, EngineBuildSpec, Output

ARTIFACTS_FOLDER = "artifacts"
STAGING_FOLDER = "staging"


def resolve_dtype(spec: EngineBuildSpec, shape: ModelShape) -> Dtype:
    if spec.dtype != "auto":
        return spec.dtype
    return "bfloat16" if shape.dtype == "bfloat16" else "float16"


def resolve_job(request: BuildRequest, shape: ModelShape, found: Resolved, source_dir: str) -> Job:
    """`found` holds what only I/O can tell: the revision, the source's digest and the image."""
    spec = request.spec
    dtype = resolve_dtype(spec, shape)
    resolved = Resolved.model_validate(known_before_prepare(spec).dump() | found.dump()).replace(
        architecture=shape.architecture,
        dtype=dtype,
        limits=spec.limits.explicit(shape.max_positions) if spec.output is Output.TENSORRT_ENGINE else None,
    )
    key = found.key or key_of(artifact_inputs(spec, resolved))
    return Job(
        request=request,
        resolved=resolved.replace(key=key),
        shape=shape,
        dtype=dtype,
        source_dir=source_dir,
        artifact_dir=str(PurePosixPath(request.workspace, STAGING_FOLDER, key, request.run_id, "artifact")),
    )
