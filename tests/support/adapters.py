"""Seeded LoRA adapters in PEFT's format, written without torch or peft."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.support.convert import shape_in
from tests.support.models import mlp_shapes

QKV = ("q_proj", "k_proj", "v_proj")
ALL_LINEAR = (*QKV, "o_proj", "gate_proj", "up_proj", "down_proj")


def write_adapter(folder, model, *, modules=ALL_LINEAR, seed=0, strength=0.3, **settings) -> Path:
    """`strength` is about the size of the update beside the weight. `settings` go into adapter_config.json."""
    folder, shape, random = Path(folder), shape_in(Path(model)), np.random.default_rng(seed)
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 8, "lora_alpha": 16, "target_modules": list(modules)}
    config |= settings
    hidden, query, key = shape.hidden_size, shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    attention = zip(ALL_LINEAR, [(query, hidden), (key, hidden), (key, hidden), (hidden, query)], strict=False)
    sizes, tensors = {f"self_attn.{module}": size for module, size in attention}, {}
    sizes |= mlp_shapes(json.loads(Path(model, "config.json").read_text()))
    for layer in range(shape.layers):
        for module, path in ((module, path) for module in modules for path in sizes if path.endswith(f".{module}")):
            (rows, columns), rank = sizes[path], config.get("rank_pattern", {}).get(module, config["r"])
            name = f"base_model.model.model.layers.{layer}.{path}"
            tensors[f"{name}.lora_A.weight"] = random.standard_normal((rank, columns)) / columns**0.5
            tensors[f"{name}.lora_B.weight"] = random.standard_normal((rows, rank)) * strength / (2 * rank**0.5)
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: array.astype(np.float16) for name, array in tensors.items()}, folder / "adapter_model.safetensors")
    (folder / "adapter_model.safetensors").chmod(0o644)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def lora_spec(*names, **settings):
    """spec.lora, for folders of these names on the claim `models`."""
    return {"adapters": [{"name": name, "volume": {"claimName": "models", "path": name}} for name in names], **settings}
