"""Which members of a set share work, predicted before any source is read."""

from collections.abc import Iterable, Sequence

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.keys import artifact_inputs, checkpoint_inputs
from enginebuild_api.records import Record
from enginebuild_api.resources.spec import CALIBRATION_DATA

_NOT_CONTENTS = {"hugging_face": {"token_secret_ref"}, "s3": {"secret_ref"}, "trust_remote_code": True}


class Work(Record):
    """Keys that are equal where the real ones will be. A source's address stands for its contents."""

    build: str
    conversion: str
    artifact: str


class Sharing(Record):
    name: str
    builds: int
    # Each lists the members that it serves.
    conversions: list[list[str]]
    artifacts: list[list[str]]


def work_of(name: str, job: Job) -> Work:
    spec = job.spec
    digests = {field: source.model_dump_json(exclude=_NOT_CONTENTS) for field, source in spec.sources().items()}  # type: ignore[arg-type]
    digests[CALIBRATION_DATA] = spec.quantization.calibration.model_dump_json()
    resolved = job.resolved.replace(image=spec.run.image, tensorrt_llm_version=spec.run.tensorrt_llm_version)
    artifact = key_of(artifact_inputs(spec, resolved, digests))
    # Only an engine's checkpoint is stored apart from its artifact.
    conversion = key_of(checkpoint_inputs(spec, resolved, digests)) if spec.is_engine else artifact
    return Work(build=name, conversion=conversion, artifact=artifact)


def sharing_of(name: str, works: Sequence[Work]) -> Sharing:
    return Sharing(
        name=name,
        builds=len(works),
        conversions=_grouped((work.conversion, work.build) for work in works),
        artifacts=_grouped((work.artifact, work.build) for work in works),
    )


def sharing_text(sharing: Sharing) -> str:
    counts = {"build": sharing.builds, "conversion": len(sharing.conversions), "artifact": len(sharing.artifacts)}
    totals = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    lines = [f"EngineBuildSet {sharing.name}: {totals}"]
    lines += [f"  One conversion: {first} and {len(rest)} more" for first, *rest in sharing.conversions if rest]
    lines += [f"  One artifact: {', '.join(names)}" for names in sharing.artifacts if len(names) > 1]
    return "\n".join(lines)


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for key, name in pairs:
        groups.setdefault(key, []).append(name)
    return list(groups.values())
