"""The files that a server needs beside the weights."""

import json
import shutil
from pathlib import Path

from enginebuild_api.job import Job
from enginebuild_api.manifest import TOKENIZER_FOLDER
from enginebuild_api.spec import MODEL, Output
from enginebuild_builder.convert.config import CONFIG_NAME
from enginebuild_builder.convert.hugging_face import CODE_KEYS, without_code, write_json
from enginebuild_builder.hf_checkpoint import INDEX_NAME


def add_companions(job: Job) -> None:
    """Copies the model's other files into the artifact, and each adapter into lora/POSITION as trtllm-build does."""
    artifact, trusted = Path(job.artifact_dir), job.spec.model.trust_remote_code
    if not job.spec.diffusion:
        files = job.inputs[MODEL].files
        names = [name for name in files if name not in (CONFIG_NAME, INDEX_NAME) and not name.endswith(".safetensors")]
        _copy(job.source_dir, names, artifact, keep_code=trusted)
        if job.spec.output is Output.TENSORRT_ENGINE:
            # trtllm-serve's chat endpoint reads the model's config.json from beside the tokenizer.
            _copy(job.source_dir, [*names, CONFIG_NAME], artifact / TOKENIZER_FOLDER, keep_code=trusted)
    for position, field in enumerate(job.spec.adapters()):
        folder, adapter = artifact / "lora" / str(position), job.inputs[field]
        # trtllm-build's ranks all copy to these paths at once, so what they leave cannot be trusted.
        shutil.rmtree(folder, ignore_errors=True)
        _copy(adapter.folder, adapter.files, folder, keep_code=True)


def _copy(source: str, names: list[str], folder: Path, *, keep_code: bool) -> None:
    for name in names:
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(source, name), target)
        if not keep_code and name.endswith(".json"):
            _drop_code_keys(target)


def _drop_code_keys(path: Path) -> None:
    """Any other file keeps its bytes, such as a vocabulary with such a word in it, or one that is not JSON after all."""
    text = path.read_bytes()
    if any(key.encode() in text for key in CODE_KEYS):
        try:
            changed = (plain := without_code(settings := json.loads(text))) != settings
        except (ValueError, RecursionError):
            return
        if changed:
            write_json(path, plain)
