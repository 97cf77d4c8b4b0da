"""What may go on trtllm-build's command line, and what a config alone can build."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.models.families import architectures
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.trtllm_flags import ExtraArgsError, read_extra_args
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec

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
FLAG = Rule("extra-flag", _EXTRA_ARGS, "certain", "Each extra flag suits the architecture, the GPU and the plugins.")
RANDOM_WEIGHTS = Rule(
    "random-weights",
    "spec.model.config",
    "certain",
    "Random weights are written only for the native families, without residual_mlp.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)


def check_engine_args(spec: EngineBuildSpec) -> Iterator[Finding]:
    if not spec.is_engine:
        return
    try:
        options = read_extra_args(spec.build.extra_args)
    except ExtraArgsError as error:
        yield EXTRA_ARGS.finding(*error.args)
        return
    if "strip_plan" in options and not spec.validation.skip:
        message = "--strip_plan leaves the weights out, so the engine cannot run."
        yield STRIPPED_PLAN.finding(message, "Remove it.", fixes=[setting("validation.skip", True)])


def check_flags(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    options = extra_options(spec)
    needs = {flag: need for flag, need in _unmet_needs(spec, facts) if options.get(flag, "disable") != "disable"}
    if needs:
        kept = [
            f"--{flag}" + (f"={value}" * (value is not True)) for flag, value in options.items() if flag not in needs
        ]
        fix = Fix(f"Remove --{' and --'.join(needs)}.", {"build": {"extraArgs": kept}})
        yield FLAG.finding(" ".join(f"--{flag} needs {need}." for flag, need in needs.items()), fixes=[fix])


def _unmet_needs(spec: EngineBuildSpec, facts: Facts) -> Iterator[tuple[str, str]]:
    """Each extra flag that this build cannot use, and what it needs."""
    shape, gpu = facts.shape, facts.gpu(spec.gpu.product)
    for flag in ("streamingllm", "pp_reduce_scatter"):
        if flag not in shape.family.engine_options:
            yield flag, f"{_architectures_with(flag)}, not {shape.architecture}"
    if gpu and gpu.sm < 100:
        yield "fuse_fp4_quant", f"compute capability 10.0 or later, not {gpu}"
    elif not spec.build.context_fmha.enabled:
        yield "fuse_fp4_quant", "context FMHA"
    if gpu and gpu.sm == 100:
        for flag in ("fp8_rowwise_gemm_plugin", "bert_context_fmha_fp32_acc"):
            yield flag, f"another GPU than {gpu}"


def extra_options(spec: EngineBuildSpec) -> dict[str, str | bool]:
    """Empty where they cannot be read, which the rule extra-args reports."""
    try:
        return read_extra_args(spec.build.extra_args)
    except ExtraArgsError:
        return {}


def _architectures_with(flag: str) -> str:
    return " or ".join(architectures(lambda family: flag in family.engine_options))


def check_random_weights(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape = facts.shape
    if spec.model.config is not None and not spec.weightless and (shape.residual_mlp or not shape.family.native):
        what = "a model with residual_mlp" if shape.residual_mlp else shape.architecture
        yield RANDOM_WEIGHTS.finding(
            f"From a config alone, {what} can only be an unquantized TensorRTEngine.",
            "Give a model with weights, or remove output and quantization.",
        )
