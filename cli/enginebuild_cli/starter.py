"""The manifest that `enginebuild init` writes."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

from enginebuild_api.formats import FORMATS, KV_CACHE_FORMATS
from enginebuild_api.models.parameters import count_parameters
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import estimate_memory, estimate_text
from enginebuild_api.resources.build import API_VERSION, KIND, EngineBuild, InvalidResourceError, parse_build
from enginebuild_api.resources.spec import EngineBuildSpec, Output
from enginebuild_api.resources.spec.quantization import AUTO
from enginebuild_cli.errors import UnreadableInputError

_CLAIM_PREFIX = "pvc://"
_FOLDER_CLAIM = "models"
_COMMENTS = {
    "huggingFace": "For a gated model, add tokenSecretRef: {name: SECRET} to huggingFace. revision pins a commit.",
    "volume": "A PersistentVolumeClaim of the namespace. On one machine, pass --volume CLAIM=DIR for it.",
    "output": "A server loads a TensorRTEngine or a PyTorchCheckpoint. A TensorRTCheckpoint is trtllm-build's input.",
    "dtype": "The type of the unquantized weights.",
    "quantization": f"format: {', '.join(FORMATS)}, or {AUTO} to mix them. kvCache: {', '.join(KV_CACHE_FORMATS)}. "
    "Give calibration.dataset text like that which the model will serve.",
    "parallelism": "The smallest layout that fits. The build runs tensor x pipeline x context ranks.",
    "gpu": "The nodes' nvidia.com/gpu.product label, or a GPU profile of the chart.",
    "limits": "The engine refuses requests beyond these. Larger ones cost GPU memory.",
    "validation": "With skip, the artifact is Ready unchecked. init sets it only where no check could run. "
    f"maxKlDivergence and maxPerplexityRatio bound the loss, and are the budget of format {AUTO}.",
}


def draft_build(model: str, name: str | None, settings: dict[str, Any]) -> tuple[EngineBuild, dict[str, Path]]:
    """The build as it was asked for, and the folder that stands for its claim if the model is a folder."""
    source: dict[str, Any] = {"huggingFace": {"repo": model}}
    folders = {}
    if model.startswith(_CLAIM_PREFIX):
        claim, _, path = model.removeprefix(_CLAIM_PREFIX).partition("/")
        source = {"volume": {"claimName": claim, "path": path or "."}}
    elif Path(model, "config.json").is_file():
        folder = Path(model).resolve()
        source, model = {"volume": {"claimName": _FOLDER_CLAIM, "path": folder.name}}, folder.name
        folders[_FOLDER_CLAIM] = folder.parent
    words = re.findall(r"[a-z0-9]+", model.rstrip("/").rpartition("/")[2].lower())
    metadata = {"name": name or "-".join(words)[:63].strip("-") or "model"}
    document = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {"model": source} | settings}
    try:
        return parse_build(document), folders
    except InvalidResourceError as error:
        raise UnreadableInputError("\n  ".join([f"the options make no valid {KIND}:", *error.problems])) from None


def outputs_to_try(spec: EngineBuildSpec) -> list[Output]:
    """Unless the spec names one, those that a server loads."""
    if "output" in spec.model_fields_set:
        return [spec.output]
    return [Output.TENSORRT_ENGINE] * bool(spec.gpu.product) + [Output.PYTORCH_CHECKPOINT]


def document_of(build: EngineBuild) -> dict[str, Any]:
    """The fields that differ from their defaults, and those that people most often change."""
    spec = build.spec
    shown = {
        "model": spec.model.model_dump(exclude_defaults=True),
        "output": spec.output.value,
        "dtype": spec.dtype,
        "quantization": {"format": spec.quantization.format, "kvCache": spec.quantization.kv_cache},
        "parallelism": spec.parallelism.dump(),
        "gpu": spec.gpu.dump(),
        "limits": spec.limits.dump() if spec.is_engine else None,
        "validation": {"skip": spec.validation.skip} | spec.validation.model_dump(exclude_defaults=True),
    }
    fields = {name: value for name, value in shown.items() if value}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": build.metadata.name}, "spec": fields}


def commented(build: EngineBuild, facts: Facts, sizing: str | None = None) -> str:
    """`sizing` says why it has its layout, where that is not the smallest."""
    document, shape = document_of(build), facts.shape
    fields = document.pop("spec")
    summary = f"{shape.architecture}, {count_parameters(shape).total / 1e9:.3g}B parameters. "
    text = _comment(summary + estimate_text(estimate_memory(build.spec, shape)))
    text += _comment("After an edit, run `enginebuild check -f FILE`. `kubectl explain eb.spec` lists every field.")
    text += yaml.safe_dump(document, sort_keys=False) + "spec:\n"
    comments = _COMMENTS | ({"parallelism": sizing} if sizing else {})
    for name, value in fields.items():
        section = yaml.safe_dump({name: value}, sort_keys=False)
        text += textwrap.indent(_comment(comments[next(iter(value)) if name == "model" else name]) + section, "  ")
    return text + "  # Unset, it is the chart's default.\n  # workspace: {claimName: CLAIM}\n"


def _comment(text: str) -> str:
    return textwrap.fill(text, 118, initial_indent="# ", subsequent_indent="# ") + "\n"
