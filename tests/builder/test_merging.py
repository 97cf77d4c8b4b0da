"""lora.merge against peft, and the gate against wrong merges."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from peft.utils.other import get_pattern_key
from safetensors.torch import load_file, save_file

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.models.merging import MergeSettings
from enginebuild_api.resources.spec import MERGED
from enginebuild_builder.checkpoint import source as tensor_source
from enginebuild_builder.inputs.chat_settings import other_chat_settings
from enginebuild_builder.validate.references import cached_result
from tests.support.adapters import lora_spec, write_adapter
from tests.support.architectures import save_tiny
from tests.support.cli import artifact_folder, ready
from tests.support.engines import TINY, build_engine
from tests.support.gate import HF, RANKS, checks, failures
from tests.support.merging import built, converted, loaded, prepared, train, with_adapter
from tests.support.models import write_model

full = pytest.mark.full
EVERYTHING = {
    "target_modules": "all-linear",
    "use_rslora": True,
    "use_dora": True,
    "rank_pattern": {"k_proj": 2, r"^model\.layers\.1\..*_proj": 6},
    "alpha_pattern": {"layers.0.mlp.up_proj": 1, "up_proj": 9},
    "modules_to_save": ["norm", "input_layernorm"],
}
ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
CALIBRATION = {"calibration": {"samples": 4, "maxLength": 64}}
TOKENS = torch.arange(3, 40)[None]


def tiny(kind, folder):
    if kind == "gpt2":
        return write_tiny_model(folder, "gpt2", 0)
    if kind in ("llama", "tied"):
        return write_model(folder, **TINY, tie_word_embeddings=kind == "tied")
    if kind == "llava":
        return write_llava(folder)
    return save_tiny(kind, folder)


def write_llava(folder):
    """Its files nest the decoder otherwise than transformers does, and its head is tied."""
    text = json.loads((write_model(folder, **TINY, tie_word_embeddings=True) / "config.json").read_text())
    vision = {"model_type": "clip_vision_model", "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    vision |= {"num_hidden_layers": 2, "image_size": 28, "patch_size": 14}
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=text, image_token_index=300, tie_word_embeddings=True
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).bfloat16().save_pretrained(folder)
    return folder


def tensors_of(job):
    return {
        name: each for path in Path(job.artifact_dir).glob("*.safetensors") for name, each in load_file(path).items()
    }


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny("llama", tmp_path_factory.mktemp("merging") / "model")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(tensor_source, "BLOCK_BYTES", 20_000)


PATHS = st.lists(st.sampled_from(["model", "layers", "1", "11", "mlp", "up_proj", "gate_up_proj"]), min_size=1).map(
    ".".join
)
PATTERNS = st.lists(st.sampled_from(["^", ".", r"\.", ".*", "|", "1", r"\d+", "model", "mlp", "up_proj"]), max_size=4)
BY_PATTERN = st.dictionaries(PATTERNS.map("".join) | PATHS, st.integers(1, 64), max_size=4)


@given(PATHS, BY_PATTERN, BY_PATTERN)
def test_ranks_and_alphas_go_to_the_modules_that_peft_gives_them(module, ranks, alphas):
    settings = MergeSettings(100, 200, ranks, alphas, rslora=False, dora=False, targets=None)
    rank, alpha = ranks.get(get_pattern_key(ranks, module), 100), alphas.get(get_pattern_key(alphas, module), 200)
    assert (settings.rank_of(module), settings.scale_of(module)) == (rank, alpha / rank)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", EVERYTHING),
        ("llama", {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
        ("tied", ATTENTION | {"modules_to_save": ["lm_head"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "use_dora": True}),
        ("llava", ATTENTION | {"modules_to_save": ["embed_tokens", "multi_modal_projector"]}),
        ("qwen3_classifier", ATTENTION | {"task_type": "SEQ_CLS"}),
        pytest.param(
            "tied", ATTENTION | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, marks=full
        ),
        *(pytest.param(kind, ATTENTION, marks=full) for kind in ("mixtral", "qwen3_vl", "nemotron_h", "qwen3_bare")),
        pytest.param("deepseek_v4", {"target_modules": ["q_a_proj", "q_b_proj", "kv_proj", "o_b_proj"]}, marks=full),
    ],
)
def test_the_artifact_is_peft_s_merge_and_passes(tmp_path, kind, settings):
    model = tiny(kind, tmp_path / "model")
    spec = {"validation": {}} if kind in ("qwen3_classifier", "qwen3_bare") else {}
    job = built(model, adapter := train(model, tmp_path / "adapter", **settings), dtype="float32", **spec)
    wanted = with_adapter(model, adapter).merge_and_unload().state_dict()
    torch.testing.assert_close(loaded(job.artifact_dir).state_dict(), wanted, rtol=1e-5, atol=1e-6)
    assert not failures(checks(job))
    assert not Path(job.artifact_dir, "lora").exists()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("tied", {"target_modules": ["embed_tokens"]}),
        pytest.param("tied", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, marks=full),
        pytest.param("gpt2", {"target_modules": ["c_proj", "lm_head"]}, marks=full),
    ],
)
def test_a_tied_head_is_untied_to_answer_as_the_adapter_does(tmp_path, kind, settings):
    model = tiny(kind, tmp_path / "model")
    job = built(model, adapter := train(model, tmp_path / "adapter", **settings), dtype="float32")
    wanted = with_adapter(model, adapter)(TOKENS).logits
    torch.testing.assert_close(loaded(job.artifact_dir)(TOKENS).logits, wanted, rtol=1e-4, atol=1e-4)
    assert "no longer ties" in job.warnings[-1]
    assert not failures(checks(job))


@pytest.mark.parametrize(
    ("output", "name", "tensor"),
    [
        (RANKS, "none", 2),
        (HF, "fp8", 1),
        *(pytest.param(*each, 1, marks=full) for each in [(RANKS, "int4_awq"), (HF, "nvfp4"), (RANKS, "int8_sq")]),
        pytest.param(HF, "auto", 1, marks=full),
    ],
)
def test_any_output_is_that_of_the_model_merged_beforehand(tmp_path, output, name, tensor):
    model = tiny("tied", tmp_path / "model")
    adapter = train(
        model, tmp_path / "adapter", 0.02, **EVERYTHING | {"modules_to_save": ["lm_head", "input_layernorm"]}
    )
    beforehand = Path(shutil.copytree(built(model, adapter).artifact_dir, tmp_path / "merged"))
    quantization = {"format": name, "calibration": {"samples": 16, "maxLength": 128}}
    spec = {"output": output, "quantization": quantization, "parallelism": {"tensor": tensor}}
    jobs = [prepared(*sources, **spec)[1] for sources in ((model, adapter), (beforehand,))]
    ours, theirs = (converted(job.replace(loss_target=0.01)) for job in jobs)
    files = list(Path(theirs.artifact_dir).glob("*.safetensors"))
    assert len(files) == tensor
    for path in files:
        torch.testing.assert_close(load_file(Path(ours.artifact_dir, path.name)), load_file(path), rtol=0, atol=0)
    if tensor == 1:
        assert not failures(checks(ours))


@pytest.mark.parametrize(
    ("output", "name", "strength"),
    [(RANKS, "none", 0.001), (HF, "fp8", 0.01), pytest.param(RANKS, "int4_awq", 0.02, marks=full)],
)
@pytest.mark.parametrize("times", [0, 2, pytest.param(0.5, marks=full)])
def test_a_merge_that_is_skipped_doubled_or_misscaled_fails(llama, monkeypatch, output, name, strength, times):
    """The adapter is too weak to show in the logits, or beside the rounding."""
    adapter = train(llama, llama.parent / f"weak-{name}", strength, target_modules=["up_proj"])
    scale_of = MergeSettings.scale_of
    monkeypatch.setattr(MergeSettings, "scale_of", lambda *each: times * scale_of(*each))
    failed = failures(checks(built(llama, adapter, output=output, quantization={"format": name} | CALIBRATION)))
    assert failed.keys() == {"weights"}
    if name != "none":
        assert float(re.search(r"change (\S+) times", failed["weights"])[1]) == pytest.approx(times, abs=0.2)


def test_a_skipped_merge_also_fails_by_its_answers(llama, monkeypatch):
    adapter = write_adapter(llama.parent / "strong", llama, strength=1)
    monkeypatch.setattr(MergeSettings, "scale_of", lambda *_: 0)
    assert failures(checks(built(llama, adapter))).keys() >= {"weights", "logits-kl"}


def test_stored_results_of_the_source_belong_to_one_adapter(llama):
    adapters = [None, *(write_adapter(llama.parent / f"night-{seed}", llama, seed=seed) for seed in (1, 2))]
    jobs = [prepared(llama, adapter)[1] for adapter in adapters * 2]
    found = [cached_result(job, "same", lambda at=at: {"at": torch.tensor([at])}) for at, job in enumerate(jobs)]
    assert [int(each["at"]) for each in found] == [0, 1, 2] * 2


@pytest.mark.parametrize("kind", ["qwen3_5", pytest.param("llama4", marks=full)])
def test_an_adapter_that_was_trained_on_a_wrappers_decoder_alone(tmp_path, kind):
    model = tiny(kind, tmp_path / "model")

    def decoder(folder):
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    job = built(model, adapter := train(model, tmp_path / "adapter", load=decoder, **ATTENTION), dtype="float32")
    wanted = peft.PeftModel.from_pretrained(decoder(model), adapter).merge_and_unload().state_dict()
    torch.testing.assert_close(decoder(job.artifact_dir).state_dict(), wanted, rtol=1e-5, atol=1e-6)
    assert not failures(checks(job))


def test_saved_embeddings_beside_modules_to_save_and_a_template_of_the_adapters_own(tmp_path):
    model, settings = tiny("llama", tmp_path / "model"), ATTENTION | {"modules_to_save": ["embed_tokens", "lm_head"]}
    adapter = train(model, tmp_path / "adapter", save_embedding_layers=True, **settings)
    shutil.copy(model / "tokenizer_config.json", adapter)
    job = built(model, adapter, dtype="float32")
    wanted = with_adapter(model, adapter).merge_and_unload().state_dict()
    torch.testing.assert_close(loaded(job.artifact_dir).state_dict(), wanted, rtol=1e-5, atol=1e-6)
    assert (failures(checks(job)), job.warnings) == ({}, [])
    (adapter / "chat_template.jinja").write_text("{{ messages }}")
    failure = prepared(model, adapter)[0].failure
    assert (failure.reason, failure.field) == ("AdapterMismatch", "spec.lora.adapters[0]")
    assert "another chat template than" in failure.message
    report, job = prepared(model, adapter, preflight={"waive": ["merge-chat"]})
    assert job
    assert "merge-chat is waived" in report.warnings[-1]


CONFIG, JINJA, END = "tokenizer_config.json", "chat_template.jinja", {"eos_token": "</s>"}


@pytest.mark.parametrize(
    ("adapters", "models", "differing"),
    [
        ({}, {JINJA: "a", CONFIG: END}, []),
        ({JINJA: "\ufeffa\r\nb\r\n"}, {CONFIG: {"chat_template": "a\nb"}}, []),
        ({JINJA: "a"}, {CONFIG: {"chat_template": [{"name": "default", "template": "a"}]}}, []),
        ({JINJA: "a"}, {CONFIG: {}, "chat_template.json": {"chat_template": "a"}}, []),
        ({CONFIG: END}, {CONFIG: {"eos_token": {"content": "</s>"}}}, []),
        ({CONFIG: END}, {CONFIG: {}}, []),
        ({JINJA: "a"}, {}, ["chat template"]),
        ({CONFIG: END}, {"special_tokens_map.json": {"eos_token": "<end>"}}, ["end token"]),
        ({JINJA: "a", CONFIG: END}, {JINJA: "b", CONFIG: {"eos_token": "<end>"}}, ["chat template", "end token"]),
    ],
)
def test_only_another_way_to_chat_counts_however_the_files_hold_it(adapters, models, differing):
    def source(files):
        return SimpleNamespace(names=files.keys, read=lambda name: files[name].encode(), read_json=files.get)

    assert other_chat_settings(source(adapters), source(models)) == differing


Q = "model.layers.0.self_attn.q_proj"


@pytest.mark.parametrize(
    ("tensors", "settings", "said"),
    [
        (
            {
                "model.layers.2.mlp.up_proj.lora_A.weight": (8, 128),
                "model.layers.2.mlp.up_proj.lora_B.weight": (384, 8),
            },
            {},
            "layers.2.mlp.up_proj.weight matches no weight",
        ),
        ({"score.weight": (1, 128)}, {}, "score.weight matches no weight"),
        (
            {"layers.0.input_layernorm.weight": (128,), "model.layers.0.input_layernorm.weight": (128,)},
            {},
            "of its own",
        ),
        ({"lm_head.weight": (322, 128)}, {}, "resized vocabulary"),
        ({f"{Q}.lora_A.weight": (8, 64)}, {}, r"\[128, 64\]"),
        ({f"{Q}.lora_A.weight": (8, 128, 1, 1)}, {}, "convolution"),
        ({f"{Q}.lora_A.weight": (0,)}, {}, "empty or flat"),
        ({f"{Q}.lora_B.bias": (128,)}, {}, "lora_B.bias"),
        ({f"{Q}.lora_magnitude_vector": (128,)}, {}, "has lora_A, lora_B, lora_magnitude_vector"),
        ({}, {"use_dora": True}, "calls for .*lora_magnitude_vector"),
        ({}, {"rank_pattern": {"q_proj": 4}}, "give it 4"),
        ({}, {"target_modules": ["q_proj"]}, "not among target_modules"),
    ],
)
def test_prepare_names_a_tensor_that_does_not_fit(llama, tensors, settings, said):
    adapter = write_adapter(llama.parent / "misfit", llama)
    weights, config = adapter / "adapter_model.safetensors", adapter / "adapter_config.json"
    added = {f"base_model.model.{name}": torch.ones(shape) for name, shape in tensors.items()}
    save_file({name: each.clone() for name, each in load_file(weights).items()} | added, weights)
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    failure = prepared(llama, adapter)[0].failure
    assert failure.reason == "AdapterMismatch"
    assert re.search(f"{re.escape(MERGED)}.*{said}", str(failure.dump()))


@full
@pytest.mark.parametrize("output", [HF, RANKS])
def test_experts_that_are_stored_apart_and_their_router(tmp_path, output):
    model = write_model(tmp_path / "model", "mixtral", **TINY)
    adapter = write_adapter(tmp_path / "adapter", model, modules=("q_proj", "gate", "w1", "w2"))
    job, plain = built(model, adapter, output=output), tensors_of(built(model, output=output))
    assert any(
        "mlp" in name or "experts" in name for name, each in tensors_of(job).items() if not each.equal(plain[name])
    )
    assert not failures(checks(job))


@full
def test_internlm2_s_fused_attention(tmp_path):
    model, adapter = write_model(tmp_path / "model", "internlm2", **TINY), tmp_path / "adapter"
    adapter.mkdir()
    name, random = "base_model.model.model.layers.1.attention.wqkv.lora_", torch.Generator().manual_seed(0)
    pair = {
        f"{name}{kind}.weight": 0.1 * torch.randn(size, generator=random)
        for kind, size in (("A", (4, 128)), ("B", (256, 4)))
    }
    save_file(pair, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 4, "target_modules": ["wqkv"]}))
    job, qkv = built(model, adapter, output=RANKS), "transformer.layers.1.attention.qkv.weight"
    assert not tensors_of(job)[qkv].equal(tensors_of(built(model, output=RANKS))[qkv])
    assert not failures(checks(job))


@full
def test_an_engine_on_two_ranks_has_no_adapters(tmp_path):
    train(tiny("llama", tmp_path / "model"), tmp_path / "adapter", **EVERYTHING)
    spec = {"lora": lora_spec("adapter", merge=True), "parallelism": {"tensor": 2}, "validation": {"newTokens": 4}}
    status = build_engine(tmp_path, **spec)
    assert ready(status)["reason"] == "Built", ready(status)
    folder = artifact_folder(tmp_path, status)
    assert not json.loads((folder / "config.json").read_text())["build_config"]["plugin_config"]["lora_plugin"]
    assert not (folder / "lora").exists()
