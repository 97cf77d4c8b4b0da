"""Tiny seeded copies of published architectures, with their checkpoints' tensor names and layouts.

`ARCHITECTURES` holds each one's config.json by its model_type, and also `qwen3_classifier` and `qwen3_bare`.
"""

import copy
import json
import re
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from transformers.core_model_loading import revert_weight_conversion

from enginebuild_builder.inputs.random_model import tokenizer_files
from tests.support.tiny_configs import CONFIGS as ARCHITECTURES
from tests.support.tiny_configs import IMAGE_ID

IDEFICS3_TOKENS = ("<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>")
IDEFICS3_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: "
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
# Attention is peaked, routers are decided, every layer matters, and the logits are a few units apart.
GAINS = {"o_proj": 0.4, "o_b_proj": 0.4, "out_proj": 0.4, "down_proj": 0.4, "gate": 2.0, "router": 2.0, "lm_head": 2.5}
# Where the names that transformers saves are not the published ones.
RENAMES = {
    "deepseek_v4": {
        r"^model\.": "",
        "embed_tokens": "embed",
        r"hc_head\.hc_": "hc_head_",
        r"attn\.norm": "attn.kv_norm",
    },
    "kimi_k25": {r"model\.blocks": "model.layers", r"encoder\.patch_embed": "patch_embed", r"^model\.": ""},
}


def save_tiny(model_type, folder, *, seed=0, **overrides) -> Path:
    """Writes config.json, model.safetensors and a tokenizer. In a wrapper, overrides also reach text_config."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = copy.deepcopy(ARCHITECTURES[model_type])
    text = config.get("text_config", config)
    for key, value in overrides.items():
        for owner in [each for each in (config, text) if key in each] or [text]:
            owner[key] = value
    files = {"config.json": config, **tokenizer_files(text["vocab_size"])}
    if model_type == "idefics3":
        _add_idefics3_processor(files)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))

    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        tensors = _published(_random_model(folder))
        tensors |= _mtp_layer(model_type, text, tensors)
    save_file(
        {name: each.contiguous() for name, each in tensors.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    (folder / "model.safetensors").chmod(0o644)
    return folder


def model_class(config):
    """The class of transformers for a parsed config."""
    return getattr(transformers, config.architectures[0].replace("KimiK25", "Kimi_K25"))


def _random_model(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    model = model_class(config)._from_config(config, dtype=torch.bfloat16)
    for name, tensor in model.state_dict().items():
        if name.endswith("tid2eid"):
            tensor.copy_(torch.rand(len(tensor), config.n_routed_experts).argsort()[:, : tensor.shape[1]])
        elif name.endswith(("bias", "sinks")) and not name.endswith("dt_bias"):
            tensor.normal_(std=0.05 if "correction" in name else 0.2)
        elif tensor.ndim > 1:
            tensor.normal_(std=_deviation(config.model_type, name, tensor.shape))
        elif "norm" in name:  # Some norms start from 1, and others add 1 themselves.
            tensor.add_(0.1 * torch.randn(tensor.shape))
    return model


def _deviation(model_type, name, shape):
    module = name.removesuffix(".weight").rpartition(".")[2]
    if module in ("embed_tokens", "embeddings") and model_type not in ("gemma4", "granitemoe"):
        return 0.5
    inputs_first = ".experts." in name and model_type in ("gpt_oss", "llama4")
    inputs = shape[1] if inputs_first else shape[-1] if len(shape) < 4 else shape[1:].numel()
    return GAINS.get(module, 1.0) / inputs**0.5


def _published(model):
    model_type = model.config.model_type
    tensors = {name: each for name, each in model.state_dict().items() if name not in model.all_tied_weights_keys}
    tensors |= {name: each.float() for name, each in tensors.items() if name.endswith("e_score_correction_bias")}
    if model_type == "qwen3_vl_moe":
        return {name: each.mT if ".experts." in name else each for name, each in tensors.items()}
    if model_type in ("qwen3_5", "qwen3_5_moe"):
        return tensors
    tensors = revert_weight_conversion(model, tensors)
    for pattern, published in RENAMES.get(model_type, {}).items():
        tensors = {re.sub(pattern, published, name): each for name, each in tensors.items()}
    return tensors


def _mtp_layer(model_type, config, tensors):
    """The multi-token prediction layer, which transformers neither builds nor loads. It is shaped like a real layer."""

    def like(source, target):
        found = {target + name.removeprefix(source): each for name, each in tensors.items() if name.startswith(source)}
        return {name: each.roll(1, -1) for name, each in found.items()}

    def parts(prefix, norms, projections, inputs=2 * config["hidden_size"]):
        hidden = config["hidden_size"]
        new = {name: torch.ones(hidden) for name in norms}
        new |= {name: torch.randn(hidden, inputs) / inputs**0.5 for name in projections}
        return {f"{prefix}{name}.weight": each.bfloat16() for name, each in new.items()}

    count = config["num_hidden_layers"]
    if model_type == "mimo_v2_flash":
        prefix = "model.mtp.layers.0."
        norms = ["enorm", "hnorm", "final_layernorm", "input_layernorm", "pre_mlp_layernorm"]
        layer = like("model.layers.1.self_attn.", prefix + "self_attn.") | like("model.layers.0.mlp.", prefix + "mlp.")
        return layer | parts(prefix, norms, ["eh_proj"])
    if config.get("mtp_num_hidden_layers"):
        layer = like(f"model.language_model.layers.{count - 1}.", "mtp.layers.0.")
        return _unstacked(layer) | parts("mtp.", ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"], ["fc"])
    if not config.get("num_nextn_predict_layers"):
        return {}
    if model_type == "nemotron_h":
        attention, experts = (config["hybrid_override_pattern"].index(kind) for kind in "*E")
        return (
            like(f"backbone.layers.{attention}.", "mtp.layers.0.")
            | like(f"backbone.layers.{experts}.", "mtp.layers.1.")
            | parts("mtp.layers.0.", ["enorm", "hnorm"], ["eh_proj"])
            | parts("mtp.layers.1.", ["final_layernorm"], [])
        )
    if model_type == "deepseek_v4":
        layer = like(f"layers.{count - 1}.", "mtp.0.") | like("hc_head_", "mtp.0.hc_head_")
        layer = {name: each for name, each in layer.items() if not re.search("compressor|indexer", name)}
        return layer | parts("mtp.0.", ["enorm", "hnorm", "norm"], ["e_proj", "h_proj"], config["hidden_size"])
    prefix = f"model.layers.{count}."
    layer = like(f"model.layers.{count - 1}.", prefix) | parts(
        prefix, ["enorm", "hnorm", "shared_head.norm"], ["eh_proj"]
    )
    if model_type != "glm_moe_dsa":
        layer |= like("model.embed_tokens.", prefix + "embed_tokens.") | like("lm_head.", prefix + "shared_head.head.")
    return layer


def _unstacked(tensors):
    separate = {name: each for name, each in tensors.items() if ".experts." not in name}
    for name in tensors.keys() - separate.keys():
        prefix, _, stack = name.rpartition(".")
        projections = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        for number, expert in enumerate(tensors[name]):
            for projection, weight in zip(projections, expert.chunk(len(projections)), strict=True):
                separate[f"{prefix}.{number}.{projection}.weight"] = weight.clone()
    return separate


def _add_idefics3_processor(files):
    """SmolVLM's files."""
    tokenizer = files["tokenizer.json"]
    for number, token in enumerate(IDEFICS3_TOKENS, start=IMAGE_ID):
        tokenizer["model"]["vocab"][token] = tokenizer["model"]["vocab"].pop(f"<{number}>")
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": number, "content": token})
    files["tokenizer_config.json"]["pad_token"] = files["tokenizer_config.json"]["eos_token"]
    files["chat_template.json"] = {"chat_template": IDEFICS3_TEMPLATE}
    files["processor_config.json"] = {"processor_class": "Idefics3Processor", "image_seq_len": 4}
    files["preprocessor_config.json"] = {
        "processor_class": "Idefics3Processor",
        "image_processor_type": "Idefics3ImageProcessor",
        "do_image_splitting": False,
        "size": {"longest_edge": 32},
        "max_image_size": {"longest_edge": 32},
    }
