"""Measures the source's ranges on the calibration rows. The ranks share the batches."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.validate.references import cached_result

if TYPE_CHECKING:
    from enginebuild_builder.validate.source_results import SourceResults

# For fewer, a rank would spend longer on importing transformers and reading the weights than it saves the others.
TOKENS_FOR_A_RANK = 16384


def source_ranges(
    job: Job, world: Group, device: torch.device, source: Callable[[], "SourceResults"], scales: bool
) -> dict[str, Tensor]:
    """Every rank calls this, and gets them. Without `scales` to check, only the first batch runs, to be sketched."""
    # Few CPUs compute quickly in 16 bits.
    dtype = torch.float32 if device.type == "cpu" else getattr(torch, job.dtype)
    # The reference runtime's own families always give both, so that builds of any format share the result.
    cache = job.spec.quantization.kv_cache != "none" or job.shape.family.native

    def measure(batches: list[Tensor]) -> dict[str, Tensor]:
        ranks = min(max(sum(map(Tensor.numel, batches)) // TOKENS_FOR_A_RANK, 1), world.size)
        mine = {number: batch for number, batch in enumerate(batches) if number % ranks == world.rank}
        ranges: dict[str, Tensor] = {}
        for share in world.collect(source().ranges(mine, dtype, cache, job.spec.uses_gptq) if mine else {}):
            ranges |= {name: amax.maximum(ranges.get(name, amax)) for name, amax in share.items()}
        return ranges

    # Rank 0 sends the batches if it finds no stored result, and in either case the result.
    if world.rank == 0:
        batches = source().text.calibration[: None if scales else 1]
        inputs = ["ranges", [batch.tolist() for batch in batches], str(dtype), cache, job.spec.uses_gptq]
        return world.broadcast(cached_result(job, inputs, lambda: measure(world.broadcast(batches))))
    sent: list[Tensor] | dict[str, Tensor] = world.broadcast(None)
    while isinstance(sent, list):
        measure(sent)
        sent = world.broadcast(None)
    return sent
