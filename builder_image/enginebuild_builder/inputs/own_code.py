"""Whether a model can be loaded without the code that comes with it. Neither that code nor transformers is run."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec


def check_model_code(spec: EngineBuildSpec, config: Mapping[str, Any], shape: ModelShape) -> None:
    if spec.model.trust_remote_code or not _uses_auto_map(spec, config, shape):
        return
    if transformers_lacks("modeling_auto", shape.architecture, str(config.get("model_type"))):
        raise _untrusted(
            f"transformers does not have {shape.architecture}, so the model needs the code that comes with it"
        )


def check_code_is_there(
    spec: EngineBuildSpec, config: Mapping[str, Any], shape: ModelShape, carried: Collection[str]
) -> None:
    """Once trusted, the code is what transformers loads, even of an architecture that it has."""
    if spec.model.trust_remote_code and _uses_auto_map(spec, config, shape):
        for named in filter(None, map(config["auto_map"].get, ("AutoConfig", "AutoModelForCausalLM"))):
            if (file := f"{str(named).rpartition('.')[0]}.py") not in carried:
                message = f"auto_map in config.json needs {file[:200]}, which is not among the model's files."
                remedy = "Put that code beside config.json, and name it in auto_map without a repository."
                raise BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, remedy)


def check_tokenizer_code(spec: EngineBuildSpec, settings: Mapping[str, Any], names: Collection[str]) -> None:
    """`settings` are those of tokenizer_config.json. A tokenizer.json can be loaded without any class of its own."""
    if spec.model.trust_remote_code or not settings.get("auto_map") or "tokenizer.json" in names:
        return
    if transformers_lacks("tokenization_auto", str(settings.get("tokenizer_class")).removesuffix("Fast")):
        raise _untrusted("there is no tokenizer.json, so the tokenizer needs the code that comes with the model")


def _uses_auto_map(spec: EngineBuildSpec, config: Mapping[str, Any], shape: ModelShape) -> bool:
    """Rank files of the native families are written and validated without the model's code."""
    native = shape.family.native and spec.has_rank_files
    return (
        not native and spec.model.config is None and isinstance(named := config.get("auto_map"), dict) and bool(named)
    )


def transformers_lacks(table: str, *names: str) -> bool:
    """False where transformers is not installed."""
    known = _names_in(table)
    return bool(known) and not all(name.lower() in known for name in names)


@cache
def _names_in(table: str) -> frozenset[str]:
    """Read as text, since importing these modules imports torch."""
    if not (found := find_spec("transformers")) or not found.origin:
        return frozenset()
    text = (Path(found.origin).parent / "models" / "auto" / f"{table}.py").read_text(encoding="utf-8")
    return frozenset(re.findall(r'"([\w-]+)"', text.lower()))


def _untrusted(problem: str) -> BuildError:
    remedy = "Read that code, then set spec.model.trustRemoteCode to true."
    return BuildError(Reason.INVALID_SPEC, "spec.model.trustRemoteCode", f"{problem}.", remedy)
