"""What may go on trtllm-build's command line, and what a config alone can build."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.trtllm_flags import ExtraArgsError, read_extra_args
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_EXTRA_ARGS = "spec.build.extraArgs"
EXTRA_ARGS = Rule(
    "extra-args",
    _EXTRA_ARGS,
    "certain",
    "Each extra argument is a whole flag of trtllm-build 1.2.1 that sets no path and nothing that a field sets.",
    waivable=False,
)
STRIPPED_PLAN = Rule(
    "stripped-plan", _EXTRA_ARGS, "certain", "An engine built with --strip_plan has no weights, so it is not validated."
)
RANDOM_WEIGHTS = Rule(
    "random-weights",
    "spec.model.config",
    "certain",
    "Random weights are written only for the native families, without residual_mlp.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)


def check_engine_args(spec: EngineBuildSpec) -> Iterator[Finding]:
    if spec.output is not Output.TENSORRT_ENGINE:
        return
    try:
        options = read_extra_args(spec.build.extra_args)
    except ExtraArgsError as error:
        yield EXTRA_ARGS.finding(*error.args)
        return
    if "strip_plan" in options and not spec.validation.skip:
        message = "--strip_plan leaves the weights out, so the engine cannot run."
        yield STRIPPED_PLAN.finding(message, "Remove it.", fixes=[setting("validation.skip", True)])


def check_random_weights(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape = facts.shape
    if spec.model.config is not None and not spec.weightless and (shape.residual_mlp or not shape.family.native):
        what = "a model with residual_mlp" if shape.residual_mlp else shape.architecture
        yield RANDOM_WEIGHTS.finding(
            f"From a config alone, {what} can only be an unquantized TensorRTEngine.",
            "Give a model with weights, or remove output and quantization.",
        )
