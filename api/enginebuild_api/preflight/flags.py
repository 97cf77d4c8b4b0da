"""The preconditions of the flags that only build.extraArgs can give."""

from collections.abc import Iterator

from enginebuild_api.models.families import architectures
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.trtllm_flags import ExtraArgsError, read_extra_args
from enginebuild_api.preflight.findings import Finding, Fix, Rule
from enginebuild_api.resources.spec import EngineBuildSpec

FLAG = Rule(
    "extra-flag", "spec.build.extraArgs", "certain", "Each extra flag suits the architecture, the GPU and the plugins."
)


def check_flags(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    options, name, gpu = extra_options(spec), facts.shape.architecture, facts.gpu(spec.gpu.product)
    needs = {
        **{
            flag: flag not in facts.shape.family.engine_options and f"{_takers(flag)}, not {name}"
            for flag in ("streamingllm", "pp_reduce_scatter")
        },
        "fuse_fp4_quant": (gpu and gpu.sm < 100 and f"compute capability 10.0 or later, not {gpu}")
        or (not spec.build.context_fmha.enabled and "context FMHA"),
        **dict.fromkeys(
            ("fp8_rowwise_gemm_plugin", "bert_context_fmha_fp32_acc"),
            gpu and gpu.sm == 100 and f"another GPU than {gpu}",
        ),
    }
    if unmet := [flag for flag, need in needs.items() if need and options.get(flag, "disable") != "disable"]:
        kept = [
            f"--{flag}" + (f"={value}" * (value is not True)) for flag, value in options.items() if flag not in unmet
        ]
        fix = Fix(f"Remove --{' and --'.join(unmet)}.", {"build": {"extraArgs": kept}})
        yield FLAG.finding(" ".join(f"--{flag} needs {needs[flag]}." for flag in unmet), fixes=[fix])


def extra_options(spec: EngineBuildSpec) -> dict[str, str | bool]:
    """Empty where they cannot be read, which the rule extra-args reports."""
    try:
        return read_extra_args(spec.build.extra_args)
    except ExtraArgsError:
        return {}


def _takers(flag: str) -> str:
    return " or ".join(architectures(lambda family: flag in family.engine_options))
