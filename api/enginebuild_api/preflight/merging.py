"""Whether this build can merge its adapter. models/merging.py refuses the forms of adapter that none can."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight.findings import Finding, Rule
from enginebuild_api.preflight.fixes import as_pytorch
from enginebuild_api.resources.spec import MERGED, EngineBuildSpec

SETTINGS = Rule(
    "merge-settings",
    "spec.lora.merge",
    "certain",
    "A merge has one adapter, and no maxRank, targetModules or LoRA plugin.",
    waivable=False,
)
SOURCE = Rule(
    "merge-source",
    "spec.lora.merge",
    "certain",
    "A merge has weights that are neither random nor quantized, and that our own converter reads.",
    waivable=False,
)
CHAT = Rule(
    "merge-chat",
    MERGED,
    "certain",
    "An adapter to be merged was saved with no other chat template or end token than the model's.",
    Reason.ADAPTER_MISMATCH,
)


def check_merge_settings(spec: EngineBuildSpec) -> Iterator[Finding]:
    if not (spec.lora and spec.merges):
        return
    if (count := len(spec.lora.adapters)) > 1:
        suggestion = "List one, or remove lora.merge to let each request choose."
        yield SETTINGS.finding(f"One adapter can be merged, not {count}.", suggestion, field="spec.lora.adapters")
    for path, is_set in (
        ("lora.maxRank", spec.lora.max_rank),
        ("lora.targetModules", spec.lora.target_modules),
        ("build.plugins.lora", spec.build.plugins.lora not in (None, "disable")),
    ):
        if is_set:
            yield SETTINGS.finding_at(path, "It is for an engine that takes adapters, and with lora.merge none does.")


def check_merge_source(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape = facts.shape
    if not spec.merges:
        return
    if spec.model.config is not None:
        message = "An adapter is not merged into the random weights of model.config."
        yield SOURCE.finding(message, "Name the model that it was trained on.")
    elif shape.quantized_with:
        message = f"The model is already quantized ({shape.quantized_with}), and an adapter is merged before that."
        yield SOURCE.finding(message, "Use its unquantized original, and set quantization.format.")
    elif spec.has_rank_files and shape.family.library_class:
        message = f"For a {spec.output}, TensorRT-LLM reads the files of {shape.architecture} itself, unmerged."
        suggestion = "Build a PyTorchCheckpoint with the merge, and name that as this build's model."
        yield SOURCE.finding(message, suggestion, fixes=as_pytorch(shape))
    if facts.other_chat_settings and shape.task == "generate":
        yield CHAT.finding(
            f"It was saved with another {' and '.join(facts.other_chat_settings)} than the model's, and a server would "
            "use the model's.",
            "Name a copy of the model that has the adapter's tokenizer files, and its end token in "
            f"generation_config.json. If the model's own are right for it, add {CHAT.id} to preflight.waive.",
        )
