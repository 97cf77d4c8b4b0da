"""Beginning an attempt: the chart's defaults are read once, here, and frozen in its record."""

from datetime import datetime

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.keys import spec_key
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.conditions import SUCCEEDED
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.run import Run
from enginebuild_api.resources.status import Attempt, AttemptInputs, AttemptJob, EngineBuildStatus
from enginebuild_operator import naming
from enginebuild_operator.settings import Settings

# The fields of spec.run that only the operator's clock reads.
_TIMING = {
    "start_timeout_seconds",
    "deadline_seconds",
    "silence_timeout_seconds",
    "max_retries",
    "max_interruptions",
    "ttl_seconds_after_finished",
}


def missing_default(spec: EngineBuildSpec, settings: Settings) -> str | None:
    """Why no attempt can begin, if that is so."""
    problems = []
    if not (spec.workspace.claim_name or settings.workspace.claim_name):
        problems.append(
            "spec.workspace.claimName: no workspace. Name a PersistentVolumeClaim of this namespace there, "
            "or set the chart value workspace.claimName."
        )
    if spec.gpus and not (spec.gpu.product or settings.gpu.product):
        problems.append(
            "spec.gpu.product: an engine is built for one kind of GPU. Name it there, or set the chart value "
            "gpu.product. The outputs TensorRTCheckpoint and PyTorchCheckpoint need no GPU."
        )
    return " ".join(problems) or None


def freeze_inputs(spec: EngineBuildSpec, settings: Settings) -> AttemptInputs:
    product = (spec.gpu.product or settings.gpu.product) if spec.gpus else None
    return AttemptInputs(
        spec_key=spec_key(spec),
        # Only a plan gets this far without a workspace.
        workspace_claim=spec.workspace.claim_name or settings.workspace.claim_name or "workspace",
        prepare_image=settings.builder.cpu_image,
        stage_image=spec.run.image or (settings.builder.gpu_image if spec.gpus else settings.builder.cpu_image),
        gpu_product=product,
        profiled_gpu=settings.gpu.described(product) if product else None,
        per_node=spec.gpu.per_node or (settings.gpu.profile(product).per_node if product else None),
    )


def next_attempt(build: EngineBuild, settings: Settings, now: datetime) -> Attempt:
    number = build.status.attempts[-1].number + 1 if build.status.attempts else 1
    run_id = naming.run_id(build.metadata, number)
    return Attempt(
        number=number,
        run_id=run_id,
        started_at=now,
        generation=build.metadata.generation,
        inputs=in_earlier_scope(freeze_inputs(build.spec, settings), build.status),
        job=requested_job(run_id, naming.PREPARE, build.spec.run, now),
    )


def inputs_for_retry(status: EngineBuildStatus) -> AttemptInputs | None:
    """The last attempt's, with its commit and image, so that a moved branch or tag undoes no finished stage.

    The registry is not asked again, so its health cannot change the key either.
    """
    inputs, resolved = status.attempts[-1].inputs, status.resolved or Resolved()
    if not inputs:
        return None
    if resolved.image:
        inputs = inputs.replace(resolved_image=resolved.image, resolved_version=resolved.tensorrt_llm_version)
    return in_earlier_scope(inputs, status).replace(revision=resolved.revision or inputs.revision)


def requested_job(run_id: str, role: str, run: Run, now: datetime) -> AttemptJob:
    name = naming.job_name(run_id, role)
    return AttemptJob(role=role, name=name, state="Requested", requested_at=now, pods_key=pods_key(run))


def pods_key(run: Run) -> str:
    return key_of(run.model_dump(mode="json", exclude_defaults=True, exclude=_TIMING))[:12]


def effective_spec(spec: EngineBuildSpec, inputs: AttemptInputs) -> EngineBuildSpec:
    if inputs.revision and (hub := spec.model.hugging_face):
        spec = spec.replace(model=spec.model.replace(hugging_face=hub.replace(revision=inputs.revision)))
    return spec.replace(
        workspace=spec.workspace.replace(claim_name=inputs.workspace_claim),
        gpu=spec.gpu.replace(product=inputs.gpu_product, per_node=inputs.per_node),
    )


def build_request(spec: EngineBuildSpec, run_id: str, inputs: AttemptInputs) -> BuildRequest:
    claims = dict.fromkeys(source.volume.claim_name for source in spec.sources().values() if source.volume)
    return BuildRequest(
        run_id=run_id,
        spec=effective_spec(spec, inputs),
        workspace_uri=f"pvc://{inputs.workspace_claim}",
        volumes={claim: f"/volumes/{index}" for index, claim in enumerate(claims)},
        profiled_gpu=inputs.profiled_gpu,
        stage_image=None if inputs.stage_image == inputs.prepare_image else inputs.stage_image,
        resolved_image=inputs.resolved_image,
        resolved_version=inputs.resolved_version,
        image_scope=inputs.image_scope,
    )


def in_earlier_scope(inputs: AttemptInputs, status: EngineBuildStatus) -> AttemptInputs:
    """A finished artifact would be a cache hit, with no launcher to show that the tag still means the same."""
    last = status.attempts[-1] if status.attempts else None
    if not (last and last.inputs) or last.reason in SUCCEEDED or last.inputs.stage_image != inputs.stage_image:
        return inputs
    scope = status.resolved.image_scope if status.resolved and status.resolved.image else last.inputs.image_scope
    return inputs.replace(image_scope=scope, image_id=last.inputs.image_id if scope else None)


def without_scope(status: EngineBuildStatus) -> EngineBuildStatus:
    """So that the next attempt resumes nothing that depends on the image."""
    *earlier, last = status.attempts
    assert last.inputs
    assert status.resolved
    inputs = last.inputs.replace(resolved_image=None, resolved_version=None, image_scope=None, image_id=None)
    resolved = status.resolved.replace(image=None, image_scope=None)
    return status.replace(attempts=[*earlier, last.replace(inputs=inputs)], resolved=resolved)
