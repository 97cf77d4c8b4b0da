"""The convert stage of an unquantized PyTorchCheckpoint. The ranks share the source's files among them."""

import math
from pathlib import Path

from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.checkpoint.hf_config import copy_tensors, write_description, written_types
from enginebuild_builder.checkpoint.hf_folder import check_tensors, stored_tensors, weights_name
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage


def copy(rank: Rank) -> StageResult:
    job, folder = rank.job, Path(rank.job.checkpoint_dir)
    source = stored_tensors(Path(job.source_dir))
    check_tensors(source, job.shape)
    paths = sorted({tensor.path for tensor in source.values()})
    names = {path: weights_name(number, len(paths)) for number, path in enumerate(paths)}
    types = written_types(source, job.dtype)
    files = []
    for number in range(rank.number, len(paths), rank.count):
        rank.progress("Writing the weights", number, len(paths), "files")
        tensors = {name: tensor for name, tensor in source.items() if tensor.path == paths[number]}
        files.append(copy_tensors(folder / names[paths[number]], tensors, types))
    if rank.number == 0:
        size = sum(math.prod(tensor.shape) * types[name].itemsize for name, tensor in source.items())
        write_description(job, {name: names[tensor.path] for name, tensor in source.items()}, size)
    return StageResult(files=files)


if __name__ == "__main__":
    run_stage("convert", copy, uses_mpi=False)
