"""A build's log lines, each with its stage, from its pods or from its attempt's folder."""

import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from enginebuild_api.diagnosis.lines import RANK_TAG
from enginebuild_api.errors import STAGE_REASONS
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.redaction import redact
from enginebuild_api.protocol.report import last_progress
from enginebuild_api.resources.status import Attempt
from enginebuild_cli.cluster_builds import ClusterBuild, read_cluster_build
from enginebuild_cli.display import printable, progress_text
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError, opened
from enginebuild_cli.kubectl import Kubectl
from enginebuild_operator import naming

_MAX_LINE = 1 << 20
_POLL_SECONDS = 2
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def folder_lines(folder: Path) -> Iterator[tuple[str, str]]:
    logs = {stage: path for stage in STAGE_REASONS if (path := folder / f"{stage}.log").exists()}
    if not logs:
        raise UnreadableInputError(f"--folder: {folder} holds no stage's log. Give runs/RUNID of a workspace.")
    for stage, path in logs.items():
        with opened(str(path)) as file:
            yield from ((stage, line) for line in _lines(file))


def pod_lines(kubectl: Kubectl, name: str, number: int | None, follow: bool) -> Iterator[tuple[str, str]]:
    read: set[str] = set()
    while True:
        build = read_cluster_build(kubectl.build(name))
        attempt = _attempt(build, number)
        number = attempt.number if attempt else None
        for pod in _pods(kubectl, build, attempt) if attempt else ():
            if pod["metadata"]["name"] not in read:
                read.add(pod["metadata"]["name"])
                yield from _pod_log(kubectl, pod, follow)
        if not follow or (attempt.finished_at if attempt else build.settled):
            break
        time.sleep(_POLL_SECONDS)
    if attempt and attempt.finished_at and not (read and _has_last_pod(attempt, read)):
        claim = f" of the claim {attempt.inputs.workspace_claim}" if attempt.inputs else " of the workspace"
        raise NegativeVerdictError(
            f"the pods of attempt {attempt.number} are gone, or never started. The logs of the stages that ran are in "
            f"{workspace.RUNS}/{attempt.run_id}{claim}: mount or copy that folder, and pass it as --folder."
        )
    if not read:
        raise NegativeVerdictError(f"no pod of {name} has started. See `enginebuild status {name}`.")


def shown(line: str, rank: int | None) -> Iterator[str]:
    """A line may hold pieces from several ranks."""
    untagged, *tagged = RANK_TAG.split(line)
    pieces = [(None, untagged), *zip(map(int, tagged[::2]), tagged[1::2], strict=True)]
    for source, text in pieces:
        if rank in (None, source) and text.strip():
            # Of a progress bar, its last state.
            text = printable(redact(_ESCAPES.sub("", text).rstrip().rpartition("\r")[2].expandtabs()))
            yield text if source is None or rank is not None else f"[rank{source}]: {text}"


def _attempt(build: ClusterBuild, number: int | None) -> Attempt | None:
    attempts = [attempt for attempt in build.status.attempts if number in (None, attempt.number)]
    if number and not attempts:
        kept = ", ".join(str(attempt.number) for attempt in build.status.attempts) or "none"
        raise UnreadableInputError(f"--attempt {number}: the status has these attempts: {kept}")
    return attempts[-1] if attempts else None


def _pods(kubectl: Kubectl, build: ClusterBuild, attempt: Attempt) -> list[Any]:
    """Those that have started, oldest first. The ranks in workers log through the launcher."""
    selector = (
        f"{naming.UID_LABEL}={build.metadata.uid},{naming.ATTEMPT_LABEL}={attempt.number},"
        f"{naming.ROLE_LABEL} notin ({naming.WORKER},{naming.REFRESH})"
    )
    pods = kubectl.get("pods", f"--selector={selector}")["items"]
    started = [pod for pod in pods if pod["status"].get("phase") != "Pending"]
    return sorted(started, key=lambda pod: (_role(pod) != naming.PREPARE, pod["metadata"]["creationTimestamp"]))


def _has_last_pod(attempt: Attempt, pods: set[str]) -> bool:
    return not attempt.job or attempt.job.role != naming.LAUNCHER or any("-launcher" in pod for pod in pods)


def _pod_log(kubectl: Kubectl, pod: Any, follow: bool) -> Iterator[tuple[str, str]]:
    """The progress lines say where each stage begins."""
    stage, step = "convert" if _role(pod) == naming.LAUNCHER else _role(pod), None
    arguments = [f"--container={naming.CONTAINER}", f"--follow={str(follow).lower()}", pod["metadata"]["name"]]
    with kubectl.stream("logs", *arguments) as output:
        for line in _lines(output):
            if not (progress := last_progress(line)):
                yield stage, line
            elif step != (progress.stage, progress.message):
                stage, step = progress.stage, (progress.stage, progress.message)
                yield stage, progress_text(progress)


def _role(pod: Any) -> str:
    return str(pod["metadata"]["labels"].get(naming.ROLE_LABEL))


def _lines(file: IO[bytes]) -> Iterator[str]:
    return (line.decode(errors="replace") for line in iter(partial(file.readline, _MAX_LINE), b""))
