"""Runs a PyTorchCheckpoint of an architecture that the reference runtime lacks, on rank 0.

transformers would ignore ModelOpt's scales without a word, so it gets the weights that they stand for.
"""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.codecs import codec_of
from enginebuild_builder.modeling.offload import in_stored_types, last_logits, linear_layers, offloaded
from enginebuild_builder.modeling.per_request import with_adapter, with_window
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.modeling.quantized import HUGGING_FACE, Matrix, StoredQuantization, read_matrix
from enginebuild_builder.modeling.reference.hf_files import KEY_SCALE, VALUE_SCALE
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.modeling.search import Search
from enginebuild_builder.modeling.serving import serving_of

_HOST = torch.device("cpu")


class TransformersRunner:
    def __init__(
        self, job: Job, tensors: Mapping[str, Tensor], quantization: StoredQuantization, device: torch.device
    ) -> None:
        modules = (name.removesuffix(".weight") for name in tensors)
        found = {name: read_matrix(tensors, name, quantization.scheme, HUGGING_FACE, _HOST) for name in modules}
        matrices = {name: matrix for name, matrix in found.items() if matrix}
        self._model, self._device = offloaded(_load(job, tensors, matrices), device), device
        for name, layer in linear_layers(self._model).items():
            if (matrix := matrices.get(name)) and matrix.input_scale is not None:
                smoothing = None if matrix.smoothing is None else matrix.smoothing.to(device)
                matrix = replace(matrix, input_scale=matrix.input_scale.to(device), smoothing=smoothing)
                layer.register_forward_pre_hook(partial(_round_input, matrix))
        self._adapters, self._can_overflow = serving_of(job).adapters, job.dtype == "float16"
        self._own_window = None if job.shape.mixed_windows else job.shape.sliding_window
        self._cache_numbers = quantization.kv_scheme.numbers
        self._cache_scales: dict[int, Tensor] = {}
        for name, scale in tensors.items():
            if match := re.search(rf"\.(\d+)\..*\.({KEY_SCALE}|{VALUE_SCALE})$", name):
                scale = scale.to(device, torch.float32)
                self._cache_scales[int(match[1])] = scale.maximum(self._cache_scales.get(int(match[1]), scale))

    def generate(self, request: Request) -> list[Generation]:
        """peft takes one adapter at a time."""
        found: dict[int, Generation] = {}
        places = range(len(request.prompts))
        for adapter in dict.fromkeys(map(request.adapter_of, places)):
            chosen = [index for index in places if request.adapter_of(index) == adapter]
            part = replace(request, prompts=[request.prompts[index] for index in chosen], adapters=())
            with self._set_up(adapter, request.window, torch.float32):
                generations = self._search(part)
            if self._can_overflow and request.beams == 1:
                with self._set_up(adapter, request.window, torch.float16), in_stored_types(self._model):
                    generations = self._with_overflows(part, generations)
            found |= zip(chosen, generations, strict=True)
        return [found[index] for index in places]

    def _set_up(self, adapter: int | None, window: int | None, dtype: torch.dtype) -> ExitStack:
        with ExitStack() as stack:
            if adapter is not None:
                stack.enter_context(with_adapter(self._model, self._adapters[adapter], self._device, dtype))
            if window and window != self._own_window:
                stack.enter_context(with_window(self._model, window, dtype))
            return stack.pop_all()

    def _search(self, request: Request) -> list[Generation]:
        """Each step reads the sequences whole: architectures have little in common in how they cache."""
        search, sequences = Search(request), [list(prompt) for prompt in request.prompts]
        rows = [min(request.scored_positions, len(tokens)) for tokens in sequences]
        for _ in range(request.new_tokens):
            moves = search.advance(self._logits(sequences, rows))
            sequences, rows = [[*sequences[parent], token] for parent, token in moves], [1] * len(moves)
        return search.generations()

    def _with_overflows(self, request: Request, generations: list[Generation]) -> list[Generation]:
        """Reads the same tokens again, and spoils each position whose logits are not finite this time."""
        wide = [each.logits for each in generations if each.logits is not None]
        sequences = [[*prompt, *each.tokens[:-1]] for prompt, each in zip(request.prompts, generations, strict=True)]
        narrow = self._logits(sequences, list(map(len, wide)))
        return [
            replace(generation, logits=logits.where(again.isfinite(), torch.nan))
            for generation, logits, again in zip(generations, wide, narrow, strict=True)
        ]

    def _logits(self, sequences: list[list[int]], rows: list[int]) -> list[Tensor]:
        on_cache = self._as_cached if self._cache_numbers else None
        return last_logits(self._model, sequences, rows, self._device, on_cache)

    def close(self) -> None:
        del self._model

    def _as_cached(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        rounded, scale = codec_of(self._cache_numbers).round, self._cache_scales.get(layer)
        if scale is None:
            return keys, values
        return rounded(_widened(keys), scale).to(keys.dtype), rounded(_widened(values), scale).to(values.dtype)


def _round_input(matrix: Matrix, _: object, args: tuple[Tensor, ...]) -> Tensor:
    """The smoothing is already in the weight."""
    rounded = matrix.rounded_inputs(_widened(args[0]))
    return (rounded if matrix.smoothing is None else rounded / matrix.smoothing).to(args[0].dtype)


def _widened(values: Tensor) -> Tensor:
    """Rounding would clip an infinity, and so hide the overflow."""
    return values.float().nan_to_num(torch.nan, torch.nan, torch.nan)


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
