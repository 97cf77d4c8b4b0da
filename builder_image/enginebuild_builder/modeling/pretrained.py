"""A Hugging Face folder as transformers loads it, the same in versions 4 and 5."""

from pathlib import Path
from typing import Any

import torch
import transformers

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.hf_folder import main_type, stored_tensors
from enginebuild_builder.checkpoint.stored_head import has_own_head


class Pretrained:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        transformers.logging.disable_progress_bar()
        self._folder = folder
        self._options = {"local_files_only": True, "trust_remote_code": trust_remote_code}

    def config(self) -> Any:
        config = transformers.AutoConfig.from_pretrained(self._folder, **self._options)
        # transformers 4 keeps 5's spelling as an unknown key, and would run with the default rope instead.
        if transformers.__version__.startswith("4.") and (rope := dict(getattr(config, "rope_parameters", None) or {})):
            config.rope_theta = rope.pop("rope_theta", config.rope_theta)
            config.rope_scaling = config.rope_scaling or rope or None
        return config

    def model(self, **options: Any) -> Any:
        """By default on the host and in its stored type. Its weights are then mapped, and read only when used."""
        stored = getattr(torch, main_type(stored_tensors(self._folder)))
        config = self.config()
        # transformers 4 would put the embedding in place of the stored head.
        if has_own_head(self._folder):
            config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            self._folder,
            config=config,
            use_safetensors=True,
            output_loading_info=True,
            **({"dtype": stored} | options | self._options),
        )
        # transformers would fill these with random numbers.
        if missing := sorted(loading["missing_keys"]):
            message = f"config.json calls for the tensor {missing[0]}, which no weight file holds."
            remedy = "Use the config.json that was saved with these weights."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, remedy)
        return model
