"""Good and damaged checkpoints on the reference runtime, all in one MPI job."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.protocol.report import Report
from enginebuild_builder.convert.companions import add_companions
from tests.support.convert import convert
from tests.support.models import LLAMA3_ROPE, write_model
from tests.support.validation import checks_of, job_for, validate_all

SMALL = {"hidden_size": 64, "intermediate_size": 96}
TP2_PP2 = Layout(2, 2)
QKV = "transformer.layers.1.attention.qkv.weight"


@dataclass
class Good:
    layout: Layout = field(default_factory=Layout)
    family: str = "llama"
    config: dict = field(default_factory=dict)
    dtype: str = "bfloat16"
    spec: dict = field(default_factory=dict)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 0}
GOOD = {
    "one rank": Good(),
    "tensor and pipeline, tied": Good(TP2_PP2, config={"tie_word_embeddings": True}),
    "uneven stages": Good(Layout(1, 3)),
    "tensor and context": Good(Layout(2, 1, 2), dtype="float16"),
    "pipeline and context": Good(Layout(1, 2, 2), dtype="float32"),
    "context that divides no head count": Good(Layout(context=3)),
    "more context ranks than tokens": Good(Layout(context=4), spec={"validation": {"prompts": ["a"], "newTokens": 3}}),
    "replicated KV heads": Good(Layout(4), config={"num_key_value_heads": 2}),
    "padded vocabulary": Good(Layout(4), config={"vocab_size": 301}),
    "head size": Good(Layout(2), config={"head_dim": 32}),
    "biases": Good(Layout(2), config={"attention_bias": True, "mlp_bias": True}),
    "gelu": Good(config={"hidden_act": "gelu"}),
    "few positions": Good(config={"max_position_embeddings": 12}),
    "linear rope": Good(config={"rope_scaling": {"type": "linear", "factor": 4.0}}),
    "dynamic rope": Good(config={"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}),
    "llama3 rope": Good(config={"rope_parameters": {**LLAMA3_ROPE, "rope_theta": 500000.0}}),
    "yarn": Good(family="qwen2", config={"rope_scaling": YARN}),
    "mistral window": Good(Layout(2, 1, 2), "mistral", {"sliding_window": 24}),
    "qwen3": Good(TP2_PP2, "qwen3", {"num_key_value_heads": 1, "tie_word_embeddings": True}, "float16"),
    "qwen2 window": Good(TP2_PP2, "qwen2", QWEN_WINDOW),
}
# transformers' own initialisation gives nearly flat logits, in which rounding reorders the best tokens.
DTYPES = ["bfloat16", "float16", "float32"]
CASTS = [(stored, dtype) for stored in DTYPES for dtype in DTYPES]


def edit_config(**changes):
    def damage(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return damage


def edit_shard(edit, file="rank3.safetensors"):
    def damage(folder):
        tensors = load_file(folder / file)
        edit(tensors)
        save_file(tensors, folder / file)

    return damage


def edit_tensor(change, name=QKV, **where):
    return edit_shard(lambda tensors: tensors.update({name: np.ascontiguousarray(change(tensors[name]))}), **where)


def swap_shards(first, second):
    def damage(folder):
        one, other = folder / f"rank{first}.safetensors", folder / f"rank{second}.safetensors"
        data = one.read_bytes()
        one.write_bytes(other.read_bytes())
        other.write_bytes(data)

    return damage


def swap_mlp_tensors(tensors):
    fc, gate = "transformer.layers.0.mlp.fc.weight", "transformer.layers.0.mlp.gate.weight"
    tensors[fc], tensors[gate] = tensors[gate], tensors[fc]


def with_one(value):
    def change(array):
        array = array.copy()
        array[3, 5] = value
        return array

    return change


def truncate(folder):
    path = folder / "rank1.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


# The damage, the check that must fail, part of its message, and whether a model with peaked logits shows it there too.
DAMAGE = {
    "swapped shards": (swap_shards(0, 1), "weights", "relative error", True),
    "swapped stages": (swap_shards(0, 2), "files", "rank0.safetensors lacks transformer.vocab_embedding", False),
    "zeroed tensor": (edit_tensor(np.zeros_like), "weights", f"error 1, must be at most 0: {QKV} in rank3", True),
    "swapped tensors": (edit_shard(swap_mlp_tensors), "weights", "transformer.layers.0.mlp.", True),
    "one wrong value": (edit_tensor(with_one(0.5)), "weights", QKV, False),
    "NaN": (edit_tensor(with_one(np.nan)), "weights", "relative error not finite", True),
    "missing tensor": (edit_shard(lambda tensors: tensors.pop(QKV)), "files", f"rank3.safetensors lacks {QKV}", False),
    "extra tensor": (edit_shard(lambda tensors: tensors.update(extra=tensors[QKV])), "files", "holds extra", False),
    "misshapen tensor": (edit_tensor(lambda array: array[1:]), "files", "has shape [63, 64], not [64, 64]", False),
    "wrong type": (edit_tensor(lambda array: array.astype("float32")), "files", "float32, not bfloat16", False),
    "missing file": (lambda folder: (folder / "rank2.safetensors").unlink(), "files", "rank2.safetensors is", False),
    "truncated file": (truncate, "files", "rank1.safetensors cannot be read", False),
    "no config": (lambda folder: (folder / "config.json").unlink(), "config", "config.json is missing", False),
    "rope base": (edit_config(rotary_base=100.0), "config", "rotary_base is 100.0, not", True),
    "rope scaling": (edit_config(rotary_scaling={"type": "linear", "factor": 4}), "config", "rotary_scaling", True),
    "unknown rope": (edit_config(rotary_scaling={"type": "spiral", "factor": 4}), "config", "spiral", False),
    "norm epsilon": (edit_config(norm_epsilon=1e-4), "config", "norm_epsilon is 0.0001, not", False),
    "activation": (edit_config(hidden_act="tanh"), "config", "tanh", False),
    "no heads": (edit_config(num_attention_heads=0), "config", "num_attention_heads", False),
    "world size": (edit_config(mapping={"world_size": 2, "tp_size": 2}), "config", "world_size is 2, not 4", False),
}


def write_default_model(folder, dtype):
    """As a user makes a tiny model: transformers' initialisation, and no tokenizer."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=1000, num_hidden_layers=4, num_attention_heads=8, num_key_value_heads=4, **SMALL
    )
    transformers.LlamaForCausalLM(config).to(getattr(torch, dtype)).save_pretrained(folder)
    return folder


def write_overflowing_model(folder):
    path = write_model(folder, **SMALL) / "model.safetensors"
    tensors = load_file(path)
    for name in ("up_proj", "down_proj"):
        tensors[f"model.layers.0.mlp.{name}.weight"] *= 1024
    save_file(tensors, path, metadata={"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("validate"), {}

    def add(name, model, layout, dtype="bfloat16", damage=lambda folder: None, **spec):
        artifact = convert(model, root / f"artifact{len(jobs)}", layout, dtype)
        jobs[name] = job_for(model, artifact, layout, dtype, **spec)
        add_companions(jobs[name])
        damage(artifact)

    for name, case in GOOD.items():
        model = write_model(root / name, case.family, dtype=case.dtype, files=2, **SMALL, **case.config)
        add(name, model, case.layout, case.dtype, **case.spec)
    flat = {dtype: write_default_model(root / dtype, dtype) for dtype in DTYPES}
    for stored, dtype in CASTS:
        add(f"{stored} to {dtype}", flat[stored], Layout(2), dtype)
    peaked = write_model(root / "peaked", **SMALL)
    for name, (damage, *_) in DAMAGE.items():
        add(f"flat, {name}", flat["bfloat16"], TP2_PP2, damage=damage, validation={"newTokens": 2})
        add(f"peaked, {name}", peaked, TP2_PP2, damage=damage, validation={"newTokens": 2})

    add("peaked, rounded", write_model(root / "wide", dtype="float32", **SMALL), Layout())
    loose = {"maxWeightError": 1.5, "maxKlDivergence": 100, "minTop1Agreement": 0, "maxPerplexityRatio": 1000}
    add("loose", peaked, TP2_PP2, damage=DAMAGE["zeroed tensor"][0], validation=loose)
    add("loose, NaN", peaked, TP2_PP2, damage=DAMAGE["NaN"][0], validation=loose)
    large = write_overflowing_model(root / "large activations")
    add("large activations in bfloat16", large, Layout())
    add("large activations in float16", large, Layout(), "float16")
    return validate_all(jobs, root)


@pytest.mark.parametrize("name", GOOD)
def test_the_reference_runtime_matches_transformers(results, name):
    validation, checks = results[name].validation, checks_of(results[name])
    assert (validation.result, validation.runtime, results[name].warnings) == ("Passed", "reference", []), validation
    assert {check.result for check in validation.checks} == {"Passed"}
    assert checks["logits-kl"].value < 1e-6
    assert checks["logits-top1"].value == checks["greedy-text"].value == 1


@pytest.mark.parametrize(("stored", "dtype"), CASTS)
def test_a_model_with_flat_logits_passes_in_every_type(results, stored, dtype):
    validation = results[f"{stored} to {dtype}"].validation
    assert validation.result == "Passed", validation


def test_a_cast_that_rounds_is_measured_and_passes(results):
    assert results["peaked, rounded"].validation.result == "Passed"
    assert checks_of(results["peaked, rounded"])["logits-kl"].value > 1e-6


@pytest.mark.parametrize("model", ["flat", "peaked"])
@pytest.mark.parametrize("name", DAMAGE)
def test_damage_fails_and_is_named(results, model, name):
    _, failing, evidence, moves_logits = DAMAGE[name]
    result = results[f"{model}, {name}"]
    checks = checks_of(result)
    assert result.validation.result == checks[failing].result == "Failed"
    assert evidence in checks[failing].message
    assert "must be at most 0" in checks[failing].message
    if model == "peaked" and moves_logits:
        assert checks["logits-kl"].result == "Failed"
        assert "must be at most 0.01" in checks["logits-kl"].message


def test_swapped_shards_change_the_text(results):
    checks = checks_of(results["peaked, swapped shards"])
    assert checks["logits-top1"].result == checks["greedy-text"].result == "Failed"


def test_checks_that_cannot_run_say_so(results):
    checks = results["peaked, missing file"].validation.checks
    assert [check.result for check in checks] == ["Passed", "Failed", "NotRun", "NotRun", "NotRun", "NotRun"]


def test_the_spec_sets_the_thresholds_but_cannot_admit_nan(results):
    assert results["loose"].validation.result == "Passed"
    checks = checks_of(results["loose, NaN"])
    assert [(checks[name].result, checks[name].value) for name in ("weights", "logits-kl")] == [("Failed", None)] * 2


def test_activations_that_outgrow_float16_fail(results):
    assert results["large activations in bfloat16"].validation.result == "Passed"
    check = checks_of(results["large activations in float16"])["logits-kl"]
    assert check.result == "Failed"
    assert "spec.dtype overflows" in check.message


def test_only_a_source_without_a_tokenizer_is_checked_on_random_tokens(results):
    assert checks_of(results["bfloat16 to bfloat16"])["tokenizer"].message == "the source has none"
    assert checks_of(results["one rank"])["tokenizer"].result == "Passed"


def test_every_result_leaves_half_of_a_termination_message_free(results):
    for result in results.values():
        report = Report(run_id="test", outcome="Failed", validation=result.validation).without_details()
        assert len(report.model_dump_json(exclude_none=True).encode()) < 1536
