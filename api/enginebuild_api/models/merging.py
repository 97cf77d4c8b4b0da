"""What the config of an adapter that is to be merged says, and whether it is of a form that can be."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from enginebuild_api.models.adapters import CONFIG_NAME, mismatch
from enginebuild_api.models.shape import ModelShape

_READ = "peft_type task_type r lora_alpha rank_pattern alpha_pattern use_rslora use_dora target_modules"
# These only steer training, or decide which tensors the adapter's file holds. Any other setting must be off.
_WITHOUT_EFFECT = """auto_mapping base_model_name_or_path revision peft_version inference_mode runtime_config
    lora_dropout velora_config megatron_core qalora_group_size loftq_config eva_config corda_config astra_config
    lora_ga_config exclude_modules layers_to_transform layers_pattern modules_to_save ensure_weight_tying
    fan_in_fan_out"""
_ALLOWED = {*_READ.split(), *_WITHOUT_EFFECT.split(), "bias", "init_lora_weights"}
# The others, such as PiSSA, OLoRA and LoftQ, train the adapter on weights that are not the model's.
_INITS_THAT_KEEP_THE_MODEL = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
_SCORING_TASKS = ("SEQ_CLS", "TOKEN_CLS")

MERGE_WITH_PEFT = "Merge it with PEFT's merge_and_unload(), and build the result without spec.lora"


@dataclass(frozen=True)
class MergeSettings:
    rank: int
    alpha: float
    # By regular expressions for the ends of modules' paths. The first that matches counts.
    ranks: Mapping[str, int]
    alphas: Mapping[str, float]
    rslora: bool
    dora: bool
    # A regular expression for a module's whole path, or the ends of paths. None where PEFT chooses.
    targets: str | list[str] | None

    def rank_of(self, module: str) -> int:
        return self.ranks.get(_pattern_for(module, self.ranks), self.rank)

    def scale_of(self, module: str) -> float:
        alpha, rank = self.alphas.get(_pattern_for(module, self.alphas), self.alpha), self.rank_of(module)
        return alpha / (math.sqrt(rank) if self.rslora else rank)

    def is_target(self, module: str) -> bool:
        if isinstance(self.targets, str):
            return bool(re.fullmatch(self.targets, module))
        return self.targets is None or any(f".{module}".endswith(f".{end}") for end in self.targets)


def read_merge_settings(field: str, config: object, model: ModelShape) -> MergeSettings:
    if not isinstance(config, Mapping):
        raise mismatch(field, f"{CONFIG_NAME} is not a JSON object", "Save the adapter with PEFT")
    _refuse_other_forms(field, config)
    if (task := config.get("task_type")) in _SCORING_TASKS and model.task != "score":
        remedy = "Load the model with the class that the adapter was trained on, save it, and name that in spec.model"
        raise mismatch(field, f"task_type is {task}, and {model.architecture} has no score head", remedy)
    ranks, alphas = (config.get(key) or {} for key in ("rank_pattern", "alpha_pattern"))
    targets = None if config.get("target_modules") == "all-linear" else config.get("target_modules")
    rank, alpha = config.get("r"), config.get("lora_alpha")
    for key, is_sound, wanted in (
        ("r", _is_rank(rank), "a positive integer"),
        ("lora_alpha", _is_alpha(alpha), "a number"),
        ("rank_pattern", isinstance(ranks, Mapping) and all(map(_is_rank, ranks.values())), "a map to ranks"),
        ("alpha_pattern", isinstance(alphas, Mapping) and all(map(_is_alpha, alphas.values())), "a map to numbers"),
        ("target_modules", isinstance(targets, str | list | None), "a list or a regular expression"),
    ):
        if not is_sound:
            raise mismatch(field, f"{key} in {CONFIG_NAME} must be {wanted}", "Save the adapter with PEFT")
    for key, patterns in (
        ("rank_pattern", map(_path_end, ranks)),
        ("alpha_pattern", map(_path_end, alphas)),
        ("target_modules", [targets] if isinstance(targets, str) else []),
    ):
        try:
            list(map(re.compile, patterns))
        except re.error as error:
            raise mismatch(field, f"{key} has a bad regular expression ({error.msg})", "Correct it") from None
    rslora, dora = bool(config.get("use_rslora")), bool(config.get("use_dora"))
    return MergeSettings(config["r"], config["lora_alpha"], ranks, alphas, rslora, dora, targets)


def _refuse_other_forms(field: str, config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise mismatch(field, f"peft_type is {kind!s:.100}, and only LORA is merged", MERGE_WITH_PEFT)
    if (init := str(config.get("init_lora_weights", True))).lower() not in _INITS_THAT_KEEP_THE_MODEL:
        remedy = f"Save it with path_initial_model_for_weight_conversion, where PEFT has that. Or: {MERGE_WITH_PEFT}"
        raise mismatch(field, f"with init_lora_weights {init:.100}, it may have been trained on other weights", remedy)
    if config.get("target_parameters"):
        problem = "target_parameters, which PEFT also sets for all-linear in a mixture of experts, is not merged here"
        raise mismatch(field, problem, f"Leave the experts out of target_modules. Or: {MERGE_WITH_PEFT}")
    others = [key[:100] for key, value in config.items() if key not in _ALLOWED and value]
    if others := others + ["bias"] * (config.get("bias") not in (None, "none")):
        raise mismatch(field, f"an adapter that sets {', '.join(others[:8])} cannot be merged here", MERGE_WITH_PEFT)


def _is_rank(value: object) -> bool:
    return type(value) is int and 0 < value < 1 << 31


def _is_alpha(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1 << 31


def _path_end(pattern: str) -> str:
    return rf"(?:^|\.)({pattern})$"


def _pattern_for(module: str, patterns: Mapping[str, object]) -> str:
    """Without a match, the path itself, which may be among them though it does not match as an expression."""
    return next((pattern for pattern in patterns if re.search(_path_end(pattern), module)), module)
