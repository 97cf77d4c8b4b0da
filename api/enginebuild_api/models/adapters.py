"""What a LoRA adapter's files say, and whether TensorRT-LLM would apply it to the model as PEFT does."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.records import Record

CONFIG_NAME = "adapter_config.json"
WEIGHTS_NAME = "adapter_model.safetensors"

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
_EXPERTS = ("block_sparse_moe.gate", *(f"block_sparse_moe.experts.0.w{number}" for number in (1, 2, 3)))
_TENSOR_NAME = re.compile(r"base_model\.model\.(?:\w+\.)+?(\d{1,6})\.(?:\w+\.)+(\w+)\.lora_([AB])\.weight")
_BESIDE_DECODER = re.compile(r"vision|visual|audio|\.mtp\.")

# Settings that TensorRT-LLM would ignore, or apply to every request, and what each does.
_UNSUPPORTED = {
    "use_dora": "rescales the model's weights",
    "modules_to_save": "replaces whole modules, for requests without the adapter too",
    "trainable_token_indices": "replaces embeddings",
    "lora_bias": "adds biases",
    "layer_replication": "adds layers",
    "target_parameters": "adapts parameters rather than modules",
    "alora_invocation_tokens": "applies it to some tokens only",
    "use_qalora": "pools the inputs",
}
_CHANGES_THE_MODEL = ("pissa", "olora", "corda", "loftq")
_MERGE = "Set spec.lora.merge, or merge it with PEFT's merge_and_unload() and build that"
_MERGEABLE = {"use_dora", "modules_to_save", "alpha_pattern"}
_MERGE_WITH_PEFT = "Merge it into the model with PEFT's merge_and_unload(), and build that"


class AdapterShape(Record):
    # The path of its spec field, which is also its key in Job.inputs.
    field: str
    rank: int
    # By TensorRT-LLM's names, sorted.
    modules: list[str]


class Matrix(NamedTuple):
    layer: int
    # By PEFT's name.
    module: str
    # A projects down to the rank, and B back up.
    matrix: str


def read_adapter(field: str, config: object, model: ModelShape) -> AdapterShape:
    if not isinstance(config, Mapping) or config.get("peft_type", "LORA") != "LORA":
        raise mismatch(field, f"{CONFIG_NAME} is not a LoRA config", "Use an adapter whose peft_type is LORA")
    pattern, alpha = config.get("rank_pattern") or {}, config.get("lora_alpha")
    ranks: list[Any] = [config.get("r"), *(pattern.values() if isinstance(pattern, Mapping) else [None])]
    if not all(type(rank) is int and rank > 0 for rank in ranks) or type(alpha) not in (int, float):
        raise mismatch(
            field, f"{CONFIG_NAME} needs a lora_alpha, and a positive r and rank_pattern", "Save it with PEFT"
        )
    _refuse_variants(field, config)
    modules = _targeted(field, config.get("target_modules"), model)
    return AdapterShape(field=field, rank=max(ranks), modules=sorted(MODULE_NAMES[name] for name in modules))


def parse_tensor_name(name: str) -> Matrix | None:
    found = _TENSOR_NAME.fullmatch(name)
    return Matrix(int(found[1]), found[2], found[3]) if found else None


def check_matrices(adapter: AdapterShape, shapes: Mapping[str, Sequence[int]], model: ModelShape) -> None:
    """Compares the shapes of an adapter's tensors with its config and the model."""
    field, other_model = adapter.field, "Use an adapter that was trained on this model"
    if not shapes:
        raise mismatch(field, f"{WEIGHTS_NAME} holds no tensor", "Save the adapter again")
    for name, shape in sorted(shapes.items()):
        found = parse_tensor_name(name)
        if not found or found.module not in MODULE_NAMES or len(shape) != 2:
            raise mismatch(field, f"TensorRT-LLM has no place for the tensor {name}", _MERGE)
        if _BESIDE_DECODER.search(name):
            raise mismatch(field, f"{name} is outside the decoder, where TensorRT-LLM applies no adapter", _MERGE)
        if MODULE_NAMES[found.module] not in adapter.modules:
            raise mismatch(field, f"{name} is not among the model's target_modules", other_model)
        if found.layer >= model.layers:
            raise mismatch(field, f"{name} is beyond the model's {model.layers} layers", other_model)
        rank, width = shape if found.matrix == "A" else reversed(shape)
        twin = name.replace(f".lora_{found.matrix}.", ".lora_B." if found.matrix == "A" else ".lora_A.")
        if rank not in shapes.get(twin, ()) or not 0 < rank <= adapter.rank:
            problem = f"{name} needs a {twin} of the same rank, at most {adapter.rank}"
            raise mismatch(field, problem, f"Use the {CONFIG_NAME} and the weights that were saved together")
        if (wanted := _width(found, model)) not in (None, width):
            raise mismatch(field, f"{name} is {width} wide, and the model's {found.module} {wanted}", other_model)


def mismatch(field: str, problem: str, remedy: str) -> BuildError:
    return BuildError(Reason.ADAPTER_MISMATCH, field, f"{problem}.", f"{remedy}.")


def _refuse_variants(field: str, config: Mapping[str, Any]) -> None:
    found = {key: effect for key, effect in _UNSUPPORTED.items() if config.get(key)}
    if (config.get("bias") or "none") != "none":
        found["bias"] = "changes the model's biases"
    alphas = config.get("alpha_pattern") or {}
    if not isinstance(alphas, Mapping) or any(alpha != config["lora_alpha"] for alpha in alphas.values()):
        found["alpha_pattern"] = "scales some modules differently"
    if str(config.get("init_lora_weights")).lower().startswith(_CHANGES_THE_MODEL):
        found["init_lora_weights"] = "changes the model's weights"
    for key, effect in found.items():
        remedy = _MERGE if found.keys() <= _MERGEABLE else _MERGE_WITH_PEFT
        raise mismatch(field, f"{key} {effect}, which an engine's adapter cannot do", remedy)


def _targeted(field: str, targets: object, model: ModelShape) -> set[str]:
    """As in PEFT, a string is a regular expression for a module's whole path, and a list has the ends of paths."""
    paths = _adaptable(model)
    if targets == "all-linear":
        names = {_last(path) for path in paths}
    elif isinstance(targets, str):
        try:
            pattern = re.compile(targets)
        except re.error as error:
            raise mismatch(field, f"target_modules is not a regular expression ({error})", "Correct it") from None
        whole = (f"model.layers.{layer}.{path}" for layer in range(model.layers) for path in paths)
        names = {_last(path) for path in whole if pattern.fullmatch(path)}
    elif isinstance(targets, list):
        # A name that the model lacks is skipped. One that it has and TensorRT-LLM lacks shows among the tensors.
        known = {_last(path) for path in paths} if model.family.native else MODULE_NAMES.keys()
        names = {_last(str(target)) for target in targets} & known
    else:
        raise mismatch(field, f"{CONFIG_NAME} needs target_modules", "Save the adapter with PEFT")
    if not names:
        raise mismatch(field, "target_modules names no module that takes an adapter in this model", _MERGE)
    return names


def _adaptable(model: ModelShape) -> tuple[str, ...]:
    """The paths, within a layer, of the modules that take adapters."""
    if model.family.adaptable is not None:
        return model.family.adaptable
    paths = tuple(path for group in model.family.joined() for path in group)
    return (*(path for path in paths if not path.startswith("mlp.")), *_EXPERTS) if model.experts else paths


def _width(matrix: Matrix, model: ModelShape) -> int | None:
    """The module's inputs for A, and its outputs for B. None where only the architecture's own code knows."""
    if matrix.module == "gate" and matrix.matrix == "B" and model.family.native:
        return model.experts
    if (matrix.matrix == "B") == (matrix.module in ("o_proj", "down_proj", "w2")):
        return model.hidden_size
    if not model.family.native:
        return None
    heads = {"q_proj": model.heads, "o_proj": model.heads, "k_proj": model.kv_heads, "v_proj": model.kv_heads}
    inner = model.expert_size or model.intermediate_size
    return heads[matrix.module] * model.head_size if matrix.module in heads else inner


def _last(path: str) -> str:
    return path.rpartition(".")[2]
