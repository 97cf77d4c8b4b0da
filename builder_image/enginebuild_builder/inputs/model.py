"""The model: a Hugging Face folder."""

import json
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_api.models.stored import read_quantization
from enginebuild_api.models.values import section
from enginebuild_api.planning.facts import Facts
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import MERGED, MODEL, EngineBuildSpec
from enginebuild_builder.checkpoint.contents import checked_source, merged_adapter, source_of
from enginebuild_builder.checkpoint.hf_folder import (
    CONFIG_NAME,
    QUANT_CONFIG_NAME,
    QUANTIZATION_FILES,
    index_file,
    weight_files,
)
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.inputs.adapter import open_adapter
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.inputs.carried import MAX_FILES, carried_files, left_out, left_out_warnings
from enginebuild_builder.inputs.chat_settings import other_chat_settings
from enginebuild_builder.inputs.data.tokenizer_names import CONFIG as TOKENIZER_CONFIG
from enginebuild_builder.inputs.embedding import module_weights, pools
from enginebuild_builder.inputs.own_code import check_code_is_there, check_model_code, check_tokenizer_code
from enginebuild_builder.inputs.random_model import RandomModel
from enginebuild_builder.inputs.sources import Sources
from enginebuild_builder.inputs.sources.base import OpenSource


def open_inputs(sources: Sources) -> tuple[Facts, dict[str, Input]]:
    """The weights that the build reads, by field, and what their configs say. Reads only those configs."""
    shape, model = _open_model(sources)
    inputs, adapters = {}, []
    for field in (spec := sources.request.spec).named_adapters():
        adapter, inputs[field] = open_adapter(field, sources.open(field), shape, spec.merges)
        adapters.append(adapter)
    merges = spec.merges and spec.model.config is None
    chat = other_chat_settings(sources.open(MERGED), sources.open(MODEL)) if merges else []
    # The model comes last, so that an adapter that does not fit it is found before the long download.
    return Facts(shape=shape, adapters=adapters, other_chat_settings=chat), inputs | {MODEL: model}


def _open_model(sources: Sources) -> tuple[ModelShape, Input]:
    spec = sources.request.spec
    if (config := spec.model.config) is not None:
        shape = read_shape(config)
        return shape, RandomModel(sources.request, config, shape, sources.show)
    source = sources.open(MODEL)
    shape = read_shape(config := source.read_json(CONFIG_NAME))
    check_model_code(spec, config, shape)
    shape = with_other_files(shape, source)
    choose = cache(partial(_needed_files, spec, config, shape))
    return shape, SourceFiles(source, choose, partial(checked_source, shape=shape, rank_files=spec.has_rank_files))


def with_other_files(shape: ModelShape, source: OpenSource) -> ModelShape:
    """With what only the files beside config.json say."""
    # Older ModelOpt checkpoints do not say so in config.json.
    if not shape.quantized_with and QUANT_CONFIG_NAME in source.names():
        settings = {**section(source.read_json(QUANT_CONFIG_NAME), "quantization"), "quant_method": "modelopt"}
        shape = shape.replace(**read_quantization({"quantization_config": settings}, has_experts=shape.experts > 0))
    if shape.architecture.endswith("ForCausalLM") and pools(source):
        shape = shape.replace(task="embed")
    return shape


def with_left_out(sources: Sources, job: Job) -> Job:
    if job.spec.diffusion or MODEL not in sources.opened:
        return job
    entries = left_out(sources.opened[MODEL].names(), job.inputs[MODEL].files)
    return job.replace(left_out=entries[:MAX_FILES], warnings=[*job.warnings, *left_out_warnings(entries)])


def with_stored_head(job: Job) -> Job:
    """For when the weights have been fetched. A head that they hold is used, whatever config.json says.

    Raises unless each tensor of an adapter that is to be merged has its place among them.
    """
    said_tied = job.shape.tied_embeddings and job.spec.model.config is None
    if said_tied and TensorSource(Path(job.source_dir)).has_own_head():
        job = job.replace(shape=job.shape.replace(tied_embeddings=False))
    if adapter := merged_adapter(job):
        if job.shape.tied_embeddings and job.shape.task == "generate" and adapter.changes_vocabulary:
            warning = f"{MERGED}: it changes the embedding or the head, so the artifact no longer ties them."
            job = job.replace(shape=job.shape.replace(tied_embeddings=False), warnings=[*job.warnings, warning])
        source_of(job)
    return job


def _needed_files(spec: EngineBuildSpec, config: dict[str, Any], shape: ModelShape, source: OpenSource) -> list[str]:
    names, taken = source.names(), {CONFIG_NAME, *module_weights(source)}
    if shape.quantized_with:
        taken.update(name for name in QUANTIZATION_FILES if name in names)
    if TOKENIZER_CONFIG in names:
        check_tokenizer_code(spec, source.read_json(TOKENIZER_CONFIG), names)
    with tempfile.TemporaryDirectory() as scratch:
        if index := index_file(names):
            Path(scratch, index).write_text(json.dumps(source.read_json(index)))
            taken.add(index)
        taken.update(weight_files(Path(scratch), names))
    carried = carried_files(source, taken, with_code=spec.model.trust_remote_code)
    check_code_is_there(spec, config, shape, carried)
    return sorted([*taken, *carried])
