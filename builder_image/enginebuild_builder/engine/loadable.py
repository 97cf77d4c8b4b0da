"""Whether this machine can load an engine, which is tied to the GPU model and the libraries that built it."""

from enginebuild_api.preflight.library import release_of
from enginebuild_api.protocol.manifest import Manifest
from enginebuild_api.resources.spec import Output
from enginebuild_builder.system import machine


def machine_problems(manifest: Manifest) -> list[str]:
    """A checkpoint is tied to neither, and has none."""
    return _gpu_problems(manifest) + _library_problems(manifest) if manifest.output is Output.TENSORRT_ENGINE else []


def _gpu_problems(manifest: Manifest) -> list[str]:
    needed = manifest.inputs.get("gpusPerNode", 1)
    gpus, problems = machine.visible_gpus()[:needed], []
    if len(gpus) < needed:
        problems.append(f"GPU count: the engine needs {needed} on each node, and nvidia-smi shows {len(gpus)}")
    if not manifest.gpus:
        return [*problems, "GPU model: the manifest does not say which one built the engine"]
    built = machine.SeenGpu.parse(manifest.gpus[0])
    for gpu in dict.fromkeys(gpus):
        if gpu != built:
            what = "model" if gpu.compute_capability == built.compute_capability else "compute capability"
            problems.append(f"GPU {what}: the engine was built on {built}, and this machine has {gpu}")
    return problems


def _library_problems(manifest: Manifest) -> list[str]:
    problems = []
    for package, name in (("tensorrt_llm", "TensorRT-LLM"), ("tensorrt", "TensorRT")):
        built, here = manifest.tools.get(package), machine.library_version(package)
        if not built:
            problems.append(f"{name}: the manifest does not say which version built the engine")
        # TensorRT's wheels add .postN to a version that is the same library.
        elif built != here and not (package == "tensorrt" and release_of(built) == release_of(here or "")):
            problems.append(f"{name}: the engine was built with {built}, and this Python has {here or 'none'}")
    return problems
