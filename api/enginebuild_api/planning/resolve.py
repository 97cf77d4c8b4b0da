"""From a request and what prepare found out to the job that the stages run."""

from collections.abc import Mapping

from enginebuild_api.hashing import key_of
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.auto import auto_formats
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import estimate_memory
from enginebuild_api.planning.quantized import is_carried
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.job import Fetched, Job
from enginebuild_api.protocol.keys import artifact_inputs, checkpoint_inputs, converter_revision
from enginebuild_api.protocol.request import BuildRequest, known_before_prepare
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import MODEL, Dtype, EngineBuildSpec


def resolve_dtype(spec: EngineBuildSpec, shape: ModelShape) -> Dtype:
    if spec.dtype != "auto":
        return spec.dtype
    if shape.dtype == "float16":
        return "float16"
    if shape.dtype == "float32" and is_carried(spec, shape):
        return "float32"
    # The kernels of block FP8 and MXFP4 take no other type.
    needed = shape.quantized_with or spec.quantization.scheme.scaling == "tile"
    return "bfloat16" if needed or shape.dtype == "bfloat16" else "float16"


def resolve_job(request: BuildRequest, facts: Facts, found: Resolved, inputs: Mapping[str, Fetched]) -> Job:
    """`found` holds what only I/O can tell, such as the revision and the image. Keys that it has are kept."""
    spec, shape = request.spec, facts.shape
    dtype = resolve_dtype(spec, shape)
    digests = {field: fetched.digest for field, fetched in inputs.items()}
    formats = auto_formats(spec, shape, facts.gpu(spec.gpu.product)) if spec.quantization.is_auto else []
    resolved = Resolved.model_validate(known_before_prepare(spec).dump() | found.dump()).replace(
        source_digest=digests[MODEL],
        adapters_key=key_of([digests.get(field) for field in spec.named_adapters()]) if spec.lora else None,
        architecture=shape.architecture,
        dtype=dtype,
        auto_formats=[each.name for each in formats] or None,
        estimates=estimate_memory(spec, shape),
        limits=spec.limits.explicit(shape.max_positions) if spec.is_engine else None,
    )
    resolved = resolved.replace(
        checkpoint_key=found.checkpoint_key or key_of(checkpoint_inputs(spec, resolved, digests)),
        key=found.key or key_of(artifact_inputs(spec, resolved, digests)),
    )
    return Job(
        request=request,
        resolved=resolved,
        shape=shape,
        adapters=facts.adapters,
        dtype=dtype,
        inputs=dict(inputs),
        artifact_dir=f"{request.workspace}/{workspace.STAGING}/{resolved.key}/artifact",
        converter_revision=converter_revision(spec),
    )
