"""Starts quantizing. The GPU warms up during the seconds that the libraries take to import."""

import errno
import shutil
from pathlib import Path

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import key_of
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import enforce
from enginebuild_api.preflight.modelopt import check_modelopt
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_builder.checkpoint.contents import source_of
from enginebuild_builder.modeling.device import rank_device, warming_up
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.system.machine import library_version
from enginebuild_builder.system.process import lasting_imports
from enginebuild_builder.system.progress import Reporter

# Raise this when what is left in the unfinished folder changes its form.
_SNAPSHOT_FORM = 2


@torch.no_grad()
def quantize(job: Job, world: Group, progress: Reporter) -> StageResult:
    # Prepare may not have known the image's version.
    enforce(check_modelopt(job.spec, Facts(shape=job.shape, modelopt_version=library_version("nvidia-modelopt"))))
    source = source_of(job)
    Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(job.spec.quantization.calibration.seed)
    unfinished = world.broadcast(_unfinished_folder(job, world.size) if world.rank == 0 else None)
    unfinished.mkdir(parents=True, exist_ok=True)
    try:
        device = rank_device(job.spec, world)
        with lasting_imports(), warming_up(device, getattr(torch, job.dtype)):
            # transformers would put this off until the first use.
            from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel  # noqa: F401

            from enginebuild_builder.quantize.model import Quantizer
        quantizer = Quantizer(job, source, unfinished, world, device, progress)
        if job.spec.quantization.is_auto:
            from enginebuild_builder.quantize.auto import quantize_to_budget

            return quantize_to_budget(quantizer)
        return quantizer.quantize()
    except OSError as error:
        # After any other failure, the next attempt goes on from what is there.
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            shutil.rmtree(unfinished.parent, ignore_errors=True)
        raise
    except torch.OutOfMemoryError:
        remedy = "Raise gpu.memoryLimitGiB if it is set, lower quantization.calibration.maxLength, or use a larger GPU."
        raise BuildError(Reason.GPU_OUT_OF_MEMORY, "spec.gpu", "quantization ran out of GPU memory.", remedy) from None


def _unfinished_folder(job: Job, ranks: int) -> Path:
    """An attempt goes on from another only with as many ranks, and if the source is untouched since that began."""
    files = (Path(each.folder, name).stat() for each in job.weight_inputs for name in each.files)
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in files]
    folder = Path(job.checkpoint_dir).with_name("unfinished") / key_of([_SNAPSHOT_FORM, ranks, stamps])
    for other in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(other)
    return folder
