"""The page that compares builds, such as the members of a set."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from enginebuild_api.resources.build import KIND
from enginebuild_api.resources.results import Artifact, Check
from enginebuild_api.resources.sets import SET_LABEL
from enginebuild_api.resources.sets.expansion import set_label
from enginebuild_cli.cluster_builds import ClusterBuild, list_builds, read_cluster_build
from enginebuild_cli.display import size_text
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


def comparison_page(builds: Sequence[ClusterBuild]) -> str:
    title = ", ".join(dict.fromkeys((build.metadata.labels or {}).get(SET_LABEL, "Builds") for build in builds))
    measured = [name for name in _ACCURACY if any(_check(build, name) for build in builds)]
    rows = [_row(number, build, measured) for number, build in enumerate(builds, 1)]
    failures = [[build.metadata.name, build.ready.message] for build in builds if build.ready and build.failed]
    ready = sum(build.succeeded for build in builds)
    return document(
        f"{title} - enginebuild report",
        tag("header", tag("h1", title), tag("p", f"{ready} of {len(builds)} builds are Ready.", css="quiet")),
        section("Builds", table(["", "Name", "State", "Size", "Ranks", "Time", *measured], rows, "builds")),
        section(
            "Accuracy against size",
            *(_plot(name, builds) for name in measured),
            empty="No artifact has a figure of accuracy. Builds with validation.skip have none.",
        ),
        section("Failures", table(["Name", "Message"], failures, "checks")) if failures else None,
    )


def _row(number: int, build: ClusterBuild, measured: Sequence[str]) -> list[Content]:
    status, artifact = build.status, _artifact(build)
    seconds = sum(status.metrics.stage_seconds.values()) if status.metrics else 0
    figures = [_check(build, name) for name in measured]
    return [
        str(number),
        build.metadata.name,
        _state(build),
        size_text(artifact.size_bytes) if artifact else None,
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
    points = [
        Point(str(number), build.metadata.name, artifact.size_bytes, check.value or 0)
        for number, build in enumerate(builds, 1)
        if (artifact := _artifact(build)) and (check := _check(build, name))
    ]
    return scatter(f"{name}: {_ACCURACY[name]}", points) if points else None


def _artifact(build: ClusterBuild) -> Artifact | None:
    """The status of a build that is not Ready may hold that of an earlier spec."""
    return build.status.artifact if build.succeeded else None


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
    builds = list_builds(kubectl, f"--selector={SET_LABEL}={set_label(name)}")
    if not builds:
        raise UnreadableInputError(f"--set: no build belongs to {name}. `kubectl get enginebuildsets` lists the sets.")
    return builds
