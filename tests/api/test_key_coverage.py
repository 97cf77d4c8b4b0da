"""Every field of the spec changes the artifact's key, or is listed here with the reason that it need not."""

import copy
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_job
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import EngineBuild, InvalidResourceError, parse_build
from enginebuild_api.resources.crd import structural_schema
from enginebuild_api.resources.results import Resolved
from tests.support.cli import resource
from tests.support.models import model_config

# These choose files or rows, which count by their digests.
BY_CONTENTS = (
    r"model\..*",
    r"quantization\.calibration\.(dataset\..*|samples)",
    r"lora\.adapters",
    r"diffusion\.(checkpointFile|vae\..*)",
    r"run\.(image|tensorrtLlmVersion)",
)
NOT_AFFECTING = {
    r"validation\..*|build\.contextFmha\.fp32Accumulation": "applies when the artifact is run",
    r"build\.timingCache|cache\.fullHash|gpu\.(count|memoryLimitGiB)": "changes how the work is done, not its result",
    r"(preflight|publish|refresh|workspace|run)\..*|suspend": "decides whether and where the build runs",
}
SOURCE = {"volume": {"claimName": "models"}}
BASE = {
    "output": "TensorRTEngine",
    "dtype": "float16",
    "quantization": {"format": "int4_awq"},
    "parallelism": {"tensor": 4},
    "gpu": {"product": "L4"},
    "speculative": {"lookahead": {}},
    "lora": {"adapters": [SOURCE | {"name": "a"}]},
    "diffusion": {"vae": SOURCE},
}


def leaves(schema, path=()):
    if "properties" not in schema:
        return {".".join(path): schema}
    return {
        name: leaf for key, child in schema["properties"].items() for name, leaf in leaves(child, (*path, key)).items()
    }


FIELDS = leaves(structural_schema(EngineBuild)["properties"]["spec"])
KEYED = [name for name in FIELDS if not re.fullmatch("|".join([*BY_CONTENTS, *NOT_AFFECTING]), name)]


def values(schema):
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if schema["type"] == "array":
        return st.lists(values(schema["items"]), min_size=1, max_size=2)
    if "properties" in schema:
        return st.fixed_dictionaries({name: values(child) for name, child in schema["properties"].items()})
    if schema["type"] in ("integer", "number"):
        return st.sampled_from([1, 2, 4, 8, 16, 64, 256, 512, 2304])
    return st.booleans() if schema["type"] == "boolean" else st.sampled_from(["a", "b", "c"])


def parsed(field=None, value=None):
    document = copy.deepcopy(resource(**BASE))
    if field:
        *parents, name = field.split(".")
        parent = document["spec"]
        for key in parents:
            parent = parent.setdefault(key, {})
        parent[name] = value
    return parse_build(document).spec


def key(spec, digests=None, **found):
    fields = {*spec.sources(), "spec.quantization.calibration.dataset"}
    inputs = {field: Fetched(folder="/", digest=(digests or {}).get(field, "same")) for field in fields}
    request = BuildRequest(run_id="r", spec=spec, workspace_uri="")
    return resolve_job(request, Facts(shape=read_shape(model_config())), Resolved(**found), inputs).key


@pytest.mark.parametrize("field", KEYED)
def test_the_field_changes_the_key(field):
    changed = set()

    @settings(max_examples=20)
    @given(values(FIELDS[field]))
    def try_value(value):
        try:
            changed.add(key(parsed(field, value)) != key(parsed()))
        except InvalidResourceError:
            return

    try_value()
    assert True in changed, "add it to keys.py, or list it above"


def test_the_listed_fields_leave_the_key():
    listed = {
        "validation.beams": 2,
        "validation.runtime.attentionWindow": 64,
        "build.contextFmha.fp32Accumulation": True,
        "build.timingCache": False,
        "cache.fullHash": True,
        "gpu.count": 1,
        "preflight.waive": ["a"],
        "publish.s3.uri": "s3://a",
        "refresh.interval": "1h",
        "workspace.claimName": "a",
        "run.queueName": "a",
        "suspend": True,
    }
    assert {key(parsed(field, value)) for field, value in listed.items()} == {key(parsed())}


def test_trusting_a_text_models_code_changes_the_key():
    plain, trusted = parsed().replace(diffusion=None), parsed("model.trustRemoteCode", True).replace(diffusion=None)
    assert key(plain) != key(trusted)


def test_contents_and_the_toolchain_change_the_key():
    spec = parsed()
    fields = ["spec.model", "spec.quantization.calibration.dataset", "spec.lora.adapters[0]", "spec.diffusion.vae"]
    keys = [key(spec), *(key(spec, {field: "other"}) for field in fields)]
    keys += [key(spec, **{name: "other"}) for name in ("image", "tensorrt_llm_version", "modelopt_version")]
    assert len(set(keys)) == len(keys)
