"""The formats that `format: auto` chooses among, beside none."""

from enginebuild_api.formats import FORMATS, Format
from enginebuild_api.hardware.gpus import GpuModel
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.quantized import group_size, input_widths
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec

# For each generation of GPUs, the newest first: a format of four bits and one of eight.
_PAIRS = (("nvfp4", "fp8"), ("w4a8_awq", "fp8"), ("int4_awq", "int8_wo"))
INT4_EXPERT_GROUP = 128


def auto_formats(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel | None) -> list[Format]:
    """The smallest first. `gpu` is None where the spec names none, or none that is known."""
    pair = next(names for names in _PAIRS if not gpu or gpu.sm >= FORMATS[names[0]].min_sm)
    return [FORMATS[name] for name in pair if _suits(spec, shape, FORMATS[name])]


def auto_formats_of(job: Job) -> list[Format]:
    gpu = Facts(shape=job.shape, profiled_gpu=job.request.profiled_gpu).gpu(job.spec.gpu.product)
    return auto_formats(job.spec, job.shape, gpu)


def suits_experts(spec: EngineBuildSpec, shape: ModelShape, scheme: Format) -> bool:
    """Whether the PyTorch backend loads this model's routed experts in it."""
    loads = scheme.stacked_experts if shape.family.stacked_experts else scheme.pytorch_experts
    return loads and (scheme.scaling != "group" or group_size(spec, shape, scheme) == INT4_EXPERT_GROUP)


def _suits(spec: EngineBuildSpec, shape: ModelShape, scheme: Format) -> bool:
    size = group_size(spec, shape, scheme) or 1
    return not any(width % size for width in input_widths(spec, shape))
