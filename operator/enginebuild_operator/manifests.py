"""The Jobs and the MPIJob of an attempt."""

from datetime import UTC, datetime

from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import KIND, EngineBuild
from enginebuild_api.resources.results import MemoryEstimate, Resolved
from enginebuild_api.resources.status import Attempt
from enginebuild_operator import history, naming, refresh
from enginebuild_operator.attempts import build_request, freeze_inputs, next_attempt
from enginebuild_operator.children import Surroundings
from enginebuild_operator.naming import LAUNCHER, PREPARE, PUBLISH, REFRESH, WORKER
from enginebuild_operator.pods import (
    Manifest,
    allowed_beside_gpus,
    launcher_pod,
    on_the_ranks_nodes,
    prepare_pod,
    publish_pod,
    with_memory_request,
    worker_pod,
)
from enginebuild_operator.settings import Settings
from enginebuild_operator.surroundings import MANY_READERS


def planned_request(build: EngineBuild, settings: Settings) -> BuildRequest:
    return build_request(build.spec, _planned_attempt(build, settings).run_id, freeze_inputs(build.spec, settings))


def planned_manifests(
    build: EngineBuild, settings: Settings, estimates: MemoryEstimate | None = None
) -> list[Manifest]:
    """What the build's next attempt would create. The build need not exist on a cluster."""
    attempt, resolved = _planned_attempt(build, settings), Resolved(estimates=estimates)
    jobs = [cpu_job(build, attempt, settings, PREPARE), mpi_job(build, attempt, settings, resolved)]
    return [*jobs, cpu_job(build, attempt, settings, PUBLISH)] if build.spec.publish else jobs


def cpu_job(
    build: EngineBuild, attempt: Attempt, settings: Settings, role: str, found: Surroundings | None = None
) -> Manifest:
    assert attempt.inputs
    found = found or Surroundings()
    request = build_request(build.spec, attempt.run_id, attempt.inputs).replace(namespace=build.metadata.namespace)
    if role == PUBLISH:
        pod = publish_pod(request, attempt.inputs.prepare_image, settings)
    else:
        request = _with_the_past(request, build, role).replace(workspace_uid=found.workspace_uid)
        pod = prepare_pod(request, attempt.inputs.prepare_image, settings)
    if role != PUBLISH and (found.unbound_claims or found.missing_claims):
        pod = on_the_ranks_nodes(pod, request.spec, settings)
    elif not all(MANY_READERS.intersection(modes) for modes in found.access_modes.values()):
        # Such a volume may be a GPU node's own disk, or attached to one.
        pod = allowed_beside_gpus(pod, request.spec, settings)
    pod["restartPolicy"] = "Never"
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(build, attempt, role),
        "spec": {"backoffLimit": 0, "template": _template(build, attempt, role, pod)},
    }


def _with_the_past(request: BuildRequest, build: EngineBuild, role: str) -> BuildRequest:
    if role == REFRESH:
        return request.replace(look_up=refresh.question(build.status))
    if build.spec.refresh.pin:
        return request.replace(pinned=history.find(build.status, build.spec.refresh.pin))
    before = next((each for each in reversed(build.status.attempts) if each.run_id != request.run_id), None)
    continues = before.run_id if before and before.retry_at and build.spec.refresh.interval else None
    return request.replace(last_good=history.last_good(build), continues=continues)


def mpi_job(build: EngineBuild, attempt: Attempt, settings: Settings, resolved: Resolved) -> Manifest:
    assert attempt.inputs
    request = build_request(build.spec, attempt.run_id, attempt.inputs)
    image, estimates = resolved.image or attempt.inputs.stage_image, resolved.estimates
    workers = request.spec.ranks // request.spec.ranks_per_pod - 1
    rules = settings.builder.for_run(build.spec.run)
    if workers:
        request = request.replace(start_timeout_seconds=rules.start_timeout_seconds)
    replicas = {
        role.capitalize(): {
            "replicas": count,
            "restartPolicy": "Never",
            "template": _template(build, attempt, role, with_memory_request(pod(request, image, settings), estimates)),
        }
        for role, count, pod in ((LAUNCHER, 1, launcher_pod), (WORKER, workers, worker_pod))
        if count
    }
    metadata, queued = _metadata(build, attempt, LAUNCHER), {}
    if queue := rules.queue_name:
        metadata["labels"][naming.QUEUE_LABEL] = queue
        # Kueue's webhook would set this too. Without Kueue, the job must not start as though it were admitted.
        queued = {"suspend": True}
    return {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": metadata,
        "spec": {
            "slotsPerWorker": request.spec.ranks_per_pod,
            # Also with no workers: mpi-operator hides the GPUs from a launcher that is not a worker.
            "runLauncherAsWorker": True,
            "launcherCreationPolicy": "WaitForWorkersReady",
            "sshAuthMountPath": "/home/enginebuild/.ssh",
            # The default policy leaves the workers running, with their GPUs.
            "runPolicy": {"cleanPodPolicy": "Running", "backoffLimit": 0, **queued},
            "mpiReplicaSpecs": replicas,
        },
    }


def _planned_attempt(build: EngineBuild, settings: Settings) -> Attempt:
    return next_attempt(build, settings, datetime.fromtimestamp(0, UTC))


def _labels_and_annotations(build: EngineBuild, attempt: Attempt, role: str) -> Manifest:
    run = build.spec.run
    labels = {"labels": run.labels | naming.labels(build.metadata, attempt.number, role)}
    return labels | ({"annotations": run.annotations} if run.annotations else {})


def _metadata(build: EngineBuild, attempt: Attempt, role: str) -> Manifest:
    owner = build.metadata
    name = attempt.job.name if attempt.job and attempt.job.role == role else naming.job_name(attempt.run_id, role)
    metadata = {"name": name} | _labels_and_annotations(build, attempt, role)
    if owner.namespace:
        metadata["namespace"] = owner.namespace
    if owner.uid:
        metadata["ownerReferences"] = [naming.owner_reference(KIND, owner)]
    return metadata


def _template(build: EngineBuild, attempt: Attempt, role: str, pod: Manifest) -> Manifest:
    return {"metadata": _labels_and_annotations(build, attempt, role), "spec": pod}
