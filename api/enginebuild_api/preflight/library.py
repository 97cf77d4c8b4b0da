"""What depends on the version of TensorRT-LLM."""

import re
from collections.abc import Iterator

from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.reasons import Reason
from enginebuild_api.spec import EngineBuildSpec, Output

RELEASE = Rule(
    "library-version",
    "spec.output",
    "certain",
    "An engine is built by a TensorRT-LLM before 1.3.",
    Reason.VERSION_MISMATCH,
    waivable=False,
)


def check_declared_release(spec: EngineBuildSpec) -> Iterator[Finding]:
    if spec.output is Output.TENSORRT_ENGINE:
        yield from check_engine_release(spec.run.tensorrt_llm_version)


def check_engine_release(version: str | None) -> Iterator[Finding]:
    if version and release_of(version) >= (1, 3):
        yield RELEASE.finding(
            f"TensorRT-LLM {version} builds no engines: 1.2.1 is the last release that does.",
            "Set spec.output to PyTorchCheckpoint, which it loads, or use an image made from 1.2.1.",
            fixes=[setting("output", Output.PYTORCH_CHECKPOINT.value)],
        )


def release_of(version: str) -> tuple[int, ...]:
    """Its leading numbers, so that 1.3.0rc1 counts as 1.3.0."""
    numbers = re.match(r"v?(\d+(?:\.\d+)*)", version)
    return tuple(map(int, numbers[1].split("."))) if numbers else ()
