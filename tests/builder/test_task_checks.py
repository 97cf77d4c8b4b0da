"""Each task check on good and broken checkpoints, on the reference runtime, all in one MPI job."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from enginebuild_api.hardware.layout import Layout
from tests.support.adapters import QKV, lora_spec, write_adapter
from tests.support.convert import parallelism_of
from tests.support.models import model_config, write_model
from tests.support.tasks import checkpoint_job
from tests.support.validation import checks_of, validate_all

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_key_value_heads": 2}
SHORT = {"prompts": ["The ferry leaves the north pier at seven.", "A quarter of 96 is"], "newTokens": 10}
EVERYTHING = SHORT | {
    "beams": 3,
    "sampling": {},
    "longPrompts": {"count": 2, "tokens": 300},
    "rouge": {"samples": 2, "promptTokens": 60, "newTokens": 12},
    "runtime": {"attentionWindow": 48, "kvCacheReuse": True},
}
TASKS = ["repeated-prompt", "long-prompts", "adapters-alone", "adapters-mixed", "sampling", "rouge1", "beams"]
LAYOUTS = [Layout(), Layout(4), Layout(1, 2, 2)]
INTERNLM2_LAYOUTS = [Layout(2, 2), Layout(4)]


def volume(path):
    return {"volume": {"claimName": "models", "path": path}}


def edit_tensors(file, change, containing):
    def damage(folder):
        tensors = load_file(folder / file)
        changed = {name: np.ascontiguousarray(change(array)) for name, array in tensors.items() if containing in name}
        save_file(tensors | changed, folder / file)

    return damage


def swap_adapters(folder):
    for old, new in (("0", "spare"), ("1", "0"), ("spare", "1")):
        (folder / "lora" / old).rename(folder / "lora" / new)


def stretch_rope_beyond_100_tokens(folder):
    config = json.loads((folder / "config.json").read_text())
    scaling = {"max_position_embeddings": 100, "rotary_scaling": {"rope_type": "dynamic", "factor": 50.0}}
    (folder / "config.json").write_text(json.dumps(config | scaling))
    edit_tensors("rank0.safetensors", lambda table: table[:, :100], "embed_positions")(folder)


reverse_embeddings = edit_tensors("rank0.safetensors", lambda array: array[::-1], "vocab_embedding")
# Every logit is then 0, and the first token wins.
zero_head = edit_tensors("rank0.safetensors", np.zeros_like, "lm_head")
zero_adapter = edit_tensors("lora/0/adapter_model.safetensors", np.zeros_like, "lora_B")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("tasks"), {}

    def add(name, model="model", damage=lambda folder: None, validation=SHORT, **spec):
        source = volume(model) if isinstance(model, str) else model
        jobs[name] = checkpoint_job(root, root / f"artifact{len(jobs)}", model=source, validation=validation, **spec)
        damage(Path(jobs[name].artifact_dir))

    model = write_model(root / "model", **SMALL)
    write_adapter(root / "real", model, rank_pattern={"v_proj": 12}, target_modules="all-linear")
    write_adapter(root / "rslora", model, modules=QKV, seed=1, use_rslora=True, target_modules=r".*\.[qkv]_proj")
    write_adapter(root / "zero", model, strength=0)
    write_adapter(root / "faint", model, strength=0.01)
    whole = {"validation": EVERYTHING, "lora": lora_spec("real", "rslora"), "limits": {"maxNumTokens": 128}}
    for layout in LAYOUTS:
        add(str(layout), parallelism=parallelism_of(layout), **whole)
    add("broken", damage=reverse_embeddings, **whole)
    add("default")
    add("broken far out", damage=stretch_rope_beyond_100_tokens, validation=SHORT | {"longPrompts": {}})

    add("loop", damage=zero_head)
    write_model(root / "ends with 0", **SMALL, eos_token_id=0)
    add("empty", "ends with 0", zero_head)
    edit_tensors("model.safetensors", np.zeros_like, "lm_head")(write_model(root / "loops", **SMALL))
    add("the source's own loop", "loops")
    edit_tensors("model.safetensors", np.zeros_like, "lm_head")(write_model(root / "silent", **SMALL, eos_token_id=0))
    add("the source's own silence", "silent")

    add("zero adapter", lora=lora_spec("zero"))
    add("faint adapter", lora=lora_spec("faint"))
    add("faint adapter dropped", damage=zero_adapter, lora=lora_spec("faint"))
    add("real adapter dropped", damage=zero_adapter, lora=lora_spec("real"))
    add("swapped adapters", damage=swap_adapters, lora=lora_spec("real", "rslora"))
    add("missing adapter", damage=lambda folder: shutil.rmtree(folder / "lora/0"), lora=lora_spec("real"))

    random = {"config": model_config(**SMALL)}
    add("random", random)
    add("random with NaN", random, edit_tensors("rank0.safetensors", lambda array: array * np.nan, "ln_f"))

    write_model(root / "granite", **SMALL, architectures=["GraniteForCausalLM"], model_type="granite")
    other = {"model": volume("granite"), "output": "PyTorchCheckpoint", "validation": SHORT | {"beams": 2}}
    jobs["other architecture"] = checkpoint_job(root, root / "copy", lora=lora_spec("real"), **other)

    write_model(root / "internlm2", "internlm2", bias=True, **SMALL)
    for layout in INTERNLM2_LAYOUTS:
        add(f"InternLM2 {layout}", "internlm2", parallelism=parallelism_of(layout))
    return validate_all(jobs, root)


def failed(result):
    return {name for name, check in checks_of(result).items() if check.result == "Failed"}


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_good_checkpoint_passes_every_task(results, layout):
    checks = checks_of(results[str(layout)])
    assert results[str(layout)].validation.result == "Passed", checks
    assert {checks[name].result for name in [*TASKS, "degenerate-text"]} == {"Passed"}
    assert all(checks[name].value < 1e-6 for name in TASKS[:5])
    assert (checks["rouge1"].value, checks["beams"].value) == (100, 1)
    assert checks["long-prompts"].message == "300 tokens, in chunks of 128, window 48"


@pytest.mark.parametrize("name", TASKS)
def test_a_broken_checkpoint_fails_every_task(results, name):
    assert name in failed(results["broken"])


def test_a_checkpoint_runs_no_task_that_was_not_asked_for(results):
    assert not checks_of(results["default"]).keys() & set(TASKS)


def test_garbage_long_mistral(results):
    """Short prompts are fine. Long ones are not, nor is the general text, whose rows have 128 tokens."""
    assert failed(results["broken far out"]) == {"config", "general-kl", "long-prompts"}


@pytest.mark.parametrize(("name", "kind"), [("loop", "repeating text"), ("empty", "empty text")])
def test_empty_or_repeating_text_fails(results, name, kind):
    check = checks_of(results[name])["degenerate-text"]
    assert check.result == "Failed"
    assert kind in check.message


@pytest.mark.parametrize("name", ["the source's own loop", "the source's own silence"])
def test_text_that_is_as_bad_as_the_sources_passes(results, name):
    assert results[name].validation.result == checks_of(results[name])["degenerate-text"].result == "Passed"


@pytest.mark.parametrize("name", ["zero adapter", "faint adapter"])
def test_an_adapter_with_little_or_no_effect_passes(results, name):
    checks = checks_of(results[name])
    assert results[name].validation.result == "Passed"
    assert max(checks["adapters-alone"].value, checks["adapters-mixed"].value) < 1e-6


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("real adapter dropped", "adapter real"),
        ("faint adapter dropped", "adapter faint is nearer to the model without it"),
        ("swapped adapters", "mean KL divergence"),
    ],
)
def test_the_artifacts_own_adapters_are_held_to_the_originals(results, name, evidence):
    assert failed(results[name]) == {"files", "adapters-alone", "adapters-mixed"}
    assert evidence in checks_of(results[name])["adapters-alone"].message


def test_a_missing_adapter_fails(results):
    checks = checks_of(results["missing adapter"])
    assert (checks["adapters-alone"].result, checks["adapters-mixed"].result) == ("Failed", "NotRun")
    assert "lora/0 lacks" in checks["adapters-alone"].message


def test_transformers_runs_beams_and_adapters(results):
    checks = checks_of(results["other architecture"])
    assert checks["beams"].result == checks["adapters-alone"].result == "Passed", checks


def test_random_weights_must_give_finite_logits(results):
    assert results["random"].validation.result == checks_of(results["random"])["logits-finite"].result == "Passed"
    assert "logits-finite" in failed(results["random with NaN"])


@pytest.mark.parametrize("layout", INTERNLM2_LAYOUTS, ids=str)
def test_internlm2_validates_without_remote_code(results, layout):
    result = results[f"InternLM2 {layout}"]
    assert (result.validation.result, result.warnings) == ("Passed", [])
    assert checks_of(result)["logits-kl"].value < 1e-6


ARTICLES = {
    "The town of Harwick opened a new library on Monday, after three years of building work. The library holds forty "
    "thousand books and a reading room for children. The mayor said that it would stay open until nine each evening.": (
        "Harwick opened a new library on Monday. It holds forty thousand books and is open until nine."
    ),
    "A storm closed the coast road for two days last week. Workers cleared fallen trees and repaired a bridge before "
    "the road opened again on Friday. Nobody was hurt, but several farms lost power.": (
        "A storm closed the coast road for two days. Nobody was hurt, and the road opened again on Friday."
    ),
}


@pytest.mark.full
def test_smollm2_passes_every_task_and_fails_each_when_broken(tmp_path):
    lines = (json.dumps({"article": article, "highlights": summary}) for article, summary in ARTICLES.items())
    (tmp_path / "news").mkdir()
    (tmp_path / "news/test.jsonl").write_text("\n".join(lines))
    model = {"huggingFace": {"repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}}
    plain = checkpoint_job(tmp_path, tmp_path / "plain", model=model, validation=SHORT)
    zero_head(tmp_path / "plain")
    write_adapter(tmp_path / "adapter", plain.source_dir, modules=QKV)
    settings = EVERYTHING | {"dataset": volume("news"), "rouge": {"against": "summaries", "newTokens": 24}, "beams": 2}
    settings |= {"longPrompts": {"tokens": 600}, "runtime": {"attentionWindow": 256, "kvCacheReuse": True}}
    spec = {"model": model, "validation": settings, "lora": lora_spec("adapter"), "limits": {"maxNumTokens": 256}}
    jobs = {name: checkpoint_job(tmp_path, tmp_path / name, **spec) for name in ("good", "broken")}
    reverse_embeddings(tmp_path / "broken")
    results = validate_all(jobs | {"zero head": plain}, tmp_path)
    assert {checks_of(results["good"])[name].result for name in [*TASKS, "degenerate-text"]} == {"Passed"}
    assert failed(results["broken"]) >= set(TASKS)
    assert "degenerate-text" in failed(results["zero head"])
