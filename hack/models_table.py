"""The table of models against outputs and formats. Each cell is what preflight's rules say of that model's config."""

import json
from pathlib import Path
from typing import Any

from enginebuild_api.formats import FORMATS
from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import run_rules
from enginebuild_api.preflight.findings import errors_in
from enginebuild_api.preflight.library import TRANSFORMERS
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_PUBLISHED = Path(__file__).parent.parent / "tests/api/data/published.json"
_START, _END = "<!-- The table of models:", "<!-- End of the table of models. -->"
# These take the sizes of the published model whose decoder they share.
_OTHER_HEADS = {"Qwen3ForSequenceClassification": "A score head", "Qwen3Model": "A bare decoder, for embeddings"}
_DECODER = "Qwen/Qwen3-32B"


def with_models(page: str, notice: str) -> str:
    configs = {model["name"]: model["config"] for model in json.loads(_PUBLISHED.read_text())}
    rows = [_row(name.partition("/")[2], config) for name, config in configs.items()]
    rows.sort(key=str.lower)
    rows += [_row(label, configs[_DECODER] | {"architectures": [name]}) for name, label in _OTHER_HEADS.items()]
    outputs = " | ".join(f"`{output}`" for output in reversed(Output))
    lines = [
        f"{_START} {notice} -->",
        "",
        f"| Model | Architecture | Published as | {outputs} | Needs transformers 5 | TensorRT-LLM 1.3 lists it |",
        "|---" * (5 + len(Output)) + "|",
        *rows,
        "",
        _END,
    ]
    return page[: page.index(_START)] + "\n".join(lines) + page[page.index(_END) + len(_END) :]


def _row(name: str, config: dict[str, Any]) -> str:
    facts = Facts(shape=(shape := read_shape(config)))
    in_old_image = run_rules(_spec(Output.PYTORCH_CHECKPOINT, "none"), facts.replace(tensorrt_llm_version="1.2.1"))
    needs_newer = any(finding.rule == TRANSFORMERS.id for finding in in_old_image)
    cells = [
        name,
        shape.architecture,
        shape.quantized_with or "",
        *(_formats(output, facts) for output in reversed(Output)),
        ("or its own code" if shape.own_code else "yes") if needs_newer else "",
        "yes" if shape.family.pytorch_backend else "no",
    ]
    return f"| {' | '.join(cells)} |"


def _formats(output: Output, facts: Facts) -> str:
    refused = [name for name in FORMATS if errors_in(run_rules(_spec(output, name), facts))]
    accepted = [name for name in FORMATS if name not in refused]
    if not accepted or not refused:
        return "All" if accepted else "Refused"
    prefix, names = ("All but ", refused) if len(refused) < len(accepted) else ("", accepted)
    return prefix + ", ".join(f"`{name}`" for name in names)


def _spec(output: Output, name: str) -> EngineBuildSpec:
    model = {"volume": {"claimName": "models"}}
    return EngineBuildSpec.model_validate({"model": model, "output": output, "quantization": {"format": name}})
