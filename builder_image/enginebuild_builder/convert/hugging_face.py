"""Writes a PyTorchCheckpoint with no format: the source's tensors in the build's type, or as they are if quantized."""

from pathlib import Path

from enginebuild_api.planning.quantized import is_carried
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_builder.checkpoint.contents import source_of
from enginebuild_builder.checkpoint.header import STORED_TYPES
from enginebuild_builder.checkpoint.hf_config import METADATA, write_description
from enginebuild_builder.checkpoint.hf_folder import weights_name
from enginebuild_builder.checkpoint.writer import PendingTensor, write_tensors
from enginebuild_builder.system.progress import Reporter


def copy_model(job: Job, rank: int, ranks: int, progress: Reporter) -> StageResult:
    """The ranks share the source's files among them."""
    source = source_of(job)
    carried = is_carried(job.spec, job.shape)
    paths = sorted({tensor.path for tensor in source.stored.values()})
    names = {path: weights_name(number, len(paths)) for number, path in enumerate(paths)}
    tensors: dict[str, list[PendingTensor]] = {file: [] for file in names.values()}
    for name, stored in sorted(source.stored.items(), key=lambda item: item[1].offset):
        dtype = STORED_TYPES[stored.dtype] if carried else source.written_type(name, job.dtype)
        tensors[names[stored.path]].append(PendingTensor(name, dtype, stored.shape, source.values(name, dtype)))
    files = []
    for number, file in list(enumerate(tensors))[rank::ranks]:
        progress("Writing the weights", number, len(paths), "files")
        files.append(write_tensors(Path(job.checkpoint_dir, file), tensors[file], METADATA))
    if rank == 0:
        size = sum(tensor.size for each in tensors.values() for tensor in each)
        write_description(job, {name: names[stored.path] for name, stored in source.stored.items()}, size)
    return StageResult(files=files)
