"""A Hugging Face folder as transformers reads it."""

from pathlib import Path
from typing import Any

import torch
import transformers

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.modeling.versions import is_transformers_4, rope_keys_for_4, without_weights

# For each task, those that may have its model, the likeliest first.
_AUTO_CLASSES = {
    "generate": ("AutoModelForCausalLM", "AutoModelForImageTextToText"),
    "score": ("AutoModelForSequenceClassification", "AutoModelForTokenClassification"),
    "embed": ("AutoModel",),
}


class Pretrained:
    def __init__(self, folder: Path, shape: ModelShape, trust_remote_code: bool) -> None:
        transformers.logging.disable_progress_bar()
        self._folder, self._shape = folder, shape
        # Servers have their own code for the architectures that transformers has, and a model's own is often older.
        self._own_code = trust_remote_code and _plain(shape.architecture) not in map(_plain, dir(transformers))

    def config(self) -> Any:
        try:
            config = transformers.AutoConfig.from_pretrained(
                self._folder, local_files_only=True, trust_remote_code=self._own_code
            )
        except ValueError as error:
            raise self._unknown(str(error).partition(". ")[0]) from None
        for each in {id(each): each for each in (config, config.get_text_config())}.values():
            vars(each).pop("quantization_config", None)
            if is_transformers_4():
                each.update(rope_keys_for_4(getattr(each, "rope_parameters", None)))
            # transformers may put the embedding in place of the stored head.
            if not self._shape.tied_embeddings:
                each.tie_word_embeddings = False
        return config

    def outline(self, dtype: torch.dtype) -> Any:
        """The model without its weights."""
        config = self.config()
        loader = self._auto_class(config)
        # transformers 4 builds each part of a wrapper in the type that the part's own config names.
        for part in filter(None, (getattr(config, name, None) for name in config.sub_configs)):
            part.dtype = dtype
        return without_weights(lambda: loader.from_config(config, dtype=dtype, trust_remote_code=self._own_code))

    def _auto_class(self, config: Any) -> Any:
        """The one that gives the class which config.json names, or else the task's first that knows the config."""
        names = _AUTO_CLASSES[self._shape.task]
        found = {name: getattr(transformers, name)._model_mapping.get(type(config), None) for name in names}
        classes = {name: each.__name__ for name, each in found.items() if each}
        if self._own_code:
            own = {name: str(path).rpartition(".")[2] for name, path in getattr(config, "auto_map", {}).items()}
            classes |= {name: each for name, each in own.items() if name in names or each == self._shape.architecture}
        if not classes:
            raise self._unknown("it has no class for that")
        named = (name for name, each in classes.items() if _plain(each) == _plain(self._shape.architecture))
        return getattr(transformers, next(named, next(iter(classes))))

    def _unknown(self, cause: str) -> BuildError:
        message = f"transformers {transformers.__version__} cannot load {self._shape.architecture}: {cause}."
        remedy = "Use a builder image with a newer transformers, or set trustRemoteCode if the model has its own code."
        return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, remedy)


def _plain(name: str) -> str:
    return name.replace("_", "").lower()
