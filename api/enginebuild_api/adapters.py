"""What a LoRA adapter's adapter_config.json says."""

from collections.abc import Mapping, Sequence
from typing import Any

from enginebuild_api.base import Record
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec.lora import Lora

# TensorRT-LLM's name for each module that PEFT can target.
MODULE_NAMES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "qkv_proj": "attn_qkv",
    "o_proj": "attn_dense",
    "gate_proj": "mlp_h_to_4h",
    "up_proj": "mlp_gate",
    "gate_up_proj": "mlp_gate_up",
    "down_proj": "mlp_4h_to_h",
    "w1": "moe_h_to_4h",
    "w2": "moe_4h_to_h",
    "w3": "moe_gate",
    "gate": "moe_router",
}


class AdapterShape(Record):
    # The path of its spec field, which is also its key in Job.inputs.
    field: str
    rank: int
    # By TensorRT-LLM's names, sorted.
    modules: list[str]


def read_adapter(field: str, config: Mapping[str, Any]) -> AdapterShape:
    rank, targets = config.get("r"), config.get("target_modules")
    if config.get("peft_type", "LORA") != "LORA" or type(rank) is not int or not isinstance(targets, list):
        raise BuildError(
            Reason.ADAPTER_MISMATCH,
            f"{field}: adapter_config.json must be a LoRA config with a rank r and a list of target_modules.",
        )
    names = {str(target).rpartition(".")[2] for target in targets}
    if unknown := sorted(names - MODULE_NAMES.keys()):
        message = f"{field}: TensorRT-LLM takes no adapter on {unknown[0]}. Target {', '.join(MODULE_NAMES)}."
        raise BuildError(Reason.ADAPTER_MISMATCH, message)
    return AdapterShape(field=field, rank=rank, modules=sorted(MODULE_NAMES[name] for name in names))


def engine_rank(lora: Lora, adapters: Sequence[AdapterShape]) -> int | None:
    """None only where the adapters' configs were not read."""
    return lora.max_rank or max((adapter.rank for adapter in adapters), default=None)


def engine_modules(lora: Lora, adapters: Sequence[AdapterShape]) -> list[str]:
    return lora.target_modules or sorted({module for adapter in adapters for module in adapter.modules})
