"""The task checks through TensorRT-LLM's runners, as the stand-in models them, all in one process."""

import pytest

from tests.support.adapters import lora_spec, write_adapter
from tests.support.models import model_config, write_model
from tests.support.tasks import engine_job, validate_engines
from tests.support.validation import checks_of

SMALL = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 2}
SHORT = {"prompts": ["The ferry leaves the north pier at seven.", "A quarter of 96 is"], "newTokens": 10}
LIMITS = {"maxBatchSize": 4, "maxInputLen": 200, "maxSeqLen": 220}
BEAMS = LIMITS | {"maxBeamWidth": 2}
ROUGE = {"rouge": {"samples": 2, "promptTokens": 60, "newTokens": 12}}
ARCTIC = {
    "model": {"config": model_config(**SMALL, vocab_size=128, residual_mlp=True)},
    "limits": {"maxBatchSize": 4, "maxInputLen": 4, "maxSeqLen": 6, "maxNumTokens": 16},
    "build": {"contextFmha": {"enabled": False}, "removeInputPadding": False, "kvCacheType": "continuous"},
    "validation": {},
}
GOOD = {
    "default": {},
    "beams": {"limits": BEAMS, "validation": SHORT | ROUGE},
    "no plugin": {"limits": BEAMS, "build": {"plugins": {"attention": "disable"}}},
    "continuous": {"limits": LIMITS | {"maxNumTokens": 48}, "build": {"kvCacheType": "continuous"}},
    "no cache": {"build": {"kvCacheType": "disabled"}},
    "lookahead": {"limits": BEAMS, "speculative": {"lookahead": {}}},
    "logits": {"build": {"logits": {"gatherGeneration": True}, "contextFmha": {"fp32Accumulation": True}}},
    "chunked": {
        "limits": LIMITS | {"maxNumTokens": 64},
        "validation": SHORT | {"runtime": {"attentionWindow": 96, "multiBlock": False}},
    },
    "unchunked": {"limits": LIMITS | {"maxNumTokens": 64}, "build": {"contextFmha": {"paged": False}}},
    "adapters": {"lora": lora_spec("real", "zero")},
    "one at a time": {"lora": lora_spec("real"), "limits": LIMITS | {"maxBatchSize": 1}},
    "large batch": {"limits": LIMITS | {"maxBatchSize": 64}},
    "arctic": ARCTIC,
}
FAULTS = {
    "empty": ("empty", {}),
    "long-loop": ("long-loop", {}),
    "long-garbage": ("long-garbage", {}),
    "reuse": ("reuse", {}),
    "garbage": ("garbage", {"validation": SHORT | ROUGE}),
    "real adapter ignored": ("adapters", {"lora": lora_spec("real")}),
    "zero adapter ignored": ("adapters", {"lora": lora_spec("zero")}),
    "wrong logits": ("nan", {}),
    "tight bound": ("", GOOD["lookahead"] | {"validation": SHORT | {"maxPerplexityRatio": 0.9}}),
    "arctic with NaN": ("nan", ARCTIC),
    "arctic with no output": ("empty", ARCTIC),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root, cases = tmp_path_factory.mktemp("engines"), {}
    model = write_model(root / "model", intermediate_size=96, **SMALL)
    write_adapter(root / "real", model)
    write_adapter(root / "zero", model, strength=0)
    for name, (fault, spec) in ({name: ("", spec) for name, spec in GOOD.items()} | FAULTS).items():
        cases[name] = engine_job(root, root / name, **{"limits": LIMITS, "validation": SHORT} | spec), fault
    return validate_engines(cases, root)


def verdicts(run, result):
    return {name for name, check in checks_of(run[0]).items() if check.result == result}


def loaded(run, *options):
    return [(kind, *(given[name] for name in options)) for kind, given in run[1]]


@pytest.mark.parametrize("name", GOOD)
def test_a_good_engine_passes(runs, name):
    assert runs[name][0].validation.result == "Passed", runs[name][0].validation


def test_an_engine_is_asked_at_its_prompt_limit_by_default(runs):
    assert verdicts(runs["default"], "Passed") >= {"degenerate-text", "repeated-prompt", "long-prompts", "sampling"}
    lengths = {name: checks_of(runs[name][0])["long-prompts"].message for name in ("default", "chunked", "unchunked")}
    assert lengths == {
        "default": "200 tokens",
        "chunked": "200 tokens, in chunks of 64, window 96",
        "unchunked": "64 tokens",
    }


def test_the_python_runner_takes_what_the_cpp_runner_cannot(runs):
    for name in ("no plugin", "continuous", "arctic"):
        assert loaded(runs[name]) == [("ModelRunner",)]
    assert loaded(runs["default"], "kv_cache_enable_block_reuse") == [("ModelRunnerCpp", True)]


def test_the_executor_is_loaded_once_for_each_beam_width(runs):
    assert loaded(runs["beams"], "max_beam_width") == [("ModelRunnerCpp", 1), ("ModelRunnerCpp", 2)]
    assert verdicts(runs["beams"], "Passed") >= {"beams", "rouge1"}
    assert "beams" in verdicts(runs["no plugin"], "Passed")


def test_run_time_options_reach_the_runner(runs):
    options = ("enable_chunked_context", "max_attention_window_size", "multi_block_mode")
    assert loaded(runs["chunked"], *options)[-1] == ("ModelRunnerCpp", True, [96], False)
    assert loaded(runs["logits"], "enable_context_fmha_fp32_acc") == [("ModelRunnerCpp", True)]
    assert loaded(runs["lookahead"], "max_beam_width", "lookahead_config") == [("ModelRunnerCpp", 1, [5, 5, 5])]


def test_logits_are_compared_where_the_engine_can_give_them(runs):
    assert "logits-kl" in verdicts(runs["default"], "Passed") & verdicts(runs["lookahead"], "NotRun")
    assert "logits-kl" in verdicts(runs["wrong logits"], "Failed")


def test_the_executor_reserves_logits_for_a_small_batch(runs):
    assert loaded(runs["large batch"], "max_batch_size", "gather_generation_logits") == [("ModelRunnerCpp", 16, True)]


def test_bounds_are_enforced_on_the_checkpoint_of_an_engine_that_gives_no_logits(runs):
    checks = checks_of(runs["tight bound"][0])
    assert verdicts(runs["tight bound"], "Failed") == {"general-perplexity"}
    assert checks["general-perplexity"].message.endswith("in the engine's checkpoint")


def test_what_an_engine_cannot_do_is_not_run(runs):
    assert verdicts(runs["lookahead"], "NotRun") >= {"beams", "sampling"}
    assert "adapters-mixed" in verdicts(runs["one at a time"], "NotRun") & verdicts(runs["adapters"], "Passed")


def test_random_weights_are_held_to_shape_and_finiteness(runs):
    assert verdicts(runs["arctic"], "Passed") == {"config", "files", "tokenizer", "output-shape", "logits-finite"}
    assert verdicts(runs["arctic with NaN"], "Failed") == {"logits-finite"}
    assert verdicts(runs["arctic with no output"], "Failed") == {"output-shape"}


# Each of these is named for a fault that users have reported of real engines.


def test_empty_smoothquant(runs):
    assert verdicts(runs["empty"], "Failed") >= {"greedy-text", "degenerate-text"}


def test_garbage_long_prompt(runs):
    assert verdicts(runs["long-loop"], "Failed") == {"long-prompts", "degenerate-text"}


def test_garbage_long_mistral(runs):
    assert verdicts(runs["long-garbage"], "Failed") == {"long-prompts"}


def test_wrong_on_kv_reuse(runs):
    assert "repeated-prompt" in verdicts(runs["reuse"], "Failed")
    assert "greedy-text" in verdicts(runs["reuse"], "Passed")


def test_low_score_int8_kv(runs):
    assert "rouge1" in verdicts(runs["garbage"], "Failed")


def test_lora_output_differs(runs):
    """Zero weights hide the fault, and the real ones show it."""
    assert verdicts(runs["zero adapter ignored"], "Failed") == set()
    assert verdicts(runs["real adapter ignored"], "Failed") >= {"adapters-alone", "adapters-mixed"}
