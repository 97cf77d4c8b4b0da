"""Turns the models into CustomResourceDefinitions, whose schemas must be structural as pydantic's is not."""

from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from enginebuild_api.records import CrossFieldRule, Input
from enginebuild_api.resources.build import GROUP, PLURAL, VERSION, EngineBuild
from enginebuild_api.resources.sets import PARTIAL_SPEC, SET_PLURAL, EngineBuildSet

Schema = dict[str, Any]

_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
    {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Message", "type": "string", "jsonPath": f"{_READY}.message", "priority": 1},
]
# What holds of a whole spec and not of a part. A default in a part would override the template's value.
_OF_A_WHOLE = (
    "default",
    "required",
    "x-kubernetes-validations",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
)


def engine_build_crd() -> Schema:
    columns = [
        {"name": "Model", "type": "string", "jsonPath": ".status.resolved.model"},
        {"name": "GPUs", "type": "integer", "jsonPath": ".status.resolved.gpus"},
    ]
    return _crd(EngineBuild.__name__, PLURAL, "eb", columns, structural_schema(EngineBuild))


def engine_build_set_crd() -> Schema:
    """The parts of specs have no descriptions, or the CRD would near what client-side apply can hold."""
    part = structural_schema(EngineBuild)["properties"]["spec"]
    for node in _nodes(part):
        for key in (*_OF_A_WHOLE, "description"):
            node.pop(key, None)
    schema = structural_schema(EngineBuildSet)
    for node in _nodes(schema):
        if node.pop(PARTIAL_SPEC, False):
            node |= part
    columns = [
        {"name": count.title(), "type": "integer", "jsonPath": f".status.{count}"}
        for count in ("total", "running", "succeeded", "failed")
    ]
    return _crd(EngineBuildSet.__name__, SET_PLURAL, "ebs", columns, schema)


def _crd(kind: str, plural: str, short_name: str, columns: list[Schema], schema: Schema) -> Schema:
    # The default gives a new resource observedGeneration -1, which tells Flux and kstatus that it is still in progress.
    schema["properties"]["status"]["default"] = {"observedGeneration": -1}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short_name]},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns + _COLUMNS,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def structural_schema(resource: type[Input]) -> Schema:
    source = resource.model_json_schema(schema_generator=_WithRules)
    schema = _flatten(source, source["$defs"])
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    schema["required"] = ["spec"]
    # The operator compares the status that it reads with the one that it would write, so nothing may be added to it.
    for node in _nodes(schema["properties"]["status"]):
        node.pop("default", None)
    return schema


class _WithRules(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if rules := getattr(schema["cls"], "rules", ()):
            result["x-kubernetes-validations"] = [_validation(rule) for rule in rules]
        return result

    def field_title_should_be_set(self, schema: CoreSchema | Any) -> bool:
        return False


def _validation(rule: CrossFieldRule) -> Schema:
    return {"rule": rule.cel, "message": rule.message} | ({"fieldPath": f".{rule.field}"} if rule.field else {})


def _flatten(node: Schema, definitions: Schema) -> Schema:
    """Inlines references, drops null from unions, and respells what OpenAPI 3.0 spells otherwise."""
    node = {key: value for key, value in node.items() if key not in ("$defs", "title") and value is not None}
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _flatten(target | node, definitions)
    if "anyOf" in node:
        options = [option for option in node.pop("anyOf") if option != {"type": "null"}]
        if len(options) > 1:
            return node | _int_or_string(options)
        return _flatten(options[0] | node, definitions)
    _respell(node)
    if "properties" in node:
        node["properties"] = {name: _flatten(child, definitions) for name, child in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _flatten(node[key], definitions)
    return node


def _int_or_string(options: list[Schema]) -> Schema:
    if {option.get("type") for option in options} != {"integer", "string"}:
        raise TypeError(f"a CRD cannot express the union {options}")
    pattern = {key: value for option in options for key, value in option.items() if key == "pattern"}
    return {"x-kubernetes-int-or-string": True} | pattern


def _respell(node: Schema) -> None:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            node[inclusive], node[exclusive] = node[exclusive], True
    if isinstance(node.get("additionalProperties"), bool) and node.pop("additionalProperties"):
        node["x-kubernetes-preserve-unknown-fields"] = True


def _nodes(node: Schema) -> Iterator[Schema]:
    yield node
    for child in [*node.get("properties", {}).values(), node.get("items"), node.get("additionalProperties")]:
        if child:
            yield from _nodes(child)
