"""The tables of architectures and rules, which end the preflight page."""

from enginebuild_api.models.families import architectures
from enginebuild_api.preflight.findings import RULES

_HEADING = "\n## Architectures\n"


def with_rules(page: str, notice: str) -> str:
    rules = [
        f"| `{rule.id}`{'' if rule.waivable else ' (fixed)'} | `{rule.field.removeprefix('spec.')}` | {rule.grade} | "
        f"{rule.reason if rule.severity == 'error' else ''} | {rule.description} |"
        for rule in sorted(RULES.values(), key=lambda rule: (rule.field, rule.id))
    ]
    lines = [
        f"<!-- The rest of this page: {notice} -->",
        "",
        "| Converted by | Architectures |",
        "|---|---|",
        f"| enginebuild | {', '.join(architectures(lambda family: family.native))} |",
        f"| TensorRT-LLM 1.2.1 | {', '.join(architectures(lambda family: family.library_class))} |",
        "| transformers, for a `PyTorchCheckpoint` only | Any other [decoder](models.md) |",
        "",
        "TensorRT-LLM 1.3 lists these as supported: "
        f"{', '.join(architectures(lambda family: family.pytorch_backend))}.",
        "",
        "## Rules",
        "",
        "A rule marked (fixed) cannot be waived.",
        "",
        "| Rule | Field | Grade | Refuses with | What must hold |",
        "|---|---|---|---|---|",
        *rules,
    ]
    return page.partition(_HEADING)[0] + _HEADING + "\n" + "\n".join(lines) + "\n"
