"""ModelOpt's own calibration and export, for models such as mixtures of experts that do not go layer by layer."""

from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from torch import Tensor

from enginebuild_api.job import Job
from enginebuild_api.quantized import group_size
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec import MODEL
from enginebuild_builder.convert.hugging_face import copy_code
from enginebuild_builder.device import limit_memory, usable_memory
from enginebuild_builder.pretrained import Pretrained
from enginebuild_builder.quantize.progress import Progress
from enginebuild_builder.quantize.recipes import modelopt_config

# The output layer, embeddings, the routers of experts, and what reads images.
_NEVER = (
    *("*lm_head", "output", "*embed*", "*.wte", "*.wpe"),
    *("*router*", "*.gate", "*shared_expert_gate", "*vision*", "*visual*"),
)
# Of each GPU's memory. The rest is for activations.
_WEIGHTS_SHARE = 0.8


def quantize_whole(job: Job, source: Pretrained, tokens: list[Tensor], progress: Progress) -> None:
    """On one rank, with the model spread over all GPUs of its pod."""
    settings, gpus = job.spec.quantization, range(torch.cuda.device_count() if job.spec.gpus else 0)
    room = {}
    for gpu in gpus:
        limit_memory(job.spec, torch.device("cuda", gpu))
        room[gpu] = int(_WEIGHTS_SHARE * usable_memory(job.spec, torch.device("cuda", gpu)))
    size = sum(Path(job.source_dir, name).stat().st_size for name in job.inputs[MODEL].files)
    if room and size > sum(room.values()):
        raise BuildError(
            Reason.GPU_OUT_OF_MEMORY,
            f"spec.gpu: {job.shape.architecture} is quantized whole, and its {size / 2**30:.0f} GiB do not fit the "
            f"{len(room)} GPU(s) of one pod. Raise parallelism.tensor, or remove spec.gpu to build on CPU.",
        )
    placement = {"device_map": "auto", "max_memory": room} if room else {}
    model = source.model(dtype=getattr(torch, job.dtype), **placement)

    def feed(_: object) -> None:
        for number, batch in enumerate(tokens):
            progress("Calibrating", number, len(tokens), "batches")
            model.base_model(input_ids=batch.to(model.device), use_cache=False)

    excluded = [
        f"{name}.*{kind}_quantizer*" for name in (*_NEVER, *settings.exclude_modules) for kind in ("weight", "input")
    ]
    config = modelopt_config(settings.format, group_size(job.spec, job.shape), settings.kv_cache, excluded)
    mtq.quantize(model, config, feed if tokens else None)
    export_hf_checkpoint(model, export_dir=job.checkpoint_dir)
    copy_code(job)
