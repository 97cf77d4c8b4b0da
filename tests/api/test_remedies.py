"""A remedy fits its failure."""

import re

import pytest

from enginebuild_api.advice import ADVICE
from enginebuild_api.diagnosis import diagnose_text
from enginebuild_api.diagnosis.causes import CAUSES
from enginebuild_api.diagnosis.checks import _remedies, remedy_for
from enginebuild_api.errors import Reason
from enginebuild_api.protocol import checks as verdicts
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.diffusion import gate as dit_gate
from enginebuild_builder.pipeline.failures import StageError
from enginebuild_builder.pipeline.verdicts import require_passed


def quantized(**quantization):
    return EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "m"}}, "quantization": quantization})


FP8 = quantized(format="fp8")


def test_every_check_of_the_gate_has_a_remedy_of_its_own():
    constants = [each for module in (verdicts, dit_gate) for each in vars(module).items()]
    checks = {value for name, value in constants if name.isupper() and isinstance(value, str) and name != "INPUT"}
    checks = {name for name in checks if re.fullmatch(r"[a-z][a-z0-9-]+", name)}
    assert len(checks) > 20
    assert not {name for name in checks if remedy_for([name], FP8) == ADVICE[Reason.VALIDATION_FAILED].remedy}


@pytest.mark.parametrize("cause", ["config", "files", "tokenizer", "weights", "overflow"])
def test_a_damaged_artifact_is_not_cured_by_another_format_or_data(cause):
    remedy = remedy_for(["logits-kl", cause, "greedy-text"], FP8)
    assert remedy == remedy_for([cause], FP8)
    assert not re.search("wider|alibrat|more loss", remedy)


@pytest.mark.parametrize(
    ("failed", "spec", "said", "unsaid"),
    [
        (["logits-kl"], FP8, "wider.*calibration data.*maxKlDivergence or maxPerplexityRatio", "narrow"),
        (["perplexity", "general-kl"], FP8, "wider", "narrow"),
        (["general-perplexity", "greedy-text"], FP8, "narrow calibration.*maxPerplexityRatio", "wider"),
        (["general-kl"], quantized(format="int4_wo"), "wider.*maxKlDivergence", "calibration"),
        (["logits-kl"], quantized(kvCache="int8"), "kvCache", "wider"),
        (["logits-kl"], quantized(), "spec.dtype", "wider|calibration"),
        (["logits-top1"], FP8, "minTop1Agreement", "maxKl"),
        (["accuracy-exact"], FP8, "wider.*flipped.*maxAccuracyDrop", "maxKl"),
        (["overflow", "scales"], FP8, "bfloat16", "Calibrate"),
        (["adapters-alone"], FP8, "adapter", "wider|calibration"),
    ],
)
def test_the_remedy_follows_the_check_and_the_spec(failed, spec, said, unsaid):
    remedy = remedy_for(failed, spec)
    assert re.search(said, remedy)
    assert not re.search(unsaid, remedy)


def test_a_verdict_in_a_log_gets_its_check_s_remedy():
    found = diagnose_text("ValidationFailed: logits-kl: too far files: problem count 1, must be at most 0: x lacks y")
    assert found.remedy == remedy_for(["files"])


def test_a_failed_stage_carries_its_check_s_remedy():
    checks = [verdicts.without_problems(verdicts.FILES, ["rank0.safetensors is missing"])]
    with pytest.raises(StageError) as caught:
        require_passed(verdicts.conclude("reference", checks), FP8)
    assert caught.value.failure.diagnosis().remedy == remedy_for(["files"])


def test_every_field_that_a_remedy_names_exists():
    schema = EngineBuildSpec.model_json_schema()
    fields = {name for each in (schema, *schema["$defs"].values()) for name in each.get("properties", ())}
    remedies = [remedy for _, remedy in _remedies(FP8)] + [each.remedy or "" for each in (*ADVICE.values(), *CAUSES)]
    paths = re.findall(r"spec\.([\w.]*\w)", " ".join(remedies))
    assert {name for path in paths for name in path.split(".")} - fields == {"memory"}


@pytest.mark.parametrize(
    ("line", "reason", "said"),
    [
        ("ImportError: /lib/bindings.so: undefined symbol: _ZN3c105ErrorC2E", "VersionMismatch", "unchanged"),
        ("python3: symbol lookup error: /lib/libnccl.so.2: cuMemCreate", "VersionMismatch", "unchanged"),
        ("ImportError: libucs.so.0: cannot open shared object file", "VersionMismatch", "unchanged"),
        ("ImportError: libcuda.so.1: cannot open shared object file", "GPUMismatch", "device plugin"),
        ("[TRT] [E] CUDA initialization failure with error: 803", "VersionMismatch", "driver"),
        ("ValueError: Unknown architecture for AutoModelForCausalLM: X", "UnsupportedModel", "lists the architecture"),
        ("ValueError: type `x` but Transformers does not recognize this architecture.", "UnsupportedModel", "newer"),
        (
            "NotImplementedError: Unsupported quantization_config: {'config_groups': {}}.",
            "UnsupportedModel",
            "original",
        ),
        ("ValueError: Unknown quantization type, got modelopt - supported types are", "UnsupportedModel", "original"),
        ("ValueError: unsupported quant mode: 30", "UnsupportedModel", "spec.quantization.format"),
        ("RuntimeError: Executor creation failed due to insufficient GPU memory.", "GPUOutOfMemory", "spec.limits"),
        ("Assertion failed: (256) must be large enough to process at least 1 sequence", "GPUOutOfMemory", "KV cache"),
        ("ValueError: No available memory for the cache blocks.", "GPUOutOfMemory", "KV cache"),
        ("RuntimeError: probability tensor contains either `inf`, `nan` or element", "ValidationFailed", "bfloat16"),
    ],
)
def test_a_log_s_cause_is_named_with_a_remedy_for_it(line, reason, said):
    found = diagnose_text(line)
    assert (found.reason, found.evidence) == (reason, line)
    assert said in found.remedy
