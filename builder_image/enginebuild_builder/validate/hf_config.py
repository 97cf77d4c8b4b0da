"""Checks the files that describe a PyTorchCheckpoint: config.json, and the index by which a loader finds tensors."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from safetensors import safe_open

from enginebuild_api.errors import BuildError
from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import ArtifactError, key_problems, read_object, without_code
from enginebuild_builder.checkpoint.header import StoredTensor
from enginebuild_builder.checkpoint.hf_folder import (
    CONFIG_NAME,
    INDEX_NAME,
    QUANT_CONFIG_NAME,
    SINGLE_NAME,
)
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.modeling.reference.config import CheckpointConfig, RankMapping, class_keys
from enginebuild_builder.modeling.reference.decoder import ACTIVATIONS
from enginebuild_builder.validate.config import needed_positions
from enginebuild_builder.validate.declared import PRODUCER, undeclared, wanted_quantization_config, wanted_settings


def read_hf_shape(folder: Path) -> ModelShape:
    try:
        return read_shape(read_object(folder, CONFIG_NAME))
    except BuildError as error:
        raise ArtifactError(error.message) from None


def hf_config_problems(folder: Path, job: Job) -> Iterator[str]:
    """config.json is the source's, but for the type, the format, a head that is not tied and code that was left out."""
    wanted = read_object(Path(job.source_dir), CONFIG_NAME)
    # A quantized source with no format keeps its type, and what it says of itself.
    if job.spec.quantization.enabled or not job.shape.quantized_with:
        wanted = undeclared(wanted) if job.shape.quantized_with else wanted
        wanted |= {"dtype": job.dtype, "torch_dtype": job.dtype}
    if read_shape(wanted).tied_embeddings and not job.shape.tied_embeddings:
        wanted["tie_word_embeddings"] = False
        if "tie_word_embeddings" in (text_config := dict(wanted.get("text_config") or {})):
            wanted["text_config"] = text_config | {"tie_word_embeddings": False}
    if not job.spec.model.trust_remote_code:
        wanted = without_code(wanted)
    if declares_formats(folder, job):
        file = read_object(folder, QUANT_CONFIG_NAME)
        problems = key_problems(file, {"producer": PRODUCER, "quantization": (settings := wanted_settings(job, file))})
        yield from (f"{QUANT_CONFIG_NAME}: {problem}" for problem in problems)
        wanted["quantization_config"] = wanted_quantization_config(job, settings, file)
    yield from key_problems(read_object(folder, CONFIG_NAME), wanted)


def declares_formats(folder: Path, job: Job) -> bool:
    """Whether it must have hf_quant_config.json. Under a tight budget, `format: auto` may have quantized nothing."""
    asked = job.spec.quantization
    is_optional = asked.is_auto and not asked.kv_scheme.numbers
    return asked.enabled and (not is_optional or (folder / QUANT_CONFIG_NAME).exists())


def has_reference_runtime(shape: ModelShape) -> bool:
    is_dense_generator = not shape.experts and shape.task == "generate"
    return (
        is_dense_generator and shape.family.standard and shape.activation in ACTIVATIONS and not shape.beyond_rank_files
    )


def runtime_config(shape: ModelShape, quantization: StoredQuantization, job: Job) -> CheckpointConfig:
    """For slicing the checkpoint as the spec's ranks would."""
    layout = job.spec.parallelism.layout
    return CheckpointConfig(
        architecture=shape.architecture,
        dtype=job.dtype,
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden_size,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_size=shape.head_size,
        intermediate_size=shape.intermediate_size,
        vocab_size=shape.vocab_size,
        max_position_embeddings=needed_positions(shape),
        position_embedding_type="rope_gpt_neox",
        hidden_act=shape.activation,
        norm_epsilon=shape.norm_epsilon,
        rotary_base=shape.rope_base,
        rotary_scaling=shape.rope_scaling,
        attn_bias=shape.qkv_bias,
        mlp_bias=shape.mlp_bias,
        use_parallel_embedding=True,
        mapping=RankMapping(
            world_size=layout.world, tp_size=layout.tensor, pp_size=layout.pipeline, cp_size=layout.context
        ),
        quantization=quantization,
        **class_keys(shape.architecture, shape.max_positions),
    )


def weight_file_names(folder: Path, stored: Mapping[str, StoredTensor]) -> set[str]:
    names = {tensor.path.relative_to(folder).as_posix() for tensor in stored.values()}
    return names if names == {SINGLE_NAME} else names | {INDEX_NAME}


def weight_file_problems(folder: Path, stored: Mapping[str, StoredTensor]) -> Iterator[str]:
    names = weight_file_names(folder, stored)
    for name in sorted(names - {INDEX_NAME}):
        with safe_open(folder / name, "pt") as file:
            if (kind := (file.metadata() or {"format": "pt"}).get("format")) != "pt":
                yield f"{name} says that its format is {kind}, not pt"
    if INDEX_NAME in names:
        wanted = {
            "metadata": {"total_size": sum(tensor.size for tensor in stored.values())},
            "weight_map": {name: tensor.path.relative_to(folder).as_posix() for name, tensor in stored.items()},
        }
        yield from (f"{INDEX_NAME}: {each}" for each in key_problems(read_object(folder, INDEX_NAME), wanted))
