"""Preflight on reported specs, on the examples, and on popular models under every setting. See data/README.md."""

import json
from itertools import product

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import BuildError
from enginebuild_api.formats import FORMATS
from enginebuild_api.planning.dit import dit_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import run_rules
from enginebuild_api.preflight.fitting import fitted
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.spec import Output
from tests.support.preflight import DATA, H100, MODELS, SMOL, checked, config_of, errors_in, facts_of, spec_of

REPORTED = json.loads((DATA / "reported_specs.json").read_text())
GPUS = ("Tesla-T4", "NVIDIA-A100-SXM4-40GB-MIG-3g.20gb", "NVIDIA-L4", H100, "NVIDIA-B200")
LAYOUTS = ((1, 1, 1), (8, 1, 1), (4, 3, 1), (3, 1, 2))
SETTINGS = list(product(GPUS, FORMATS, LAYOUTS))


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["id"])
def test_reported_specs(case):
    findings = checked(spec_of(**case["spec"]), facts_of(case["config"]))
    verdict = "reject" if errors_in(findings) else "warn" if findings else "accept"
    assert verdict in case["expect"].split("-or-")


def assert_every_error_has_a_way_out(model, output, gpu, name, layout, **quantization):
    parallelism = dict(zip(("tensor", "pipeline", "context"), layout, strict=True))
    spec = spec_of(gpu, output=output, quantization={"format": name} | quantization, parallelism=parallelism)
    facts = facts_of(model)
    for error in errors_in(checked(spec, facts)):
        assert error.patch, (spec, error)
        assert not errors_in(run_rules(patched(spec, error.patch), facts)), (spec, error)


@given(st.sampled_from(sorted(MODELS)), st.sampled_from(Output), st.sampled_from(SETTINGS))
def test_every_suggestion_passes(model, output, setting):
    assert_every_error_has_a_way_out(model, output, *setting)


# Every model has these modules, and no pattern splits what a loader joins.
OVERRIDE = st.fixed_dictionaries(
    {
        "modules": st.sampled_from([["*.self_attn"], ["*.o_proj"], ["model.layers.1"], ["*"]]),
        "format": st.sampled_from([name for name, each in FORMATS.items() if each.mixable]),
    }
)


@settings(max_examples=40)
@given(
    st.sampled_from(sorted(MODELS)),
    st.sampled_from([Output.PYTORCH_CHECKPOINT, *Output]),
    st.sampled_from(GPUS),
    st.just("auto") | st.sampled_from(list(FORMATS)),
    st.fixed_dictionaries(
        {"overrides": st.lists(OVERRIDE, max_size=2), "algorithm": st.sampled_from([None, "max", "gptq"])}
    ),
)
def test_every_suggestion_passes_for_mixed_formats(model, output, gpu, name, quantization):
    assert_every_error_has_a_way_out(model, output, gpu, name, LAYOUTS[0], **quantization)


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_every_suggestion_passes_for_every_engine(model):
    for setting in SETTINGS:
        assert_every_error_has_a_way_out(model, Output.TENSORRT_ENGINE, *setting)


@pytest.mark.parametrize(
    ("model", "gpu", "name", "layout"),
    [
        ("Llama-3.1-8B", "NVIDIA-L4", "none", "TP1"),
        ("Llama-3.1-70B", H100, "none", "TP2"),
        ("Llama-3.1-70B", "NVIDIA-L4", "none", "TP8"),
        ("Llama-3.1-405B", H100, "fp8", "TP8"),
        ("Llama-3.1-405B", H100, "none", "TP8 x PP2"),
        ("Qwen2.5-72B", "NVIDIA-L4", "int4_awq", "TP2"),
    ],
)
def test_the_smallest_layout_that_fits(model, gpu, name, layout):
    spec = fitted(spec_of(gpu, quantization={"format": name}), facts_of(model), [Output.TENSORRT_ENGINE])
    assert str(spec.parallelism.layout) == layout


SIZES = st.sampled_from([None, 0, 1, 2, 3, 7, 96, 16384, 2**31 - 1])
KEYS = st.sampled_from(
    sorted({key for model in MODELS.values() for key, size in model["config"].items() if type(size) is int})
)


@settings(max_examples=40)
@given(st.sampled_from(sorted(MODELS)), st.dictionaries(KEYS, SIZES, max_size=3), st.sampled_from(SETTINGS))
def test_no_shape_crashes_a_rule(model, damage, setting):
    try:
        facts = facts_of(config_of(model, **damage))
    except BuildError:
        return
    gpu, name, (tensor, pipeline, _) = setting
    checked(spec_of(gpu, quantization={"format": name}, parallelism={"tensor": tensor, "pipeline": pipeline}), facts)


# A fragment of each model's name in examples/, and its shape.
EXAMPLE_MODELS = {
    "smollm2": SMOL,
    "llama-3.2-1b": "Llama-3.2-1B",
    "internlm2": "InternLM2-7B",
    "minitron": "Mistral-NeMo-Minitron-8B",
    "mistral-7b": "Mistral-7B-v0.1",
}
EXAMPLES = DATA.parents[2] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_no_example_is_refused(path):
    for document in yaml.safe_load_all(path.read_text()):
        if document["kind"] != "EngineBuild":
            continue
        spec = parse_build(document).spec
        if spec.diffusion:
            facts = Facts(shape=dit_shape(spec.diffusion))
        else:
            named = (model for name, model in EXAMPLE_MODELS.items() if name in json.dumps(spec.model.dump()).lower())
            facts = facts_of(spec.model.config or next(named))
        assert not errors_in(checked(patched(spec, {"gpu": {"product": spec.gpu.product or H100}}), facts))


def test_no_build_of_the_plugin_matrix_is_refused():
    for dtype, attention, gemm, fmha, beams in product(("float16", "bfloat16"), *[(True, False)] * 3, (1, 2, 4)):
        plugins = {"attention": dtype if attention else "disable", "gemm": dtype if gemm else "disable"}
        build = {"plugins": plugins, "contextFmha": {"enabled": fmha}}
        spec = spec_of(dtype=dtype, build=build, limits={"maxBatchSize": 1, "maxInputLen": 1024, "maxBeamWidth": beams})
        assert not errors_in(checked(spec, facts_of("InternLM2-7B")))
