"""The validate stage, on every rank of the artifact."""

from functools import partial

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.stages import validation_starts_early
from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.diffusion.gate import validate as validate_dit
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.system.mpirun import wait_for_release
from enginebuild_builder.system.process import lasting_imports
from enginebuild_builder.validate.gate import validate
from enginebuild_builder.validate.source_text import SourceText


def work(rank: Rank) -> StageResult:
    # TensorRT-LLM's threads use the world communicator, so ours is a copy.
    job, world, text = rank.job, Group(rank.comm.Dup()), SourceText(rank.job)
    if world.rank == 0 and not (job.spec.diffusion or job.spec.weightless):
        with lasting_imports():
            from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel  # noqa: F401
        # Convert loads the tokenizer meanwhile, and transformers copies a tokenizer's own code without a lock.
        if validation_starts_early(job.spec) and not (job.validate_only or job.spec.model.trust_remote_code):
            text.read_ahead()
    if world.rank == 0:
        wait_for_release()
    world.collect(None)
    try:
        result = (validate_dit if job.spec.diffusion else partial(validate, text=text))(job, world, rank.progress)
    except torch.OutOfMemoryError:
        message = "validation ran out of GPU memory."
        remedy = "Split the model over more GPUs."
        raise BuildError(Reason.GPU_OUT_OF_MEMORY, "spec.parallelism", message, remedy) from None
    # The other ranks sleep here, rather than spin in MPI's exit, while rank 0 runs the source.
    world.collect(None)
    return result


if __name__ == "__main__":
    run_stage("validate", work)
