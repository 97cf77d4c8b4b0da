"""Which of a model's files go into its artifact beside the weights: all but those that no server should read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from fnmatch import translate

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.hf_folder import QUANTIZATION_FILES
from enginebuild_builder.inputs.sources.base import OpenSource
from enginebuild_builder.inputs.sources.volume import MAX_FOLDER_FILES

# Several times the largest tokenizer. A larger file is weights or data in a format that is not listed here.
MAX_FILE_BYTES = 256 << 20
MAX_FILES, MAX_BYTES = 10_000, 2 << 30
_MAX_LISTED, _MAX_NAME_LENGTH = 12, 60


def _matcher(patterns: str) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, patterns.split())), re.IGNORECASE).match


# A folder that holds one of these is another model, or a copy of this one.
_is_other_model = _matcher(
    """*.safetensors *.gguf *.ggml *.onnx *.onnx_data *.onnx.data *.h5 *.keras *.msgpack *.ot *.tflite *.pte *.mlmodel
    *.engine *.plan *.nemo *.ckpt *.pth *.distcp *model*.bin *model*.pt *model*.npz weight*.bin weight*.npz
    *.safetensors.index*.json *.bin.index*.json *.h5.index.json *.msgpack.index.json
    adapter_config.json trainer_state.json"""
)
_is_pickle_log_or_data = _matcher(
    """*.bin *.pt *.pkl *.pickle *.joblib *.dill *.pyc *.pyo
    *.log *.out *tfevents* all_results.json train_results.json eval_results.json latest zero_to_fp32.py
    *.jsonl *.jsonl.* *.parquet *.arrow *.zip *.tar *.tar.* *.tgz"""
)
_is_training_folder = _matcher(
    "checkpoint-[0-9]* global_step[0-9]* runs logs wandb mlruns lightning_logs tensorboard __pycache__ lost+found"
)
# At the top: our own names, and files that would tell a loader that the weights are other than they are.
_is_reserved = _matcher(f"manifest.json lora tokenizer params.json {' '.join(QUANTIZATION_FILES)}")
_is_code = _matcher(
    """*.py *.pyi *.pyx *.ipynb *.whl *.so *.so.* *.pyd *.dll *.dylib *.exe *.sh *.bat *.ps1 *.js
    *.c *.cc *.cpp *.cu *.cuh *.h"""
)
# A server may need one of these, so the build fails if it cannot be read.
_is_essential = _matcher("*.json *.jinja *.model *.model.* *.txt *.tiktoken *.py")


def carried_files(source: OpenSource, taken: Collection[str], *, with_code: bool) -> list[str]:
    """`taken` are needed anyway: config.json, the weights, their index and what describes their quantization."""
    names = [name for name in source.names() if name not in taken]
    counts = Counter(name.partition("/")[0] for name in names)
    models = {name.rpartition("/")[0] for name in names if _is_other_model(name.rpartition("/")[2])}

    def is_wanted(name: str) -> bool:
        *folders, file = parts = name.split("/")
        return name.isprintable() and not (
            _is_hidden(name)
            or _is_reserved(parts[0])
            or counts[parts[0]] > MAX_FOLDER_FILES
            or any(map(_is_training_folder, folders))
            or any("/".join(folders[: depth + 1]) in models for depth in range(len(folders)))
            or _is_other_model(file)
            or _is_pickle_log_or_data(file)
            or (_is_code(file) and not with_code)
        )

    wanted = sorted(filter(is_wanted, names))
    if len(wanted) > MAX_FILES:
        raise _too_much(f"{MAX_FILES:,} files")
    sizes = {name: size for name in wanted if (size := _size(source, name)) is not None and size <= MAX_FILE_BYTES}
    if sum(sizes.values()) > MAX_BYTES:
        raise _too_much(f"{MAX_BYTES >> 30} GiB of files")
    return list(sizes)


def left_out(names: Collection[str], used: Collection[str]) -> list[str]:
    """The hidden ones are last. A folder that was left out whole is one entry."""
    folders = {name.partition("/")[0] for name in used}
    entries = set()
    for name in set(names).difference(used):
        top, slash, _ = name.partition("/")
        entries.add(name if top in folders else top + slash)
    ordered = sorted(entries, key=lambda name: (_is_hidden(name), name))
    return [name if name.isprintable() else ascii(name) for name in ordered]


def left_out_warnings(entries: Sequence[str]) -> list[str]:
    """One, or none where only hidden files were left out."""
    if all(map(_is_hidden, entries)):
        return []
    shown = [name[:_MAX_NAME_LENGTH] for name in entries[:_MAX_LISTED]]
    more = f" and {len(entries) - len(shown):,} more" * (len(entries) > len(shown))
    return [f"spec.model: left out of the artifact: {', '.join(shown)}{more}."]


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def _size(source: OpenSource, name: str) -> int | None:
    """None for such things as a link to nothing."""
    try:
        return source.size(name)
    except BuildError:
        if _is_essential(name):
            raise
        return None


def _too_much(limit: str) -> BuildError:
    message = f"beside the weights there are over {limit} to copy into the artifact."
    return BuildError(Reason.INVALID_SPEC, MODEL, message, "Give the model a folder of its own.")
