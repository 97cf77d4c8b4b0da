"""The files that a server needs beside the weights."""

import json
import shutil
from pathlib import Path

from enginebuild_api.planning.quantized import is_carried
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import TOKENIZER_FOLDER
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.expected import CODE_KEYS, without_code
from enginebuild_builder.checkpoint.hf_config import without_quantization, write_json
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, QUANTIZATION_FILES, RECIPE_NAME, beside_weights
from enginebuild_builder.inputs.data.tokenizer_names import CONFIG as TOKENIZER_CONFIG
from enginebuild_builder.inputs.served_tokenizer import loadable


def add_companions(job: Job) -> None:
    """Copies the model's other files into the artifact, and each adapter into lora/POSITION as trtllm-build does."""
    artifact, trusted = Path(job.artifact_dir), job.spec.model.trust_remote_code
    if not job.spec.diffusion:
        stale = {CONFIG_NAME}
        if job.shape.quantized_with and not is_carried(job.spec, job.shape):
            stale |= {*QUANTIZATION_FILES, RECIPE_NAME}
        names = [name for name in beside_weights(Path(job.source_dir), job.inputs[MODEL].files) if name not in stale]
        _copy(job.source_dir, names, artifact, "", keep_code=trusted)
        if job.spec.is_engine:
            # trtllm-serve's chat endpoint reads the model's config.json from beside the tokenizer.
            _copy(job.source_dir, [*names, CONFIG_NAME], artifact, TOKENIZER_FOLDER, keep_code=trusted)
            if job.shape.quantized_with:
                config = artifact / TOKENIZER_FOLDER / CONFIG_NAME
                write_json(config, without_quantization(json.loads(config.read_bytes())))
    for position, field in enumerate(job.spec.adapters()):
        folder, adapter = f"lora/{position}", job.inputs[field]
        # trtllm-build's ranks all copy to these paths at once, so what they leave cannot be trusted.
        shutil.rmtree(artifact / folder, ignore_errors=True)
        _copy(adapter.folder, adapter.files, artifact, folder, keep_code=True)


def _copy(source: str, names: list[str], artifact: Path, folder: str, *, keep_code: bool) -> None:
    for name in names:
        (target := artifact / folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(source, name), target)
        if name == TOKENIZER_CONFIG or (not keep_code and name.endswith(".json") and _may_name_code(target)):
            _rewrite(artifact, Path(folder, name).as_posix(), keep_code)


def _may_name_code(path: Path) -> bool:
    text = path.read_bytes()
    return any(key.encode() in text for key in CODE_KEYS)


def _rewrite(artifact: Path, name: str, keep_code: bool) -> None:
    """A file that needs no change keeps its bytes, as does one that is not JSON after all."""
    try:
        served = loadable(name, settings := json.loads((artifact / name).read_bytes()), keep_code)
        served = served if keep_code else without_code(served)
    except (ValueError, RecursionError):
        return
    if served != settings:
        write_json(artifact / name, served)
