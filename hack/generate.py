"""Writes the files that are derived from the models and from benchmark results. A test fails when one is stale."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from enginebuild_api.resources.crd import Schema, engine_build_crd, engine_build_set_crd
from hack.models_table import with_models
from hack.performance_plot import plot
from hack.performance_tables import read_reports, with_figures
from hack.reasons_table import with_reasons
from hack.rules_table import with_rules

ROOT = Path(__file__).parent.parent
NOTICE = "Generated from api/enginebuild_api by ./dev generate. Do not edit."


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def generated_files() -> dict[Path, str]:
    build, build_set = engine_build_crd(), engine_build_set_crd()
    crds = {
        f"{crd['metadata']['name']}.yaml": f"# {NOTICE}\n" + yaml.dump(crd, Dumper=_Dumper, sort_keys=False, width=120)
        for crd in (build, build_set)
    }
    performance = (ROOT / "docs/performance.md").read_text()
    reports = read_reports(performance)
    return {
        ROOT / "docs/performance.md": with_figures(performance, reports),
        ROOT / "docs/performance.svg": plot(reports.values()),
        ROOT / "docs/models.md": with_models((ROOT / "docs/models.md").read_text(), NOTICE),
        ROOT / "docs/preflight.md": with_rules((ROOT / "docs/preflight.md").read_text(), NOTICE),
        **{ROOT / folder / name: text for folder in ("crds", "charts/enginebuild/crds") for name, text in crds.items()},
        ROOT / "docs/api.md": _api_page(build, "API reference"),
        ROOT / "docs/api-sets.md": _api_page(build_set, "API reference for sets"),
        ROOT / "docs/troubleshooting.md": with_reasons((ROOT / "docs/troubleshooting.md").read_text(), NOTICE),
    }


def _api_page(crd: Schema, title: str) -> str:
    version = crd["spec"]["versions"][0]
    fields = version["schema"]["openAPIV3Schema"]["properties"]
    (short_name,) = crd["spec"]["names"]["shortNames"]
    lines = [
        f"<!-- {NOTICE} -->",
        f"# {title}",
        "",
        f"`{crd['spec']['names']['kind']}` in `{crd['spec']['group']}/{version['name']}`, short name `{short_name}`. "
        f"`kubectl explain {short_name}.spec` shows the same text.",
    ]
    for part in ("spec", "status"):
        lines += ["", f"## {part}", "", "| Field | Type | Default | Meaning |", "|---|---|---|---|"]
        lines += _rows("", fields[part], seen={})
    return "\n".join(lines) + "\n"


def _rows(prefix: str, parent: Schema, seen: dict[str, str]) -> Iterator[str]:
    """`seen` maps each object's fields to where they were first listed, so that a repeated type is listed once."""
    # The fields of a spec within a set have no descriptions, and are on the other page.
    described = {name: field for name, field in parent.get("properties", {}).items() if "description" in field}
    for name, field in described.items():
        path, inner = prefix + name, field.get("items", field)
        default = "required" if name in parent.get("required", ()) else _literal(field.get("default"))
        notes = [field.get("description", "")]
        notes += [
            f"Rule: {rule['message']}." for rule in inner.get("x-kubernetes-validations", ()) if "fieldPath" not in rule
        ]
        notes += [
            f"It {rule['message']}."
            for rule in parent.get("x-kubernetes-validations", ())
            if rule.get("fieldPath") == f".{name}"
        ]
        first = seen.setdefault(repr(inner["properties"]), path) if "properties" in inner else path
        if first != path:
            notes.append(f"Fields as in `{first}`.")
        yield f"| `{path}` | {_type(field)} | {default} | {' '.join(notes)} |"
        if first == path:
            yield from _rows(path + ("[]." if "items" in field else "."), inner, seen)


def _type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(map(_literal, field["enum"]))
    return f"list of {_type(field['items'])}" if "items" in field else str(field.get("type", "integer or string"))


def _literal(value: object) -> str:
    return "" if value is None else f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
