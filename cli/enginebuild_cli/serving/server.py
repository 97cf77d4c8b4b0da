"""How a server is started."""

from dataclasses import dataclass

from enginebuild_api.preflight.library import release_of
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.serving.model import Model

# What the images of both servers hold. An engine loads only with the versions that built it.
_TENSORRT_LLM, _TENSORRT = "1.2.1", "10.14.1.48"


@dataclass(frozen=True)
class Server:
    image: str
    command: list[str]
    # Each one's text, by its path in the container. No two have the same file name.
    files: dict[str, str]
    # By name. `http` answers the probes.
    ports: dict[str, int]
    ready_path: str


def matching_image(model: Model, image: str) -> str:
    """`image`, if its libraries are those that built the engine."""
    if not model.is_engine:
        raise UnreadableInputError(
            "--image: a PyTorchCheckpoint is tied to no release. Name an image with TensorRT-LLM 1.3 or later."
        )
    library, tensorrt = model.manifest.tools.get("tensorrt_llm"), model.manifest.tools.get("tensorrt")
    if library != _TENSORRT_LLM or release_of(tensorrt or _TENSORRT) != release_of(_TENSORRT):
        raise UnreadableInputError(
            f"--image: the engine needs TensorRT-LLM {library} with TensorRT {tensorrt or 'of that release'}, and "
            f"{image} has {_TENSORRT_LLM} with {_TENSORRT}. Name an image that has the engine's."
        )
    return image
