"""The source model as transformers runs it. Only rank 0 imports this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from enginebuild_builder.as_llama import internlm2_shape, load_as_llama
from enginebuild_builder.validate.weights import map_source

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")


class SourceModel:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        transformers.logging.disable_progress_bar()
        self._folder = folder
        self._options = {"local_files_only": True, "trust_remote_code": trust_remote_code}

    def tokenizer(self) -> Any:
        """None for a folder that has none."""
        if not any((self._folder / name).exists() for name in _TOKENIZER_FILES):
            return None
        try:
            return transformers.AutoTokenizer.from_pretrained(self._folder, **self._options)
        except (AttributeError, ValueError):
            # transformers 4 cannot read all that 5 writes in tokenizer_config.json.
            return transformers.PreTrainedTokenizerFast(tokenizer_file=str(self._folder / "tokenizer.json"))

    @torch.no_grad()
    def logits(self, sequences: Sequence[Sequence[int]], rows: Sequence[int], device: torch.device) -> list[Tensor]:
        """The logits of the last `rows[i]` positions of each sequence, from one pass over the weights."""
        model = self.load(device)
        # Attention is causal, so padding on the right needs no mask.
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens) for tokens in sequences], batch_first=True)
        wanted = torch.zeros_like(ids, dtype=torch.bool)
        for index, (tokens, count) in enumerate(zip(sequences, rows, strict=True)):
            wanted[index, len(tokens) - count : len(tokens)] = True
        model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][wanted.to(device)][None])
        ids = ids.to(device)
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        return list(logits[0].cpu().split(list(rows)))

    def load(self, device: torch.device) -> Any:
        """The weights stay on the host in their stored type. Each is on the device, in float32, only while in use."""
        tensors = map_source(self._folder)
        stored = max(tensors.values(), key=Tensor.numel).dtype
        if shape := internlm2_shape(self._folder):
            model = load_as_llama(tensors, shape, dtype=stored)
        else:
            model = transformers.AutoModelForCausalLM.from_pretrained(
                self._folder, config=self._config(), dtype=stored, use_safetensors=True, **self._options
            )
        for buffer in model.buffers():
            buffer.data = buffer.to(device)
        for module in model.modules():
            if list(module.parameters(recurse=False)):
                _widen_while_running(module, device)
        return model

    def _config(self) -> Any:
        config = transformers.AutoConfig.from_pretrained(self._folder, **self._options)
        # transformers 4 keeps 5's spelling as an unknown key, and would run with the default rope instead.
        if transformers.__version__.startswith("4.") and (rope := dict(getattr(config, "rope_parameters", None) or {})):
            config.rope_theta = rope.pop("rope_theta", config.rope_theta)
            config.rope_scaling = config.rope_scaling or rope or None
        return config


def _widen_while_running(module: torch.nn.Module, device: torch.device) -> None:
    stored = [(parameter, parameter.data) for parameter in module.parameters(recurse=False)]

    def widen(*_: object) -> None:
        for parameter, data in stored:
            parameter.data = data.to(device).float()

    def restore(*_: object) -> None:
        for parameter, data in stored:
            parameter.data = data

    module.register_forward_pre_hook(widen)
    module.register_forward_hook(restore)
