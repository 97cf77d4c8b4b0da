"""The files that a server needs beside the weights."""

import shutil
from pathlib import Path

from enginebuild_api.job import Job
from enginebuild_api.spec import MODEL
from enginebuild_builder.inputs.model import is_companion


def add_companions(job: Job) -> None:
    """Copies the tokenizer into the artifact, and each adapter into lora/POSITION as trtllm-build does."""
    artifact = Path(job.artifact_dir)
    for name in filter(is_companion, job.inputs[MODEL].files):
        shutil.copyfile(Path(job.source_dir, name), artifact / name)
    for position, field in enumerate(job.spec.adapters()):
        folder, adapter = artifact / "lora" / str(position), job.inputs[field]
        # trtllm-build's ranks all copy to these paths at once, so what they leave cannot be trusted.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name in adapter.files:
            shutil.copyfile(Path(adapter.folder, name), folder / name)
