"""Runs a PyTorchCheckpoint of an architecture that the reference runtime lacks, on rank 0.

transformers would ignore ModelOpt's scales without a word, so it gets the weights that they stand for.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from enginebuild_api.job import Job
from enginebuild_builder.pretrained import Pretrained
from enginebuild_builder.runtime.checkpoint import ArtifactError
from enginebuild_builder.runtime.hf_files import KEY_SCALE, VALUE_SCALE
from enginebuild_builder.runtime.quantized import ACTIVATIONS, HUGGING_FACE, Matrix, Quantization, read_matrix
from enginebuild_builder.runtime.runner import CannotRunError, Generation, Request
from enginebuild_builder.runtime.search import Search
from enginebuild_builder.runtime.streamed import last_logits, linear_layers, stream

_HOST = torch.device("cpu")


class TransformersRunner:
    def __init__(
        self, job: Job, tensors: Mapping[str, Tensor], quantization: Quantization, device: torch.device
    ) -> None:
        modules = (name.removesuffix(".weight") for name in tensors)
        found = {name: read_matrix(tensors, name, quantization.quant_algo, HUGGING_FACE, _HOST) for name in modules}
        matrices = {name: matrix for name, matrix in found.items() if matrix}
        self._model, self._device = stream(_load(job, tensors, matrices), device), device
        for name, layer in linear_layers(self._model).items():
            if (matrix := matrices.get(name)) and matrix.input_scale is not None:
                smoothing = None if matrix.smoothing is None else matrix.smoothing.to(device)
                matrix = replace(matrix, input_scale=matrix.input_scale.to(device), smoothing=smoothing)
                layer.register_forward_pre_hook(partial(_round_input, matrix))
        self._cache_algorithm = quantization.kv_cache_quant_algo
        self._cache_scales: dict[int, Tensor] = {}
        for name, scale in tensors.items():
            if match := re.search(rf"\.(\d+)\..*\.({KEY_SCALE}|{VALUE_SCALE})$", name):
                scale = scale.to(device, torch.float32)
                self._cache_scales[int(match[1])] = scale.maximum(self._cache_scales.get(int(match[1]), scale))

    def generate(self, request: Request) -> list[Generation]:
        """Each step reads the sequences whole: architectures have little in common in how they cache."""
        if request.adapters or request.window:
            raise CannotRunError("for this architecture, only an engine takes adapters or an attention window")
        search, sequences = Search(request), [list(prompt) for prompt in request.prompts]
        rows = [min(request.scored_positions, len(tokens)) for tokens in sequences]
        on_cache = self._as_cached if self._cache_algorithm else None
        for _ in range(request.new_tokens):
            moves = search.advance(last_logits(self._model, sequences, rows, self._device, on_cache))
            sequences, rows = [[*sequences[parent], token] for parent, token in moves], [1] * len(moves)
        return search.generations()

    def close(self) -> None:
        del self._model

    def _as_cached(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        assert self._cache_algorithm
        rounded, scale = ACTIVATIONS[self._cache_algorithm][0], self._cache_scales.get(layer)
        return (keys, values) if scale is None else (rounded(keys, scale), rounded(values, scale))


def _round_input(matrix: Matrix, _: object, args: tuple[Tensor, ...]) -> Tensor:
    """The smoothing is already in the weight."""
    rounded = matrix.rounded_inputs(args[0])
    return rounded if matrix.smoothing is None else rounded / matrix.smoothing


def _load(job: Job, tensors: Mapping[str, Tensor], matrices: Mapping[str, Matrix]) -> Any:
    trusted, dtype = job.spec.model.trust_remote_code, getattr(torch, job.dtype)
    scales = (*HUGGING_FACE, KEY_SCALE, VALUE_SCALE)
    state = {name: tensor for name, tensor in tensors.items() if name.rpartition(".")[2] not in scales}
    try:
        config = Pretrained(Path(job.artifact_dir), trusted).config()
        vars(config).pop("quantization_config", None)
        with torch.device("meta"):
            outline = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=trusted)
        transposed = {name for name, layer in linear_layers(outline).items() if not isinstance(layer, torch.nn.Linear)}
        for name, matrix in matrices.items():
            weight = matrix.smoothed(matrix.values_in_use()).to(dtype)
            state[f"{name}.weight"] = weight.T.contiguous() if name in transposed else weight
        model, loading = type(outline).from_pretrained(
            None, config=config, state_dict=state, dtype=dtype, output_loading_info=True
        )
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise ArtifactError(f"transformers cannot load the checkpoint: {error}") from None
    # transformers would fill these with random numbers.
    if loading["missing_keys"]:
        raise ArtifactError(f"the checkpoint lacks {min(loading['missing_keys'])}")
    return model
