"""Quantization of what ModelOpt's exporters cannot do, of other architectures, and of bad input."""

import errno
import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hardware.layout import Layout
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.checkpoint.writer import GrowingFile, PendingTensor, from_torch
from enginebuild_builder.inputs.calibration import batched, calibration_tokens
from enginebuild_builder.quantize import hf_writer, observer, rank_writer
from tests.support.convert import convert
from tests.support.models import write_model
from tests.support.quantize import quantization_job, quantize_here, read_tensors

HF = "PyTorchCheckpoint"
SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 128, "head_dim": 16}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), **SMALL | {"num_hidden_layers": 3})


def build(model, folder, **spec):
    return quantize_here(quantization_job(model, folder, **spec))


def by_name(folder):
    return {name: tensor for (_, name), tensor in read_tensors(folder).items()}


def settings_in(folder):
    name = "hf_quant_config.json" if (folder / "hf_quant_config.json").exists() else "config.json"
    return json.loads((folder / name).read_text())["quantization"]


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key].float(), second[key].float()) for key in first)


def test_uneven_stages_hold_the_layers_of_one_stage_and_context_ranks_share_them(model, tmp_path):
    fp8 = {"format": "fp8", "kvCache": "fp8"}
    whole = by_name(build(model, tmp_path / "whole", quantization=fp8))
    folder = build(model, tmp_path / "split", quantization=fp8, parallelism={"pipeline": 2, "context": 2})
    assert sorted(path.name for path in folder.glob("rank*")) == ["rank0.safetensors", "rank1.safetensors"]
    last = {
        name.replace("layers.0", "layers.2"): each for name, each in load_file(folder / "rank1.safetensors").items()
    }
    assert same(load_file(folder / "rank0.safetensors") | last, whole)
    config = json.loads((folder / "config.json").read_text())
    assert (config["rotary_base"], config["mapping"]["world_size"]) == (50000, 4)


@pytest.mark.parametrize(("name", "algorithm"), [("int8_wo", "W8A16"), ("int4_wo", "W4A16")])
def test_weight_only_rank_files_leave_the_rounding_to_trtllm_build(model, tmp_path, name, algorithm):
    folder = build(model, tmp_path, quantization={"format": name}, parallelism={"tensor": 2})
    assert same(read_tensors(folder), read_tensors(convert(model, tmp_path / "plain", Layout(2))))
    assert settings_in(folder)["quant_algo"] == algorithm


def test_a_kv_cache_alone_leaves_the_weights(model, tmp_path):
    folder = build(model, tmp_path, quantization={"kvCache": "int8"})
    tensors, plain = by_name(folder), by_name(convert(model, tmp_path / "plain", Layout()))
    assert same({name: tensors.pop(name) for name in plain}, plain)
    assert len(tensors) == 9
    assert all(0.01 < scale < 0.1 for scale in tensors.values())
    assert settings_in(folder) == {"quant_algo": None, "kv_cache_quant_algo": "INT8"}


def test_rank_files_name_excluded_modules_as_tensorrt_llm_does(model, tmp_path):
    folder = build(model, tmp_path, quantization={"format": "fp8", "excludeModules": ["model.layers.1.mlp"]})
    plain = [f"transformer.layers.1.mlp.{name}" for name in ("fc", "gate", "proj")]
    expected = ["lm_head", *plain, "transformer.vocab_embedding"]
    assert settings_in(folder)["exclude_modules"] == expected
    matrices = {name: each for name, each in by_name(folder).items() if each.ndim == 2}
    assert sorted(name[:-7] for name, each in matrices.items() if each.dtype == torch.bfloat16) == expected


def test_a_large_checkpoint_is_several_files_with_an_index(model, tmp_path, monkeypatch):
    whole = by_name(build(model, tmp_path / "one", output=HF, quantization={"format": "fp8"}))
    monkeypatch.setattr(hf_writer, "FILE_VALUES", 100_000)
    folder = build(model, tmp_path / "several", output=HF, quantization={"format": "fp8"})
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert index["weight_map"] == {name: tensor.path.name for name, tensor in stored_tensors(folder).items()}
    assert len(set(index["weight_map"].values())) > 2
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in whole.values())
    assert same(by_name(folder), whole)


def test_the_seed_decides_awqs_sample(model, tmp_path, monkeypatch):
    monkeypatch.setattr(observer, "AWQ_TOKENS", 32)

    def with_seed(seed, name):
        calibration = {"samples": 4, "maxLength": 48, "seed": seed}
        return by_name(
            build(
                model,
                tmp_path / name,
                quantization={"format": "int4_awq", "algorithm": "max", "calibration": calibration},
            )
        )

    first = with_seed(1, "first")
    assert same(first, with_seed(1, "again"))
    assert not same(first, with_seed(2, "other"))


def saved(folder, model_type, **settings):
    """A random model of an architecture that only transformers knows, beside the tests' tokenizer."""
    write_model(folder, **SMALL).joinpath("model.safetensors").unlink()
    sizes = SMALL | {"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 320}
    tokens = {"pad_token_id": 0, "bos_token_id": 256, "eos_token_id": 256}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **sizes, **tokens, **settings), dtype=torch.bfloat16
    )
    model.save_pretrained(folder)
    return model.float().eval()


@pytest.mark.parametrize("model_type", ["qwen3", "gemma2", "phi3", "starcoder2"])
def test_awq_keeps_the_output_of_other_architectures(tmp_path, model_type):
    """Gemma has two kinds of layer, Phi-3 joins its modules, and Starcoder2 has biases and no gate."""
    source = saved(tmp_path / "model", model_type)
    quantization = {"format": "int4_awq", "groupSize": 8, "kvCache": "fp8"}
    tensors = by_name(build(tmp_path / "model", tmp_path, output=HF, quantization=quantization))
    ids = torch.arange(64)[None]
    expected = source(ids).logits
    for module in [name.removesuffix(".weight_scale") for name in tensors if name.endswith(".weight_scale")]:
        packed = tensors[f"{module}.weight"].view(torch.int8)
        values = torch.stack([packed << 4 >> 4, packed >> 4], dim=1).flatten(0, 1)
        scales = tensors[f"{module}.weight_scale"].repeat_interleave(8, dim=1)
        tensors[f"{module}.weight"] = values * scales * tensors.get(f"{module}.pre_quant_scale", 1)
    assert set(source.load_state_dict(tensors, strict=False).missing_keys) <= {"lm_head.weight"}
    assert 0 < (source(ids).logits - expected).norm() / expected.norm() < 0.3
    assert "model.layers.1.self_attn.k_proj.k_scale" in tensors


def test_experts_are_quantized_and_their_router_is_not(tmp_path):
    saved(tmp_path / "model", "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64)
    folder = build(tmp_path / "model", tmp_path, output=HF, quantization={"format": "fp8"})
    tensors = by_name(folder)
    assert tensors["model.layers.1.mlp.experts.3.down_proj.weight"].dtype == torch.float8_e4m3fn
    assert tensors["model.layers.1.mlp.experts.3.down_proj.input_scale"] > 0
    assert tensors["model.layers.1.mlp.gate.weight"].dtype == tensors["lm_head.weight"].dtype == torch.bfloat16
    assert settings_in(folder)["quant_algo"] == "FP8"


def edit(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file({name: each.clone() for name, each in tensors.items()}, folder / "edited", metadata={"format": "pt"})
    (folder / "edited").replace(folder / "model.safetensors")


def test_a_tensor_that_another_architecture_lacks_is_never_made_up(tmp_path):
    saved(tmp_path / "model", "gemma2")
    edit(tmp_path / "model", lambda tensors: tensors.pop("model.layers.1.mlp.up_proj.weight"))
    with pytest.raises(BuildError, match=r"model\.layers\.1\.mlp\.up_proj\.weight") as raised:
        build(tmp_path / "model", tmp_path, output=HF, quantization={"format": "fp8"})
    assert raised.value.reason is Reason.SOURCE_CORRUPT


@pytest.mark.parametrize(
    ("tensor", "factor", "said"),
    [
        ("up_proj", 1e7, "up_proj.weight has infinite"),
        ("up_proj", 1e5, "calibration met infinite"),
        ("lm_head", 1e7, "lm_head"),
    ],
)
def test_what_outgrows_float16_is_refused(tmp_path, tensor, factor, said):
    model = write_model(tmp_path / "model", **SMALL)
    edit(model, lambda tensors: [each.mul_(factor) for name, each in tensors.items() if tensor in name])
    with pytest.raises(BuildError, match=f"spec.dtype: .*{said}"):
        build(model, tmp_path, dtype="float16", quantization={"format": "fp8"})


@pytest.mark.parametrize("output", [HF, "TensorRTCheckpoint"])
@pytest.mark.parametrize("step", ["fetch", "write"])
def test_a_failure_to_fetch_or_write_the_last_layer_fails_the_stage(model, tmp_path, monkeypatch, output, step):
    whole = by_name(build(model, tmp_path / "whole", output=HF, quantization={"format": "fp8"}))
    last = whole["model.layers.2.mlp.down_proj.weight"].view(torch.uint8)
    writer = hf_writer if output == HF else rank_writer
    owner, name = (writer, "on_host") if step == "fetch" else (PendingTensor, "data")
    works = getattr(owner, name)

    def fails_at_the_end(given):
        for tensor in given.values() if step == "fetch" else [given]:
            if str(tensor.dtype).endswith("e4m3fn"):
                data = tensor.view(torch.uint8).numpy() if step == "fetch" else tensor.blocks[0]
                if data.tobytes() == last.numpy().tobytes():
                    raise OSError(errno.EIO, "broken")
        return works(given)

    monkeypatch.setattr(owner, name, fails_at_the_end)
    with pytest.raises(OSError, match="broken"):
        build(model, tmp_path, output=output, quantization={"format": "fp8"})
    assert not (tmp_path / "checkpoint" / "config.json").exists()


def test_without_a_tokenizer_the_tokens_are_random_and_seeded(model, tmp_path):
    job = quantization_job(model, tmp_path, quantization={"format": "fp8"})
    tokens = torch.cat(calibration_tokens(job, None))
    assert tokens.shape == (4, 48)
    assert len(tokens.unique()) > 100
    assert torch.equal(tokens, torch.cat(calibration_tokens(job, None)))


@given(st.lists(st.integers(1, 600), min_size=1, max_size=80))
def test_batches_hold_the_start_of_every_row_and_no_padding(lengths):
    rows = [[number, *range(1, length)] for number, length in enumerate(lengths)]
    batches = batched(rows)
    kept = sorted(row for batch in batches for row in batch.tolist())
    assert [row[: len(part)] for row, part in zip(rows, kept, strict=True)] == kept
    lost = max(len(row) - len(part) for row, part in zip(rows, kept, strict=True))
    assert lost == 0 if len(set(lengths)) <= 32 else lost <= max(lengths) / 32
    assert all(0 < batch.numel() <= 8192 for batch in batches)


def test_a_growing_file_keeps_tensors_aligned(tmp_path):
    tensors = {"odd": torch.ones(3, dtype=torch.int8), "half": torch.ones(3).half(), "wide": torch.ones(2)}
    file = GrowingFile(tmp_path / "model.safetensors", len(tensors))
    for name, tensor in tensors.items():
        file.add(from_torch({name: tensor}))
    file.close()
    assert same(by_name(tmp_path), tensors)
    assert all(each.offset % tensors[name].element_size() == 0 for name, each in stored_tensors(tmp_path).items())
