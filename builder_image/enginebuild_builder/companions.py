"""The files that a server needs beside the weights."""

import shutil
from pathlib import Path

from enginebuild_api.job import Job
from enginebuild_api.manifest import TOKENIZER_FOLDER
from enginebuild_api.spec import MODEL, Output
from enginebuild_builder.convert.config import CONFIG_NAME
from enginebuild_builder.inputs.model import is_companion


def add_companions(job: Job) -> None:
    """Copies the tokenizer into the artifact, and each adapter into lora/POSITION as trtllm-build does."""
    artifact = Path(job.artifact_dir)
    # The model's files have code only with trustRemoteCode, and its tokenizer may be part of that.
    names = [name for name in job.inputs[MODEL].files if is_companion(name) or name.endswith(".py")]
    _copy(job.source_dir, names, artifact)
    if job.spec.output is Output.TENSORRT_ENGINE and not job.spec.diffusion:
        # trtllm-serve's chat endpoint reads the model's config.json from beside the tokenizer. An engine has its own.
        _copy(job.source_dir, [*names, CONFIG_NAME], artifact / TOKENIZER_FOLDER)
    for position, field in enumerate(job.spec.adapters()):
        folder, adapter = artifact / "lora" / str(position), job.inputs[field]
        # trtllm-build's ranks all copy to these paths at once, so what they leave cannot be trusted.
        shutil.rmtree(folder, ignore_errors=True)
        _copy(adapter.folder, adapter.files, folder)


def _copy(source: str, names: list[str], folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(source, name), folder / name)
