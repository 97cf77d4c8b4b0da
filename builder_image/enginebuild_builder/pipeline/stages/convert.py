"""The convert stage. Each converter is imported only if it is the one: most take seconds to load."""

from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.stages import converter_for
from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.convert.hugging_face import copy_model
from enginebuild_builder.convert.rank_files import write_rank_files
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage


def convert(rank: Rank) -> StageResult:
    job, converter = rank.job, converter_for(rank.job)
    if rank.count != job.spec.ranks:
        message = f"{job.spec.parallelism.layout} needs {job.spec.ranks} ranks, but {rank.count} were started."
        raise BuildError(Reason.WORLD_SIZE_MISMATCH, "spec.parallelism", message)
    Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
    shards = job.spec.parallelism.layout.shards_of(rank.number, rank.count)
    if converter == "copy":
        return copy_model(job, rank.number, rank.count, rank.progress)
    if converter == "native":
        return write_rank_files(job, shards, rank.progress)
    if converter == "library":
        from enginebuild_builder.engine.library import convert_with_library

        return convert_with_library(job, shards, rank.progress)
    from enginebuild_builder.modeling.group import Group

    world = Group(rank.comm)
    if converter == "dit":
        from enginebuild_builder.diffusion.convert import convert_dit

        result = convert_dit(job, world, rank.progress)
    else:
        from enginebuild_builder.quantize.start import quantize

        result = quantize(job, world, rank.progress)
    # Ranks that write nothing sleep here, rather than spin in MPI's exit.
    world.collect(None)
    return result


if __name__ == "__main__":
    run_stage("convert", convert, uses_mpi=lambda job: converter_for(job) not in ("copy", "native"))
