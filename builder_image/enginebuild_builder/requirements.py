"""Whether the image and the machine can run a build at all."""

from pathlib import Path

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.request import PULL_SECRETS_MOUNT, BuildRequest
from enginebuild_api.results import Resolved
from enginebuild_api.spec import EngineBuildSpec, Output
from enginebuild_builder import machine

_FOR_DIFFUSION = ("diffusers", "onnx", "pillow")
_WITHOUT_THE_LIBRARY = (
    "Use a builder image made from TensorRT-LLM 1.2.1, or set spec.output to TensorRTCheckpoint or PyTorchCheckpoint, "
    "which do not need the library."
)


def resolve_image(request: BuildRequest) -> tuple[Resolved, list[str]]:
    """The image and library version that the stages will run with, and warnings. Raises if they cannot."""
    spec, image = request.spec, request.stage_image
    if image is None:
        require_library(spec)
        modelopt = machine.library_version("nvidia-modelopt") if spec.quantization.enabled else None
        return Resolved(tensorrt_llm_version=machine.tensorrt_llm_version(), modelopt_version=modelopt), []
    version = spec.run.tensorrt_llm_version
    if "@" in image and (version or spec.output is not Output.TENSORRT_ENGINE):
        return Resolved(image=image, tensorrt_llm_version=version), []

    from enginebuild_builder.image import RegistryError, inspect_image

    try:
        facts = inspect_image(image, Path(PULL_SECRETS_MOUNT))
    except RegistryError as error:
        # Nodes may hold the image already, or reach the registry with credentials that pods do not have.
        warning = (
            f"spec.run.image: cannot look up {image}: {error}. It runs as named, and a later push to that tag "
            "goes unnoticed. Give it by digest, with spec.run.tensorrtLlmVersion."
        )
        return Resolved(image=image, tensorrt_llm_version=version), [warning]
    version = facts.tensorrt_llm_version or version
    if spec.output is Output.TENSORRT_ENGINE and not version:
        raise BuildError(
            Reason.VERSION_MISMATCH,
            f"spec.output: TensorRTEngine needs TensorRT-LLM, and {image} does not set TRT_LLM_VERSION. "
            f"{_WITHOUT_THE_LIBRARY} If the image does hold it, set spec.run.tensorrtLlmVersion.",
        )
    return Resolved(image=facts.pinned, tensorrt_llm_version=version), []


def require_library(spec: EngineBuildSpec) -> None:
    if spec.diffusion and (missing := [name for name in _FOR_DIFFUSION if not machine.library_version(name)]):
        raise BuildError(
            Reason.VERSION_MISMATCH,
            f"spec.diffusion: a DiT needs {', '.join(missing)}, which the CPU builder image leaves out. Set "
            "spec.run.image to the GPU builder image, or on your own machine install enginebuild[diffusion].",
        )
    if spec.output is Output.TENSORRT_ENGINE and not (
        machine.tensorrt_llm_version() and machine.find_program("trtllm-build")
    ):
        raise BuildError(
            Reason.VERSION_MISMATCH,
            f"spec.output: TensorRTEngine needs TensorRT-LLM's trtllm-build, which is not installed. "
            f"{_WITHOUT_THE_LIBRARY}",
        )


def require_gpus(spec: EngineBuildSpec) -> list[machine.SeenGpu]:
    """The GPUs that the stages will use. Only the ranks of a checkpoint can share one."""
    if not spec.gpus:
        return []
    gpus = machine.visible_gpus()
    needed = spec.ranks_per_pod if spec.output is Output.TENSORRT_ENGINE else 1
    if len(gpus) < needed:
        raise BuildError(
            Reason.GPU_MISMATCH,
            f"spec.gpu: the build needs {needed} GPU(s) here, and nvidia-smi shows {len(gpus)}. Check the NVIDIA "
            "driver and container runtime. A checkpoint without spec.gpu.product is built on CPU.",
        )
    return gpus
