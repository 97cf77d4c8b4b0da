"""Compares an artifact's weights and scales with the source. Each rank takes its own share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import CheckpointConfig
from enginebuild_builder.modeling.weights import Views, Weights
from enginebuild_builder.validate.details import layer_errors
from enginebuild_builder.validate.findings import Findings
from enginebuild_builder.validate.pairing import Pairing
from enginebuild_builder.validate.ranges import source_ranges
from enginebuild_builder.validate.rank_pairing import RankFilePairing
from enginebuild_builder.validate.scales import judge_scales, read_scales, unstored_cache_scales
from enginebuild_builder.validate.source_model import source_weights, stored_source
from enginebuild_builder.validate.weights import Unmerged, judge_weights, weight_errors

if TYPE_CHECKING:
    from enginebuild_builder.validate.source_results import SourceResults


@dataclass(frozen=True)
class Comparison:
    job: Job
    world: Group
    device: torch.device
    progress: Callable[[str], None]
    source: Callable[[], "SourceResults"]
    findings: Findings

    def of_shard(self, config: CheckpointConfig, shard: dict[str, Tensor]) -> None:
        job, rank = self.job, self.world.rank
        self.against(
            source_weights(Path(job.source_dir), stored_source(job, self.device, torch.float32)),
            lambda source: RankFilePairing(shard, Views(source), config, rank, job.shape.tied_embeddings),
        )

    def against(self, source: Weights, pair: Callable[[Weights], Pairing]) -> None:
        dtype = getattr(torch, self.job.dtype)
        self.of(pair(source), Unmerged(pair(source.without_adapter()), dtype) if source.computed else None)

    def of(self, pairing: Pairing, unmerged: Unmerged | None = None) -> None:
        job, findings, quantization = self.job, self.findings, pairing.quantization
        has_scales = any(each.inputs for each in quantization.schemes) or bool(quantization.kv_cache_quant_algo)
        has_scales, ranges = has_scales and job.spec.calibrated, dict[str, Tensor]()
        if has_scales or (job.spec.uses_gptq and quantization.schemes):
            self.progress("Measuring the source's ranges")
            ranges = source_ranges(job, self.world, self.device, self.source, has_scales)
        self.progress("Comparing weights with the source")
        errors = findings.from_all_ranks(list(weight_errors(pairing, self.device, ranges, unmerged)))
        findings.checks.append(judge_weights(errors, job.spec.validation.max_weight_error))
        findings.details = findings.details.replace(layers=layer_errors(errors))
        if has_scales:
            scales = findings.from_all_ranks(list(read_scales(pairing, ranges, self.device)))
            scales += unstored_cache_scales(pairing, ranges, latent=bool(job.shape.latent_kv_size))
            findings.checks.append(judge_scales(scales, job.spec.validation.max_scale_factor))
