"""The weights in a Hugging Face folder: which files hold them, and whether they are what config.json describes."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint import internlm2
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, StoredTensor, damaged, read_header

CONFIG_NAME = "config.json"
INDEX_NAME = "model.safetensors.index.json"
SINGLE_NAME = "model.safetensors"
QUANT_CONFIG_NAME = "hf_quant_config.json"

EMBEDDING = "model.embed_tokens.weight"
FINAL_NORM = "model.norm.weight"
LM_HEAD = "lm_head.weight"
# Tensors that ModelOpt, block FP8, AWQ and GPTQ, and compressed-tensors add to a linear module.
_QUANTIZED_ENDINGS = (".weight_scale", ".pre_quant_scale", ".weight_scale_inv", ".qweight", ".weight_packed")


def weights_name(number: int, files: int) -> str:
    """What transformers calls one of a model's weight files, counted from 0."""
    return f"model-{number + 1:05}-of-{files:05}.safetensors" if files > 1 else SINGLE_NAME


def main_type(tensors: Mapping[str, StoredTensor]) -> str:
    """The type of most matrices, such as bfloat16. The largest may be an embedding that is kept in float32."""
    floats = [tensor for tensor in tensors.values() if tensor.dtype in FLOAT_TYPES]
    counts = Counter(tensor.dtype for tensor in [each for each in floats if len(each.shape) > 1] or floats)
    return FLOAT_TYPES[max(sorted(counts), key=counts.__getitem__)].name


def index_file(names: Collection[str]) -> str | None:
    """The index that `weight_files` will read, if any. As in transformers, a single file wins over an index."""
    return INDEX_NAME if INDEX_NAME in names and SINGLE_NAME not in names else None


def weight_files(folder: Path, names: Collection[str]) -> list[str]:
    """Those of a source's files, `names`, that hold the weights. Only `index_file(names)` need be in `folder` yet."""
    if index_file(names):
        files = _indexed_files(folder / INDEX_NAME)
        if missing := [file for file in files if file not in names]:
            message = f"{missing[0]} is missing ({len(missing)} of the {len(files)} files that {INDEX_NAME} lists are)."
            raise BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, "Copy or upload the whole model.")
        return files
    if SINGLE_NAME in names:
        return [SINGLE_NAME]
    raise _no_weights(names)


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    """Where each tensor of a model is. Reads only headers."""
    try:
        names = {path.name for path in folder.iterdir() if path.is_file()}
    except PermissionError:
        raise _unreadable(str(folder)) from None
    except (FileNotFoundError, NotADirectoryError):
        raise BuildError(Reason.SOURCE_NOT_FOUND, MODEL, f"there is no folder {folder}.", "Check the path.") from None
    if index_file(names):
        names |= {file for file in _indexed_files(folder / INDEX_NAME) if (folder / file).is_file()}
    tensors: dict[str, StoredTensor] = {}
    for file in weight_files(folder, names):
        try:
            header = read_header(folder / file)
        except PermissionError:
            raise _unreadable(file) from None
        if repeated := sorted(tensors.keys() & header.keys()):
            message = f"{repeated[0]} is in both {tensors[repeated[0]].path.name} and {file}."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Copy the whole model again, from one revision.")
        tensors |= header
    return tensors


def check_checkpoint(folder: Path, shape: ModelShape) -> None:
    """Raises a BuildError unless the folder has, as plain floats, every tensor that config.json calls for."""
    check_tensors(stored_tensors(folder), shape)


def check_tensors(tensors: dict[str, StoredTensor], shape: ModelShape) -> None:
    if shape.quantized_with:
        raise _already_quantized(f"config.json says that the model is already quantized ({shape.quantized_with})")
    # GPT-2 and its kin call their attention mask a bias.
    checked = (".weight", ".bias") if shape.family else (".weight",)
    for name, stored in tensors.items():
        if name.endswith(_QUANTIZED_ENDINGS) or (name.endswith(checked) and stored.dtype not in FLOAT_TYPES):
            raise _already_quantized(
                f"{name} in {stored.path.name} is of type {stored.dtype}, and shows that the model is already quantized"
            )
    if shape.family is None:
        # Only the library that loads this architecture knows its tensors' names. The headers have been read.
        return
    for name, expected in expected_tensors(shape):
        tensor = tensors.get(name)
        if tensor is None:
            message = f"config.json calls for the tensor {name}, which no weight file holds."
            remedy = "Use the config.json that was saved with these weights."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, remedy)
        if tensor.shape != expected:
            raise BuildError(
                Reason.SOURCE_CORRUPT,
                MODEL,
                f"{name} in {tensor.path.name} has the shape {list(tensor.shape)}, but config.json calls for "
                f"{list(expected)}.",
                "Use the config.json that was saved with these weights.",
            )


def expected_tensors(shape: ModelShape) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and shape of each tensor that the model is made of."""
    tensors = _llama_tensors(shape)
    return iter(internlm2.stored_shapes(tensors).items()) if shape.family == internlm2.FAMILY else tensors


def _llama_tensors(shape: ModelShape) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, inner = shape.hidden_size, shape.intermediate_size
    query, key = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    modules: dict[str, tuple[tuple[int, ...], bool]] = {
        "input_layernorm": ((hidden,), False),
        "self_attn.q_proj": ((query, hidden), shape.qkv_bias),
        "self_attn.k_proj": ((key, hidden), shape.qkv_bias),
        "self_attn.v_proj": ((key, hidden), shape.qkv_bias),
        "self_attn.o_proj": ((hidden, query), shape.attention_output_bias),
        "post_attention_layernorm": ((hidden,), False),
        "mlp.gate_proj": ((inner, hidden), shape.mlp_bias),
        "mlp.up_proj": ((inner, hidden), shape.mlp_bias),
        "mlp.down_proj": ((hidden, inner), shape.mlp_bias),
    }
    yield EMBEDDING, (shape.vocab_size, hidden)
    for layer in range(shape.layers):
        for module, (size, has_bias) in modules.items():
            yield f"model.layers.{layer}.{module}.weight", size
            if has_bias:
                yield f"model.layers.{layer}.{module}.bias", size[:1]
    yield FINAL_NORM, (hidden,)
    if not shape.tied_embeddings:
        yield LM_HEAD, (shape.vocab_size, hidden)


def unused_tensors(tensors: Collection[str], shape: ModelShape) -> list[str]:
    """Tensors that config.json has no place for, apart from the harmless copies that some checkpoints keep."""
    known = {LM_HEAD, internlm2.stored_name(LM_HEAD), *dict(expected_tensors(shape))}
    return sorted(name for name in tensors if name not in known and ".rotary_emb." not in name)


def _indexed_files(index: Path) -> list[str]:
    try:
        files = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        paths = [PurePosixPath(file) for file in files]
    except PermissionError:
        raise _unreadable(index.name) from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise damaged(index, "is not JSON with a weight_map from tensors to files") from None
    if not files:
        raise damaged(index, "lists no files")
    for file, path in zip(files, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or path.suffix != ".safetensors" or not file.isprintable():
            message = f"{index.name} lists {file!r}, which is not a .safetensors file inside the model's folder."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Correct the index.")
    return sorted(set(map(str, paths)))


def _no_weights(names: Collection[str]) -> BuildError:
    if shards := sorted(name for name in names if name.startswith("model-") and name.endswith(".safetensors")):
        message = f"there is {shards[0]} but no {INDEX_NAME}."
        return BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, "Copy or upload the whole model.")
    suffixes = (".bin", ".pt", ".pth", ".gguf", ".safetensors")
    if others := sorted(name for name in names if name.endswith(suffixes) and name != "training_args.bin"):
        message = f"the weights are in {others[0]}, and only {SINGLE_NAME} or the files of {INDEX_NAME} are read."
        remedy = "Load the model with transformers and write it again with save_pretrained()."
        return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, remedy)
    message = f"there is no {SINGLE_NAME} or {INDEX_NAME}."
    return BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, "Name the folder or repository with the weights.")


def _already_quantized(evidence: str) -> BuildError:
    remedy = "Use the model's original float16, bfloat16 or float32 weights."
    return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, f"{evidence}.", remedy)


def _unreadable(file: str) -> BuildError:
    remedy = "Make the model's files readable by all (chmod -R a+rX)."
    return BuildError(Reason.SOURCE_ACCESS_DENIED, MODEL, f"no permission to read {file}.", remedy)
