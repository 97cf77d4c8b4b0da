"""Checks the files beside the weights: each is the source's, and the artifact has no file that nothing explains."""

import filecmp
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import TOKENIZER_FOLDER
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.expected import (
    CODE_KEYS,
    ArtifactError,
    key_problems,
    read_object,
    stray_files,
    without_code,
)
from enginebuild_builder.checkpoint.hf_folder import (
    CONFIG_NAME,
    INDEX_NAME,
    QUANTIZATION_FILES,
    RECIPE_NAME,
    weight_files,
)
from enginebuild_builder.inputs.served_tokenizer import loadable
from enginebuild_builder.validate.declared import undeclared

_NAMES_CODE = re.compile("|".join(CODE_KEYS).encode())
# A server that cannot parse one of these does not start.
_SETTINGS = re.compile(r"(generation|tokenizer|(video_)?(pre)?processor)_config\.json")


def carried_problems(job: Job, written: Collection[str]) -> Iterator[str]:
    """`written` are the files that hold the weights and describe them, which other checks read."""
    artifact, originals = Path(job.artifact_dir), _originals(job)
    for name, original in originals.items():
        try:
            yield from _copy_problems(artifact, name, original, job)
        except ArtifactError as error:
            yield str(error)
    yield from stray_files(artifact, {*originals, *written})


def _originals(job: Job) -> dict[str, Path]:
    """By the name of each one's copy."""
    files, replaced = job.inputs[MODEL].files, {INDEX_NAME}
    if any(name.endswith(".safetensors") for name in files):
        replaced.update(weight_files(Path(job.source_dir), files))
    if job.shape.quantized_with and job.spec.quantization.enabled:
        replaced.update(QUANTIZATION_FILES, [RECIPE_NAME])
    names = [name for name in files if name not in replaced]
    originals = {name: Path(job.source_dir, name) for name in names if name != CONFIG_NAME}
    if job.spec.is_engine:
        originals |= {f"{TOKENIZER_FOLDER}/{name}": Path(job.source_dir, name) for name in names}
    for position, adapter in enumerate(job.inputs[field] for field in job.spec.adapters()):
        originals |= {f"lora/{position}/{name}": Path(adapter.folder, name) for name in adapter.files}
    return originals


def _copy_problems(artifact: Path, name: str, original: Path, job: Job) -> Iterator[str]:
    if not (artifact / name).is_file():
        raise ArtifactError(f"{name} is missing")
    if _SETTINGS.fullmatch(name):
        read_object(artifact, name)
    wanted = _rewritten(name, original, job.spec.model.trust_remote_code)
    if job.shape.quantized_with and name == f"{TOKENIZER_FOLDER}/{CONFIG_NAME}":
        wanted = undeclared(wanted or read_object(original.parent, original.name))
    if wanted is not None:
        yield from (f"{name}: {problem}" for problem in key_problems(read_object(artifact, name), wanted))
    elif not filecmp.cmp(artifact / name, original, shallow=False):
        yield f"{name} is not the source's"


def _rewritten(name: str, original: Path, with_code: bool) -> object:
    """None for a file that keeps its bytes. The tokenizer check shows that a tokenizer is still the source's."""
    may_name_code = not with_code and original.suffix == ".json" and _NAMES_CODE.search(original.read_bytes())
    with suppress(ArtifactError):
        if may_name_code or original.name == "tokenizer_config.json":
            wanted = loadable(name, settings := read_object(original.parent, original.name), with_code)
            wanted = wanted if with_code else without_code(wanted)
            return wanted if wanted != settings else None
    return None
