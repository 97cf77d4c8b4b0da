"""Whether the image can run a build at all."""

from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.stages import converter_for
from enginebuild_api.preflight import enforce
from enginebuild_api.preflight.library import check_engine_release, release_of
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.request import PULL_SECRETS_MOUNT, BuildRequest
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec, Output
from enginebuild_builder.system import machine

_FOR_DIFFUSION = ("diffusers", "onnx")
_WITHOUT_THE_LIBRARY = (
    "Use a builder image made from TensorRT-LLM 1.2.1, or set spec.output to TensorRTCheckpoint or PyTorchCheckpoint, "
    "which do not need the library."
)


def resolve_image(request: BuildRequest) -> tuple[Resolved, list[str]]:
    """The image and library version that the stages will run with, and warnings. Raises if they cannot."""
    resolved, warnings = _look_up_image(request)
    version = resolved.tensorrt_llm_version
    if request.spec.is_engine and version:
        enforce(check_engine_release(version))
        if release_of(version) != (1, 2, 1):
            warnings.append(f"spec.run.image: it has TensorRT-LLM {version}, and engine builds are written for 1.2.1.")
    return resolved, warnings


def _look_up_image(request: BuildRequest) -> tuple[Resolved, list[str]]:
    spec, image = request.spec, request.stage_image
    if image is None:
        require_library(spec)
        modelopt = machine.library_version("nvidia-modelopt") if spec.quantization.enabled else None
        return Resolved(tensorrt_llm_version=machine.tensorrt_llm_version(), modelopt_version=modelopt), []
    if request.resolved_image:
        return _as_named(request, request.resolved_image, request.resolved_version, "the attempt before could not")
    version = spec.run.tensorrt_llm_version
    if "@" in image and (version or not spec.is_engine):
        return Resolved(image=image, tensorrt_llm_version=version), []

    from enginebuild_builder.transport.image import inspect_image

    try:
        facts = inspect_image(image, Path(PULL_SECRETS_MOUNT))
    except BuildError as error:
        # Nodes may hold the image already, or reach the registry with credentials that pods do not have.
        return _as_named(request, image, version, error.message)
    version = facts.tensorrt_llm_version or version
    if spec.is_engine and not version:
        message = f"TensorRTEngine needs TensorRT-LLM, and {image} does not set TRT_LLM_VERSION."
        remedy = f"{_WITHOUT_THE_LIBRARY} If the image does hold it, set spec.run.tensorrtLlmVersion."
        raise BuildError(Reason.VERSION_MISMATCH, "spec.output", message, remedy)
    return Resolved(image=facts.pinned, tensorrt_llm_version=version), []


def _as_named(request: BuildRequest, image: str, version: str | None, cause: str) -> tuple[Resolved, list[str]]:
    """A tag may have moved, so what is made with one belongs to this build and its retries alone."""
    resolved = Resolved(image=image, tensorrt_llm_version=version)
    if "@" in image:
        return resolved, []
    warning = (
        f"spec.run.image: cannot look up {image}: {cause}. It runs as named, and no other build reuses its results. "
        "To share them, give the image by digest, here or in the chart."
    )
    return resolved.replace(image_scope=request.image_scope or request.run_id), [warning]


def require_library(spec: EngineBuildSpec, expected: str | None = None) -> None:
    """`expected` is the version that prepare took the image to have, which the artifact's key holds."""
    if spec.diffusion and (missing := [name for name in _FOR_DIFFUSION if not machine.library_version(name)]):
        message = f"a DiT needs {', '.join(missing)}, which the CPU builder image leaves out."
        remedy = "Set spec.run.image to the GPU builder image, or on your own machine install enginebuild[diffusion]."
        raise BuildError(Reason.VERSION_MISMATCH, "spec.diffusion", message, remedy)
    if not spec.is_engine:
        return
    version = machine.tensorrt_llm_version()
    enforce(check_engine_release(version))
    if not (version and machine.find_program("trtllm-build")):
        message = "TensorRTEngine needs TensorRT-LLM's trtllm-build, which is not installed."
        raise BuildError(Reason.VERSION_MISMATCH, "spec.output", message, _WITHOUT_THE_LIBRARY)
    if expected and release_of(expected) != release_of(version):
        message = f"the image was taken to hold TensorRT-LLM {expected}, and holds {version}."
        remedy = "Correct that field, or the image's TRT_LLM_VERSION."
        raise BuildError(Reason.VERSION_MISMATCH, "spec.run.tensorrtLlmVersion", message, remedy)


def require_converter(job: Job) -> None:
    """A checkpoint needs the library too, where only its classes read the architecture."""
    spec, version = job.spec, job.resolved.tensorrt_llm_version
    if spec.output is not Output.TENSORRT_CHECKPOINT or converter_for(job) != "library":
        return
    if not (version and release_of(version) < (1, 3) and spec.gpus):
        raise BuildError(
            Reason.VERSION_MISMATCH if spec.gpus else Reason.INVALID_SPEC,
            MODEL,
            f"only TensorRT-LLM converts {job.shape.architecture}, and it loads only beside a GPU.",
            "Set spec.gpu.product and use an image made from 1.2.1 (by digest, with spec.run.tensorrtLlmVersion), or "
            "set spec.output to PyTorchCheckpoint.",
        )
