"""The page that compares builds, such as the members of a set."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from pydantic import ValidationError

from enginebuild_api.planning.quantized import rounded_at_build
from enginebuild_api.resources.build import KIND
from enginebuild_api.resources.results import Artifact, Check
from enginebuild_api.resources.sets import SET_LABEL
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_cli.cluster_builds import ClusterBuild, list_members, read_cluster_build
from enginebuild_cli.display import bits_text, size_text
from enginebuild_cli.documents import read_documents
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.page.html import Content, badge, document, section, table, tag
from enginebuild_cli.page.plot import Point, scatter

# The checks whose figure says how accurate an artifact is.
_ACCURACY = {
    "logits-kl": "KL divergence from the source. Lower is better.",
    "perplexity": "Perplexity, divided by the source's. Lower is better.",
    "rouge1": "ROUGE-1 of summaries. Higher is better.",
    "greedy-text": "Share of generated tokens that agree with the source. Higher is better.",
    "prediction": "Error of the predicted noise against the source. Lower is better.",
}
_CROSSES = "A cross is a build that failed. It left no artifact, so its size is the estimate made before it ran."


def comparison_page(builds: Sequence[ClusterBuild]) -> str:
    title = ", ".join(dict.fromkeys((build.metadata.labels or {}).get(SET_LABEL, "Builds") for build in builds))
    measured = [name for name in _ACCURACY if any(_check(build, name) for build in builds)]
    rows = [_row(number, build, measured) for number, build in enumerate(builds, 1)]
    failures = [[build.metadata.name, build.ready.message] for build in builds if build.ready and build.failed]
    ready = sum(build.succeeded for build in builds)
    return document(
        f"{title} - enginebuild report",
        tag("header", tag("h1", title), tag("p", f"{ready} of {len(builds)} builds are Ready.", css="quiet")),
        section("Smallest that passed", *_smallest(builds), empty="No build has passed validation."),
        section(
            "Builds", table(["", "Name", "State", "Size", "Bits a weight", "Ranks", "Time", *measured], rows, "builds")
        ),
        section(
            "Accuracy against size",
            *(_plot(name, builds) for name in measured),
            tag("p", _CROSSES, css="quiet") if measured and any(map(_estimated_size, builds)) else None,
            empty="No artifact has a figure of accuracy. Builds with validation.skip have none.",
        ),
        section("Failures", table(["Name", "Message"], failures, "checks")) if failures else None,
    )


def _smallest(builds: Sequence[ClusterBuild]) -> list[Element]:
    """For each model, since the sizes of different ones say nothing of their settings."""
    passed: dict[str | None, list[tuple[str, Artifact]]] = {}
    for build in builds:
        if (artifact := _artifact(build)) and artifact.validated:
            model = build.status.resolved.model if build.status.resolved else None
            passed.setdefault(model, []).append((build.metadata.name, artifact))
    lines = []
    for model, members in passed.items():
        name, artifact = min(members, key=lambda member: member[1].size_bytes)
        bits = f", {bits_text(artifact.bits_per_weight)}" if artifact.bits_per_weight else ""
        of_model = f", of {model}" if model and len(passed) > 1 else ""
        lines.append(tag("p", tag("strong", name), f"{of_model}: {size_text(artifact.size_bytes)}{bits}."))
    return lines


def _row(number: int, build: ClusterBuild, measured: Sequence[str]) -> list[Content]:
    status, artifact = build.status, _artifact(build)
    seconds = sum(status.metrics.stage_seconds.values()) if status.metrics else 0
    estimate = _estimated_size(build)
    figures = [_check(build, name) for name in measured]
    return [
        str(number),
        build.metadata.name,
        _state(build),
        size_text(artifact.size_bytes) if artifact else f"{size_text(estimate)}, estimated" if estimate else None,
        f"{artifact.bits_per_weight:.3g}" if artifact and artifact.bits_per_weight else None,
        str(status.resolved.ranks or "") if status.resolved else None,
        f"{seconds:,.1f} s" if seconds else None,
        *(tag("span", f"{check.value:.4g}", css=check.result.lower()) if check else None for check in figures),
    ]


def _state(build: ClusterBuild) -> Element:
    reason = build.ready.reason if build.ready else "Not started"
    if artifact := _artifact(build):
        return badge(reason, True) if artifact.validated else badge(f"{reason}, unvalidated", None)
    return badge(reason, False if build.failed else None)


def _plot(name: str, builds: Sequence[ClusterBuild]) -> Element | None:
    points = []
    for number, build in enumerate(builds, 1):
        artifact = _artifact(build)
        size = artifact.size_bytes if artifact else _estimated_size(build)
        if size is not None and (check := _check(build, name)):
            hint = build.metadata.name + " (failed, size estimated)" * build.failed
            points.append(Point(str(number), hint, size, check.value or 0, build.failed))
    return scatter(f"{name}: {_ACCURACY[name]}", points) if points else None


def _artifact(build: ClusterBuild) -> Artifact | None:
    """The status of a build that is not Ready may hold that of an earlier spec."""
    return build.status.artifact if build.succeeded else None


def _estimated_size(build: ClusterBuild) -> int | None:
    """Of the artifact that a failed build would have had, from prepare's estimate of a rank's weights."""
    estimates = build.status.resolved.estimates if build.failed and build.status.resolved else None
    if not estimates:
        return None
    try:
        spec = EngineBuildSpec.model_validate(build.body.get("spec"))
    except ValidationError:  # It may be of a later release.
        return None
    # For auto it is only a bound, and for rank files that trtllm-build rounds it is the engine's.
    if spec.quantization.is_auto or (rounded_at_build(spec) and not spec.is_engine):
        return None
    layout = spec.parallelism.layout
    return estimates.weights_bytes * (layout.world if spec.is_engine else layout.shards)


def _check(build: ClusterBuild, name: str) -> Check | None:
    checks = build.status.validation.checks if build.status.validation and build.settled else ()
    return next((check for check in checks if check.name == name and check.value is not None), None)


def builds_in(filenames: Sequence[str]) -> list[ClusterBuild]:
    documents = [document for _, document in read_documents(filenames) if document["kind"] == KIND]
    if not any(document.get("status") for document in documents):
        raise UnreadableInputError(
            "-f: there is no build with a status. Give the output of `enginebuild run -o json` or of "
            "`kubectl get enginebuilds -o json`, or name a set on the cluster with --set."
        )
    return [read_cluster_build(document) for document in documents]


def members_of(kubectl: Kubectl, name: str) -> list[ClusterBuild]:
    builds = list_members(kubectl, name)
    if not builds:
        raise UnreadableInputError(f"--set: no build belongs to {name}. `kubectl get enginebuildsets` lists the sets.")
    return builds
