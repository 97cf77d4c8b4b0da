"""The models that people deploy: their shapes, what `check` says of them, and their estimates. See data/README.md."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import FORMATS
from enginebuild_api.hardware.gpus import GIB, look_up
from enginebuild_api.models.parameters import count_parameters
from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_api.planning.memory import estimate_memory, source_bytes, written_bytes
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight import run_rules
from enginebuild_api.preflight.fitting import fitted
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.spec import Output
from tests.support.preflight import H100, PUBLISHED, checked, config_of, errors_in, facts_of, spec_of
from tests.support.tiny_configs import CONFIGS

H200, HF = "NVIDIA-H200", "PyTorchCheckpoint"
BERT = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "vocab_size": 100}


def as_published(facts, gpu=H200, tensor=1):
    quantization = {} if facts.shape.quantized_with else {"format": "fp8"}
    spec = spec_of(gpu, output=HF, quantization=quantization, parallelism={"tensor": tensor})
    return patched(spec, {"model": {"trustRemoteCode": facts.shape.own_code}})


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_is_accepted_on_one_gpu_or_eight_and_fits(name):
    facts = facts_of(name)
    for gpu, tensor in ((H200, 8), (H200, 1), (H100, 1)):
        spec = as_published(facts, gpu, tensor)
        assert not errors_in(run_rules(spec, facts))
        assert resolve_dtype(spec, facts.shape) == "bfloat16"
        estimate = estimate_memory(spec, facts.shape)
        assert estimate.gpu_bytes < look_up(gpu).memory_bytes
        assert estimate.host_bytes < 512 * GIB


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_weights_are_those_that_transformers_makes(name):
    count = count_parameters(facts_of(name).shape)
    # Towers are counted on the high side.
    most = count.total - count.mtp
    assert 0.999 * (most - count.towers) < PUBLISHED[name]["parameters"] < 1.001 * most


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", {"attention_layers": 6, "expert_layers": 23, "recurrent_layers": 23}),
        ("NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16", {"layers": 108, "mtp_layers": 1}),
        ("Qwen3.5-27B", {"wrapped": True, "task": "generate", "attention_layers": 16, "experts": 0}),
        ("Kimi-K2.5", {"wrapped": True, "quantized_with": "compressed-tensors", "own_code": True}),
        ("gemma-4-26B-A4B", {"experts_per_token": 8, "mixed_windows": True, "tied_embeddings": True}),
        ("DeepSeek-V3", {"wrapped": False, "dense_layers": 3, "latent_kv_size": 576}),
    ],
)
def test_shapes(name, fields):
    shape = facts_of(name).shape
    assert {field: getattr(shape, field) for field in fields} == fields


@pytest.mark.parametrize(
    ("name", "bits"),
    [("DeepSeek-V3", 8), ("gpt-oss-120b", 4.25), ("Kimi-K2.5", 4.5), ("DeepSeek-V4-Flash", 4.25)],
)
def test_a_quantized_source_takes_little_more_than_its_experts_bits(name, bits):
    facts = facts_of(name)
    size = source_bytes(facts.shape)
    assert 1 < size / (PUBLISHED[name]["parameters"] * bits / 8) < 1.07
    assert written_bytes(as_published(facts), facts.shape) == (size, 0)


def test_among_mixed_formats_that_of_the_experts_gives_the_size():
    layers = {
        "model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"},
        "model.layers.0.mlp.experts": {"quant_algo": "NVFP4"},
    }
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    shape = read_shape(config_of("Qwen3-235B-A22B", quantization_config=settings))
    assert (shape.quantized_with, shape.expert_bits) == ("modelopt", 4.5)


@pytest.mark.parametrize(
    ("architecture", "task"),
    [
        ("Qwen3Model", "embed"),
        ("MistralModel", "embed"),
        ("Gemma3TextModel", "embed"),
        ("Olmo2Model", "embed"),
        ("LlamaForSequenceClassification", "score"),
        ("Qwen2ForRewardModel", "score"),
        ("InternLM2ForRewardModel", "score"),
    ],
)
def test_a_decoder_with_another_head_becomes_only_a_pytorch_checkpoint(architecture, task):
    facts = facts_of(config_of("Llama-3.1-8B", architectures=[architecture]))
    assert (facts.shape.task, facts.shape.wrapped, facts.shape.family.native) == (task, False, False)
    assert "architecture" in {error.rule for error in errors_in(checked(spec_of(), facts))}
    assert not errors_in(checked(spec_of(output=HF, quantization={"format": "fp8"}), facts))


def test_a_decoder_keeps_its_family_s_defaults_under_another_head():
    assert read_shape(BERT | {"architectures": ["Qwen3Model"], "num_key_value_heads": 1}).head_size == 128


def test_a_wrapper_may_leave_out_its_decoder_s_default_sizes():
    decoder = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    shape = read_shape({"architectures": ["Gemma3ForConditionalGeneration"], "text_config": decoder})
    assert (shape.wrapped, shape.heads, shape.kv_heads, shape.head_size) == (True, 8, 4, 256)


@pytest.mark.parametrize(
    ("architecture", "more"),
    [
        ("XLMRobertaForSequenceClassification", {}),
        ("ElectraModel", {}),
        ("EuroBertModel", {"num_key_value_heads": 2}),
        ("Gemma3TextModel", {"use_bidirectional_attention": True}),
        ("T5ForConditionalGeneration", {"is_encoder_decoder": True}),
        ("Blip2ForConditionalGeneration", {"text_config": {"is_encoder_decoder": True}}),
        ("CLIPModel", {"text_config": BERT, "vision_config": BERT}),
        ("LlamaForTokenClassification", {}),
    ],
)
def test_what_is_no_text_decoder_is_refused(architecture, more):
    with pytest.raises(BuildError, match=architecture) as caught:
        read_shape(BERT | {"architectures": [architecture]} | more)
    assert caught.value.reason is Reason.UNSUPPORTED_MODEL


def test_the_shape_in_an_older_job_still_opens():
    stored = {"architecture": "MixtralForCausalLM", "layers": 2, "hiddenSize": 64, "heads": 2, "kvHeads": 2}
    stored |= {"headSize": 32, "intermediateSize": 128, "vocabSize": 100, "maxPositions": 64}
    shape = ModelShape.model_validate(stored | {"experts": 4, "expertsPerToken": 2, "expertSize": 128})
    assert (shape.task, shape.expert_layers, shape.attention_layers) == ("generate", 2, 2)


@pytest.mark.parametrize(("model", "name"), [("Qwen3-30B-A3B-FP8", "none"), ("Qwen3-32B", "fp8_block")])
def test_init_chooses_the_only_output_there_is(model, name):
    spec = fitted(spec_of(quantization={"format": name}), facts_of(model), list(Output))
    assert spec.output is Output.PYTORCH_CHECKPOINT


@settings(max_examples=60)
@given(st.sampled_from(sorted(PUBLISHED)), st.sampled_from(list(FORMATS)), st.sampled_from(["none", "fp8"]))
def test_every_refusal_of_a_checkpoint_has_a_way_out(model, name, cache):
    spec, facts = spec_of(H200, output=HF, quantization={"format": name, "kvCache": cache}), facts_of(model)
    for error in errors_in(checked(spec, facts)):
        assert error.patch, error
        assert not errors_in(run_rules(patched(spec, error.patch), facts)), error


ODD_VALUES = st.sampled_from([None, 0, 1, -1, 2**31 - 1, 0.5, "x", True, [], [None], [[1]], {}, {"a": 1}])


@given(st.sampled_from(sorted(PUBLISHED)), st.data())
def test_a_damaged_config_gives_a_verdict_or_a_clear_error(model, data):
    config = config_of(model)
    decoder = dict(config.get("text_config", config))
    decoder[data.draw(st.sampled_from(sorted(decoder)))] = data.draw(ODD_VALUES)
    try:
        facts = facts_of(config | {"text_config": decoder} if "text_config" in config else decoder)
    except BuildError:
        return
    assert ModelShape.model_validate(facts.shape.dump()) == facts.shape
    run_rules(as_published(facts), facts)


@pytest.mark.parametrize("name", CONFIGS)
def test_each_tiny_copy_is_accepted(name):
    facts = facts_of(CONFIGS[name])
    assert not errors_in(run_rules(as_published(facts), facts))


@pytest.mark.parametrize("architecture", ["DbrxForCausalLM", "JetMoeForCausalLM", "Step3p7ForConditionalGeneration"])
def test_experts_that_cannot_be_streamed_are_refused_only_a_format(architecture):
    facts = facts_of(CONFIGS["qwen3_vl_moe"] | {"architectures": [architecture]})
    assert [each.rule for each in errors_in(run_rules(as_published(facts), facts))] == ["expert-form"]
    assert not errors_in(run_rules(spec_of(H200, output=HF), facts))
