"""The good artifacts that a status keeps, and which of them an attempt is told of."""

from datetime import datetime

from enginebuild_api.protocol.checks import COSINE, GENERAL_KL, KL, PERPLEXITY, REFRESH_PERPLEXITY, SCORES
from enginebuild_api.protocol.keys import origin_key
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.conditions import SUCCEEDED
from enginebuild_api.resources.results import Artifact, Resolved
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.status import EngineBuildStatus, PastArtifact

_FIGURES = (KL, PERPLEXITY, GENERAL_KL, REFRESH_PERPLEXITY, SCORES, COSINE)


def with_artifact(
    status: EngineBuildStatus, artifact: Artifact, spec: EngineBuildSpec, now: datetime
) -> EngineBuildStatus:
    """`status` has the report that names it. A pinned one keeps its place, so that there is a way further back."""
    known, entry = find(status, artifact.digest), _entry(status, artifact, now).replace(origin_key=origin_key(spec))
    history = [each for each in status.history or () if each is not known]
    if known and spec.refresh.pin:
        history = [each.replace(uri=artifact.uri) if each is known else each for each in status.history or ()]
    else:
        history.append(entry.replace(time=known.time) if known else entry)
    return status.replace(artifact=artifact, history=history)


def trimmed(status: EngineBuildStatus, spec: EngineBuildSpec) -> EngineBuildStatus:
    """The oldest go, but neither the present artifact nor the pinned one."""
    history, kept = status.history or [], (status.artifact and status.artifact.digest, spec.refresh.pin)
    spare = [each for each in history if each.digest not in kept][: max(len(history) - spec.refresh.history_limit, 0)]
    return status.replace(history=[each for each in history if each not in spare]) if spare else status


def begun(status: EngineBuildStatus) -> list[PastArtifact] | None:
    """As an attempt begins. A status that was stored without a history gets its artifact as the first entry."""
    if status.history or not (status.artifact and status.attempts):
        return status.history
    last = status.attempts[-1]
    described = status if last.reason in SUCCEEDED else EngineBuildStatus()
    return [_entry(described, status.artifact, last.finished_at or last.started_at)]


def adopted(build: EngineBuild) -> list[PastArtifact] | None:
    """For a status that was stored without a history, while its result is still that of the spec."""
    if build.status.history or not (build.spec.refresh.interval or build.status.refresh):
        return build.status.history
    return [each.replace(origin_key=origin_key(build.spec)) for each in begun(build.status) or ()] or None


def find(status: EngineBuildStatus, digest: str | None) -> PastArtifact | None:
    return next((each for each in status.history or () if each.digest == digest), None)


def unknown_pin(build: EngineBuild) -> str | None:
    status, pin = build.status.replace(history=begun(build.status)), build.spec.refresh.pin
    if not pin or find(status, pin):
        return None
    return "spec.refresh.pin: no artifact in status.history has this digest. Name one that has, or remove the field."


def last_good(build: EngineBuild) -> PastArtifact | None:
    """For a build that is refreshed, while its spec names the same model.

    Any of its attempts is compared, or a retry or an edit would let the weights through that a refresh was refused.
    """
    spec, status = build.spec, build.status
    if not (status.artifact and (spec.refresh.interval or spec.refresh.max_perplexity_ratio or status.refresh)):
        return None
    entry = find(status, status.artifact.digest)
    return entry if entry and entry.origin_key in (None, origin_key(spec)) else None


def _entry(status: EngineBuildStatus, artifact: Artifact, time: datetime) -> PastArtifact:
    resolved, validation = status.resolved or Resolved(), status.validation
    checks = validation.checks if validation else []
    return PastArtifact(
        digest=artifact.digest,
        uri=artifact.uri,
        path=artifact.path,
        time=time,
        revision=resolved.revision,
        source_digest=resolved.source_digest,
        adapters_key=resolved.adapters_key,
        figures={check.name: check.value for check in checks if check.name in _FIGURES and check.value is not None},
        perplexities=(validation and validation.perplexities) or [],
    )
