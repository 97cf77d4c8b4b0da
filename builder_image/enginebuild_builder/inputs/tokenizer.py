"""A model's tokenizer as transformers loads it, the same in versions 4 and 5. A broken one is never passed over."""

import json
from pathlib import Path
from typing import Any

from enginebuild_api.diagnosis import excerpt
from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.inputs.data.tokenizer_files import TokenizerFiles
from enginebuild_builder.inputs.data.tokenizer_names import CONFIG, FAST, is_tokenizer_file
from enginebuild_builder.modeling.versions import tokenizer_options


def load_tokenizer(job: Job) -> Any | None:
    """The source's. None only when it has no tokenizer file of any kind."""
    return read_tokenizer(Path(job.source_dir), job.spec.model.trust_remote_code)


def read_tokenizer(folder: Path, trust_remote_code: bool, owner: str = MODEL) -> Any | None:
    """Raises a BuildError, whose message starts with `owner`, unless the tokenizer and each chat template load."""
    paths = [*folder.glob("*"), *folder.glob("additional_chat_templates/*")]
    names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    if not any(map(is_tokenizer_file, names)):
        return None
    files = TokenizerFiles(names, lambda name: (folder / name).read_bytes(), trust_remote_code, owner)
    try:
        tokenizer = _load(folder, files, trust_remote_code)
        tokenizer.encode("A text.")
        ordinary = len(tokenizer) - len(tokenizer.added_tokens_decoder)
    except Exception as error:  # The tokenizer libraries raise bare Exceptions.
        raise _explained(error, files, owner) from None
    # Where transformers 5 finds no file that its class reads, it keeps that class's placeholder tokens.
    if ordinary <= 1:
        fault = f"gives {type(tokenizer).__name__} no vocabulary"
        raise files.broken(" with ".join(files.vocabularies) or CONFIG, fault, f"Add the model's {FAST}")
    return tokenizer


def _load(folder: Path, files: TokenizerFiles, trust_remote_code: bool) -> Any:
    import transformers

    options = tokenizer_options(files.config)
    is_generic = FAST in files.names and not files.runs_code and not _has_class(folder, files)
    loader = transformers.PreTrainedTokenizerFast if is_generic else transformers.AutoTokenizer
    return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=trust_remote_code, **options)


def _has_class(folder: Path, files: TokenizerFiles) -> bool:
    """Whether this transformers has the class that the files name. If not, tokenizer.json says all."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    if name := files.config.get("tokenizer_class"):
        return tokenizer_class_from_name(name) is not None
    config = folder / "config.json"
    return config.is_file() and json.loads(config.read_bytes()).get("model_type") in CONFIG_MAPPING


def _explained(error: Exception, files: TokenizerFiles, owner: str) -> BuildError:
    if files.needs_trust:
        return files.untrusted()
    said = f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError):
        message = f"the tokenizer needs a library that the builder lacks ({excerpt(said)})."
        remedy = f"Add the model's {FAST}, or set spec.run.image to an image that has the library."
        return BuildError(Reason.UNSUPPORTED_MODEL, owner, message, remedy)
    files.fast()
    # tokenizer.json is sound by now.
    suspects = [name for name in files.names if name != FAST and is_tokenizer_file(name)] or [FAST]
    return files.broken(" or ".join(suspects), f"cannot be loaded: {said}")
