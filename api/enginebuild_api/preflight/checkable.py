"""Ready needs a check of the model's output, so a spec under which none could run must say validation.skip."""

from collections.abc import Iterator

from enginebuild_api.architectures import converter_of
from enginebuild_api.facts import Facts
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.spec import EngineBuildSpec, Output

CHECKABLE = Rule(
    "output-check",
    "spec.validation.skip",
    "certain",
    "Some check of the model's output can run, or validation.skip is set.",
    waivable=False,
)

_SKIP = setting("validation.skip", True)


def check_world_runs(spec: EngineBuildSpec) -> Iterator[Finding]:
    world = spec.parallelism.layout.world
    if spec.ranks < world and not spec.validation.skip:
        yield CHECKABLE.finding(
            f"An engine of {world} ranks can be built with gpu.count {spec.ranks}, but needs {world} GPUs to run, so "
            "nothing could check its output. Only validation.skip allows that.",
            fixes=[setting("gpu.count", None), _SKIP],
        )


def check_model_runs(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    name = facts.shape.architecture
    if spec.output is Output.TENSORRT_CHECKPOINT and converter_of(name) == "tensorrt-llm" and not spec.validation.skip:
        yield CHECKABLE.finding(
            f"Only an engine can run the rank files of {name}, so nothing could check a TensorRTCheckpoint's output. "
            "Only validation.skip allows that.",
            fixes=[_SKIP],
        )
