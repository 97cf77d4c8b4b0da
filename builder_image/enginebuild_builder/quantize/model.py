"""Loads the source, and quantizes it layer by layer if it can be taken apart."""

from collections.abc import Collection
from pathlib import Path

import torch

from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.spec import Output
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.quantize.layers import Layers
from enginebuild_builder.quantize.layerwise import quantize_layers
from enginebuild_builder.quantize.progress import Progress
from enginebuild_builder.quantize.whole_model import quantize_whole


def quantize_model(
    job: Job, stored: Collection[str], world: Group, device: torch.device, progress: Progress
) -> StageResult:
    source = Pretrained(Path(job.source_dir), job.spec.model.trust_remote_code)
    tokens = calibration_tokens(job, load_tokenizer(job)) if job.spec.quantization.calibrated else []
    if not job.shape.experts:
        model = source.model()
        if layers := Layers.of(model, job.shape.layers, stored, getattr(torch, job.dtype)):
            return quantize_layers(job, model, layers, tokens, world, device, progress)
        del model
    assert job.spec.output is Output.PYTORCH_CHECKPOINT, "preflight allows rank files only for the native families"
    return StageResult(files=[] if world.rank else quantize_whole(job, source, tokens, progress))
