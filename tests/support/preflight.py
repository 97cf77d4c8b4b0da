"""Popular models' shapes, and preflight on a spec fragment."""

import json
from pathlib import Path

from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import check_all, run_rules
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.build import parse_build
from tests.support.cli import resource

DATA = Path(__file__).parents[1] / "api" / "data"
MODELS = {model["name"]: model for model in json.loads((DATA / "models.json").read_text())}
PUBLISHED = {model["name"].partition("/")[2]: model for model in json.loads((DATA / "published.json").read_text())}
H100 = "NVIDIA-H100-80GB-HBM3"


def config_of(model, **overrides):
    return ((PUBLISHED | MODELS)[model]["config"] if isinstance(model, str) else model) | overrides


SMOL = config_of("Llama-3.2-1B", num_attention_heads=9, num_key_value_heads=3, hidden_size=576, intermediate_size=1536)


def spec_of(gpu=H100, **fields):
    """A validated engine, unless the fields say otherwise."""
    defaults = {"output": "TensorRTEngine", "validation": {}, "gpu": {"product": gpu} if isinstance(gpu, str) else gpu}
    return parse_build(resource(**defaults | {"limits": {"maxBatchSize": 8, "maxSeqLen": 2048}} | fields)).spec


def facts_of(model, **facts):
    return Facts(shape=read_shape(config_of(model)), **facts)


def errors_in(findings):
    return [finding for finding in findings if finding.severity == "error"]


def checked(spec, facts):
    """The findings, after seeing that each one's patch does what a suggestion promises."""
    findings = check_all(spec, facts)
    before = {finding.key for finding in errors_in(findings)}
    for finding in findings:
        assert finding.message.endswith("."), finding
        assert finding.suggestion.endswith((".", "?")), finding
        if finding.patch is not None:
            after = run_rules(patched(spec, finding.patch), facts)
            assert (finding.key, finding.severity) not in {(other.key, other.severity) for other in after}, finding
            assert {other.key for other in errors_in(after)} <= before, finding
    return findings
