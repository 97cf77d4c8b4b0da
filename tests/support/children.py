"""Builds, reports, and the statuses that a kubelet and the controllers would write, for the operator's tests."""

from hashlib import sha256

from enginebuild_api.protocol.report import Failure, Report
from enginebuild_api.resources.build import API_VERSION, KIND
from enginebuild_api.resources.results import Artifact, Check, Metrics, Resolved, ValidationResult

CPU_SPEC = {"model": {"huggingFace": {"repo": "org/model"}}, "output": "TensorRTCheckpoint"}
TWO_PODS = {"parallelism": {"tensor": 2}, "gpu": {"perNode": 1}}
EVERY_RUN_FIELD = {
    "resources": {"limits": {"cpu": "100m", "memory": "1Gi", "rdma/hca": 1}},
    "prepareResources": {"requests": {"cpu": 2}},
    "sharedMemory": "1Gi",
    "env": [{"name": "NCCL_DEBUG", "value": "$(HOME)"}],
    "nodeSelector": {"zone": "a"},
    "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]}},
    "runtimeClassName": "nvidia",
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "priorityClassName": "batch",
    "labels": {"team": "a"},
    "annotations": {"note": "b"},
    "serviceAccountName": "reader",
}
RESOLVED_IMAGE = f"registry.test/builder@sha256:{'a' * 64}"


def build_document(name="llama-3.2-1b", **spec):
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": CPU_SPEC | spec}


def prepared(run_id):
    return Report(
        run_id=run_id,
        outcome="Prepared",
        resolved=Resolved(revision="c0ffee", image=RESOLVED_IMAGE),
        warnings=["The tokenizer has no chat template."],
        metrics=Metrics(stage_seconds={"prepare": 2.0}),
    )


def built(run_id, outcome="Built"):
    path = f"artifacts/{run_id}"
    return prepared(run_id).replace(
        outcome=outcome,
        metrics=Metrics(stage_seconds={"prepare": 2.0, "convert": 3.5, "validate": 7.25}),
        validation=ValidationResult(
            result="Passed", runtime="reference", checks=[Check(name="logits", result="Passed", value=0.01)]
        ),
        artifact=Artifact(
            uri=f"pvc://work/{path}",
            path=path,
            digest=f"sha256:{sha256(run_id.encode()).hexdigest()}",
            output="TensorRTCheckpoint",
            size_bytes=1,
            validated=True,
        ),
    )


def failed(run_id, reason="SourceNotFound", message="spec.model: no such repository"):
    return Report(run_id=run_id, outcome="Failed", failure=Failure(reason=reason, message=message))


def pod_from(job, role):
    """The pod that the Job controller or mpi-operator would make."""
    spec, name = job["spec"], job["metadata"]["name"]
    template = spec["template"] if job["kind"] == "Job" else spec["mpiReplicaSpecs"][role.capitalize()]["template"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {"name": f"{name}-{role}-0"},
        "spec": template["spec"] | {"restartPolicy": "Never"},
    }


def container_status(phase, state):
    container = {"name": "builder", "image": "i", "imageID": "i", "ready": False, "restartCount": 0, "state": state}
    return {"phase": phase, "containerStatuses": [container]}


def pod_running():
    return container_status("Running", {"running": {}})


def pod_waiting(reason, message):
    return container_status("Pending", {"waiting": {"reason": reason, "message": message}})


def pod_ended(report, now, exit_code=None, reason=None):
    """`report` is a Report, or the termination message itself."""
    if exit_code is None:
        exit_code = int(isinstance(report, str) or report.outcome == "Failed")
    end = {
        "exitCode": exit_code,
        "reason": reason or ("Error" if exit_code else "Completed"),
        "message": report if isinstance(report, str) else report.encode(),
        "finishedAt": now.isoformat(),
    }
    return container_status("Failed" if exit_code else "Succeeded", {"terminated": end})


def pod_evicted():
    return {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."}


def condition(kind, status="True", **rest):
    return {"conditions": [{"type": kind, "status": status, **rest}]}
