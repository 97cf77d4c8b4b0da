"""What depends on the version of TensorRT-LLM."""

import re
from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight.findings import Finding, Rule
from enginebuild_api.preflight.fixes import as_pytorch
from enginebuild_api.resources.spec import EngineBuildSpec

RELEASE = Rule(
    "library-version",
    "spec.output",
    "certain",
    "An engine is built by a TensorRT-LLM before 1.3.",
    Reason.VERSION_MISMATCH,
    waivable=False,
)
TRANSFORMERS = Rule(
    "transformers-version",
    "spec.run.image",
    "certain",
    "A model that needs transformers 5 is not quantized or validated in an image of TensorRT-LLM before 1.3.0rc15.",
    Reason.VERSION_MISMATCH,
)

_EARLY_CANDIDATE = re.compile(r"v?1\.3\.0rc(\d|1[0-4])(?!\d)")


def check_transformers(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, version = facts.shape, facts.tensorrt_llm_version or spec.run.tensorrt_llm_version or ""
    runs_model = not spec.has_rank_files and (spec.quantization.enabled or not spec.validation.skip)
    old = () < release_of(version) < (1, 3) or _EARLY_CANDIDATE.match(version)
    if (
        old
        and runs_model
        and shape.family.needs_transformers_5
        and not (shape.own_code and spec.model.trust_remote_code)
    ):
        own_code = " Or read the model's own code, then set model.trustRemoteCode." * shape.own_code
        yield TRANSFORMERS.finding(
            f"{shape.architecture} needs transformers 5, and the image of TensorRT-LLM {version} has transformers 4.",
            f"Set run.image to a builder made from TensorRT-LLM 1.3.0rc15 or later, as docs/install.md says.{own_code}",
        )


def check_declared_release(spec: EngineBuildSpec, facts: Facts | None) -> Iterator[Finding]:
    if spec.is_engine:
        yield from check_engine_release(spec.run.tensorrt_llm_version, facts.shape if facts else None)


def check_engine_release(version: str | None, shape: ModelShape | None = None) -> Iterator[Finding]:
    if version and release_of(version) >= (1, 3):
        other = "" if shape else " For one of 1.3's supported models, you can set spec.output to PyTorchCheckpoint."
        yield RELEASE.finding(
            f"TensorRT-LLM {version} builds no engines: 1.2.1 is the last release that does.",
            f"Use an image made from 1.2.1.{other}",
            fixes=as_pytorch(shape) if shape else (),
        )


def release_of(version: str) -> tuple[int, ...]:
    """Its leading numbers, so that 1.3.0rc1 counts as 1.3.0."""
    numbers = re.match(r"v?(\d+(?:\.\d+)*)", version)
    return tuple(map(int, numbers[1].split("."))) if numbers else ()
