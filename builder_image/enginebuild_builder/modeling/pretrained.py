"""A Hugging Face folder as transformers loads it."""

from pathlib import Path
from typing import Any

import torch
import transformers

from enginebuild_builder.checkpoint.contents import missing_tensor
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.versions import is_transformers_4, rope_keys_for_4


class Pretrained:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        transformers.logging.disable_progress_bar()
        self._folder = folder
        self._options = {"local_files_only": True, "trust_remote_code": trust_remote_code}

    def config(self) -> Any:
        config = transformers.AutoConfig.from_pretrained(self._folder, **self._options)
        if is_transformers_4():
            config.update(rope_keys_for_4(getattr(config, "rope_parameters", None)))
        return config

    def model(self, **options: Any) -> Any:
        """By default on the host and in its stored type. Its weights are then mapped, and read only when used."""
        source, config = TensorSource(self._folder), self.config()
        # transformers may put the embedding in place of the stored head.
        if source.has_own_head():
            config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            self._folder,
            config=config,
            use_safetensors=True,
            output_loading_info=True,
            **({"dtype": getattr(torch, source.main_type)} | options | self._options),
        )
        # transformers would fill these with random numbers.
        if missing := sorted(loading["missing_keys"]):
            raise missing_tensor(missing[0])
        return model
