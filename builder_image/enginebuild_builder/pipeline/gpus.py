"""Whether the GPUs here are the ones that were asked for. An engine runs only on the kind that built it."""

import re

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hardware.gpus import look_up
from enginebuild_api.planning.stages import own_stage
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_builder.pipeline.failures import StageError, failure_from_log
from enginebuild_builder.system import machine
from enginebuild_builder.system.cuda_compat import enable_forward_compatibility
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.workspace.run_folder import RunFolder

GPUS_STAGE = "gpus"

# nvidia-smi names the whole GPU, also where the label says how it is divided.
_SHARE = re.compile(r"-MIG-.*|-SHARED$")
# Words of labels and of clouds' names for a GPU that nvidia-smi may not have.
_BRANDS = {"NVIDIA", "TESLA", "MEGA"}


def require_gpus(request: BuildRequest) -> list[machine.SeenGpu]:
    """The GPUs of this machine that the stages will use. Only the ranks of a checkpoint can share one."""
    spec = request.spec
    if not spec.gpus:
        return []
    gpus = machine.visible_gpus()[: spec.ranks_per_pod]
    needed = spec.ranks_per_pod if spec.is_engine else 1
    if len(gpus) < needed:
        message = f"the build needs {needed} GPU(s) here, and nvidia-smi shows {len(gpus)}."
        remedy = "Check the NVIDIA driver and container runtime. A checkpoint without spec.gpu.product is built on CPU."
        raise BuildError(Reason.GPU_MISMATCH, "spec.gpu", message, remedy)
    product = spec.gpu.product
    # On a cluster, a name that says nothing about the GPU is a profile's, and its node selector decides.
    if product and (look_up(product) or request.workspace_uri.startswith("file:")):
        for gpu in gpus:
            if not _words(product) <= _words(gpu.product):
                message = f"{product} was asked for, and the GPU here is {gpu}."
                remedy = f"Set it to {gpu.product}, or correct the node's label or the GPU profile's node selector."
                raise BuildError(Reason.GPU_MISMATCH, "spec.gpu.product", message, remedy)
    require_one_kind(gpus)
    return gpus


def require_one_kind(gpus: list[machine.SeenGpu]) -> None:
    if len(kinds := sorted({str(gpu) for gpu in gpus})) > 1:
        message = f"the ranks got different GPUs: {' and '.join(kinds)}."
        raise BuildError(Reason.GPU_MISMATCH, "spec.gpu.product", message, "Select nodes of one kind.")


def require_ready_ranks(job: Job, launcher: Launcher) -> None:
    """Checks the GPUs of the job's other pods. For an engine, every rank also starts TensorRT-LLM on its GPU."""
    if not job.spec.gpus:
        return
    enable_forward_compatibility()
    if not (launcher.hostfile or job.spec.is_engine):
        return
    folder = RunFolder(job.request)
    log = folder.log(GPUS_STAGE)
    if status := launcher.run(own_stage(GPUS_STAGE, job, writes=""), log, lambda _: None):
        failure = folder.first_failure(GPUS_STAGE)
        # TensorRT logs why it cannot start, and raises an error that does not say.
        if not failure or failure.reason is Reason.BUILD_FAILED:
            failure = failure_from_log(GPUS_STAGE, status, log, f"{job.request.run_path}/{log.name}", lambda: "")
        raise StageError(failure)


def _words(name: str) -> set[str]:
    return set(_SHARE.sub("", name.upper()).split("-")) - _BRANDS
