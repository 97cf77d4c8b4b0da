"""The perplexity of a last good artifact that has none on record. Its source may be gone, so its own files run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError
from enginebuild_api.models.shape import read_shape
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Perplexity
from enginebuild_api.resources.spec import Output
from enginebuild_builder.checkpoint.expected import ArtifactError, read_object
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.inputs.tokenizer import read_tokenizer
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.emulation import emulated
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.modeling.reference.config import read_config
from enginebuild_builder.modeling.reference.hf_experts import with_experts_apart
from enginebuild_builder.modeling.reference.hf_files import open_files, read_quantization
from enginebuild_builder.modeling.reference.model import ReferenceRunner
from enginebuild_builder.modeling.reference.rank_files import read_shard
from enginebuild_builder.modeling.runner import Scorer
from enginebuild_builder.modeling.transformers_runner import TransformersRunner
from enginebuild_builder.system.verify import NoManifestError, read_manifest
from enginebuild_builder.validate.perplexities import on_general_text
from enginebuild_builder.validate.prompts import general_rows
from enginebuild_builder.validate.row_scores import loss_of


def score_last_good(job: Job, world: Group, progress: Callable[[str], None]) -> Perplexity | None:
    """On the general text, with its own tokenizer. Only rank 0 gets it. None if its files cannot be run."""
    assert job.request.last_good
    folder, problem = Path(job.request.workspace, job.request.last_good.path), None
    try:
        open_scorer = _opener(job, folder, world)
        tokenizer = read_tokenizer(folder, job.spec.model.trust_remote_code)
        rows = general_rows(job, tokenizer)
    except (ArtifactError, BuildError, NoManifestError) as error:
        progress(problem := f"The last good artifact cannot be scored: {error}")
    if any(world.collect(problem)) or not open_scorer:
        return None
    losses = [0.0] * len(rows)

    def add(index: int, start: int, logits: Tensor) -> None:
        losses[index] += loss_of(logits, rows[index][start + 1 : start + len(logits) + 1])

    open_scorer().score(rows, list(map(len, rows)), add)
    return on_general_text(tokenizer, rows, losses) if world.rank == 0 else None


def _opener(job: Job, folder: Path, world: Group) -> Callable[[], Scorer] | None:
    """None for a rank that has no part in running it."""
    manifest, device = read_manifest(folder), device_of(job, world)
    if manifest.output is Output.PYTORCH_CHECKPOINT:
        if world.rank:
            return None
        own = job.replace(artifact_dir=str(folder), shape=read_shape(read_object(folder, CONFIG_NAME)))
        quantization = read_quantization(folder) if job.spec.quantization.enabled else StoredQuantization()
        model = emulated(own, with_experts_apart(open_files(folder)[1]), quantization, device, torch.float32)
        return partial(TransformersRunner, model, own.shape, [])
    if manifest.output is Output.TENSORRT_ENGINE:
        folder = Path(job.engine_checkpoint(manifest.resolved))
    if (config := read_config(folder, None)).layout.world != world.size:
        raise ArtifactError(f"it is for {config.layout.world} ranks, and this build has {world.size}")
    shard = read_shard(folder, config, world.rank)
    return partial(ReferenceRunner, config, shard, world, device, job.shape.sliding_window, streamed=True)
