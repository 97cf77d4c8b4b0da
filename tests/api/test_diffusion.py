"""A DiT's spec, rules, keys and plan."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from enginebuild_api.preflight import check_spec
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.protocol.keys import artifact_inputs, checkpoint_inputs
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import MODEL, VAE, EngineBuildSpec
from enginebuild_cli.planning import plan_build

EXAMPLES = list(yaml.safe_load_all((Path(__file__).parents[2] / "examples" / "dit.yaml").read_text()))


def dit(**fields):
    return EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "m"}}, "diffusion": {}, **fields})


def dit_findings(spec):
    return [finding for finding in check_spec(spec) if finding.rule.startswith("dit-")]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["metadata"]["name"])
def test_each_example_plans_without_its_files(example):
    plan = plan_build(EngineBuild.model_validate(example), None, {})
    assert plan.failure is None
    stages = {stage.name: stage for stage in plan.stages}
    assert list(stages) == ["convert", "build", "build-vae", "validate"]
    assert {stage.ranks for stage in plan.stages} == {example["spec"]["parallelism"]["tensor"]}
    argv = stages["build"].argv
    flags = dict(zip(argv[1::2], argv[2::2], strict=True))
    assert argv[0] == "trtllm-build"
    assert flags["--max_batch_size"] == "8"
    assert flags["--remove_input_padding"] == flags["--bert_attention_plugin"] == "disable"
    assert {"--max_input_len", "--max_seq_len", "--max_num_tokens", "--max_beam_width"} < flags.keys()


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"parallelism": {"pipeline": 2}}, "dit-pipeline"),
        ({"parallelism": {"tensor": 2, "context": 2}}, "dit-tensor-and-context"),
        ({"parallelism": {"tensor": 3}}, "dit-tensor"),
        ({"parallelism": {"context": 3}}, "dit-context"),
        ({"diffusion": {"hiddenSize": 768}}, "dit-heads"),
        ({"output": "PyTorchCheckpoint"}, "dit-feature"),
        ({"quantization": {"format": "int4_awq"}}, "dit-feature"),
        ({"quantization": {"kvCache": "fp8"}}, "dit-feature"),
        ({"build": {"removeInputPadding": True}}, "dit-feature"),
        ({"speculative": {"lookahead": {}}}, "dit-feature"),
        ({"limits": {"maxBatchSize": 2}, "validation": {"images": {"labels": [1, 2, 3]}}}, "dit-batch"),
        ({"validation": {"images": {"labels": [1000]}}}, "dit-labels"),
        ({"validation": {"prompts": ["a cat"]}}, "dit-unused"),
        ({"build": {"tokensPerBlock": 64}}, "dit-unused"),
        ({"diffusion": None, "validation": {"images": {}}}, "dit-unused"),
    ],
)
def test_a_rule_refuses_and_its_suggestion_clears_it(fields, rule):
    spec = dit(**fields)
    (finding,) = dit_findings(spec)
    assert finding.rule == rule
    assert not dit_findings(patched(spec, finding.patch))


def test_fp8_needs_a_gpu_that_has_it():
    example = EngineBuild.model_validate(EXAMPLES[-1])
    spec = patched(example.spec, {"gpu": {"product": "NVIDIA-A100-SXM4-80GB"}})
    assert plan_build(example.replace(spec=spec), None, {}).failure.reason == "UnsupportedGPU"


def test_a_small_gpu_gets_a_warning():
    example = EngineBuild.model_validate(EXAMPLES[0])
    small = example.replace(spec=patched(example.spec, {"gpu": {"product": "NVIDIA-L4"}}))
    assert plan_build(example, None, {}).warnings == []
    assert ["50 GB" in warning for warning in plan_build(small, None, {}).warnings] == [True]


@given(st.integers(1, 20), st.integers(1, 3), st.integers(1, 9))
def test_a_layout_passes_exactly_when_the_model_can_be_split_so(tensor, pipeline, context):
    spec = dit(parallelism={"tensor": tensor, "pipeline": pipeline, "context": context})
    works = pipeline == 1 and 1 in (tensor, context) and 16 % tensor == 0 and 1024 % context == 0
    assert (not dit_findings(spec)) == works


@pytest.mark.parametrize(("model", "says"), [({"imageSize": 264}, "patchSize"), ({"heads": 7}, "hiddenSize")])
def test_a_shape_that_cannot_exist_is_refused(model, says):
    with pytest.raises(ValidationError, match=says):
        dit(diffusion=model)


def test_keys_follow_what_changes_the_files():
    def keys(vae="v", **fields):
        spec = dit(**{"quantization": {"format": "fp8"}} | fields)
        return [inputs(spec, Resolved(), {MODEL: "m", VAE: vae}) for inputs in (checkpoint_inputs, artifact_inputs)]

    def changed(**fields):
        return [after != before for after, before in zip(keys(**fields), keys(), strict=True)]

    assert changed(vae="other") == changed(diffusion={"guidanceScale": 2}) == [True, True]
    assert changed(quantization={"format": "fp8", "calibration": {"samples": 8}}) == [True, True]
    assert changed(diffusion={"vaeBatchSize": 2}) == [False, True]
    assert changed(diffusion={"vae": {"volume": {"claimName": "v"}}}) == [False, False]
    assert changed(validation={"images": {"seed": 1}}) == [False, False]


@pytest.mark.parametrize(("width", "heads"), [(384, 6), (768, 12)])
def test_a_smaller_dit_is_not_built_with_the_default_heads(width, heads):
    (finding,) = dit_findings(dit(diffusion={"hiddenSize": width}))
    assert (finding.severity, finding.patch) == ("error", {"diffusion": {"heads": heads}})


def test_sixteen_heads_at_an_unknown_width_must_be_confirmed():
    (finding,) = dit_findings(dit(diffusion={"hiddenSize": 512}))
    assert (finding.severity, finding.patch) == ("error", None)
    assert "waive dit-heads" in finding.suggestion
    (waived,) = dit_findings(dit(diffusion={"hiddenSize": 512}, preflight={"waive": ["dit-heads"]}))
    assert waived.severity == "warning"
    assert not dit_findings(dit(diffusion={"hiddenSize": 512, "heads": 8}))
    assert not dit_findings(dit(diffusion={"hiddenSize": 1024}))
