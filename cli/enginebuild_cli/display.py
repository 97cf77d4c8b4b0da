"""Output for people. Users' and models' text is never read as markup."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from enginebuild_api.protocol.redaction import redact
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.results import Check, Diagnosis, Progress
from enginebuild_api.resources.status import EngineBuildStatus, PastArtifact, ready_of
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_cli.history import short_digest
from enginebuild_cli.options import Format

_PLAIN_INTERVAL_SECONDS = 5


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_result(output: Format, data: object, text: str) -> None:
    if output is Format.JSON:
        print_json(data)
    else:
        print(printable(text))


def warn(text: str) -> None:
    print(printable(redact(f"warning: {text}")), file=sys.stderr)


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() or char == "\n" else "\N{REPLACEMENT CHARACTER}" for char in text)


def table_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return printable("\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def bits_text(bits: float) -> str:
    return f"{bits:.3g} bits a weight"


def progress_text(progress: Progress) -> str:
    text = f"{progress.stage}: {progress.message}"
    if progress.total and progress.done is not None:
        if progress.unit == "bytes":
            text += f" ({size_text(progress.done)} of {size_text(progress.total)})"
        else:
            text += f" ({progress.done} of {progress.total} {progress.unit or ''}".rstrip() + ")"
    return printable(text)


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """On standard error: one live line on a terminal, and otherwise a line for each new step."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            yield lambda progress: status.update(Text(progress_text(progress)))
        return
    last_step, last_time = ("", ""), 0.0

    def show(progress: Progress) -> None:
        nonlocal last_step, last_time
        step = (progress.stage, progress.message)
        if step != last_step or time.monotonic() - last_time > _PLAIN_INTERVAL_SECONDS:
            last_step, last_time = step, time.monotonic()
            print(progress_text(progress), file=sys.stderr, flush=True)

    yield show


def status_text(build: EngineBuild | ClusterBuild) -> str:
    status = build.status
    ready = ready_of(status.conditions)
    if ready is None:
        return f"{build.metadata.name}: no status yet"
    state = {"True": "Ready", "False": "Not ready", "Unknown": "Working"}[ready.status]
    lines = [f"{build.metadata.name}: {state} ({ready.reason})"]
    if status.diagnosis and ready.reason in FAILED:
        message = ready.message.partition(" Evidence: ")[0].replace(f" {status.diagnosis.remedy}", "")
        lines += [f"  {message}", *diagnosis_lines(status.diagnosis)]
    else:
        lines.append(f"  {progress_text(status.progress) if status.progress else ready.message}")
    if status.metrics and status.metrics.stage_seconds:
        times = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in status.metrics.stage_seconds.items())
        lines.append(f"  Stages:   {times}")
    if artifact := status.artifact:
        bits = f", {bits_text(artifact.bits_per_weight)}" if artifact.bits_per_weight else ""
        lines.append(f"  Artifact: {artifact.output}, {size_text(artifact.size_bytes)}{bits}, {artifact.digest}")
    if status.validation and status.validation.checks:
        lines.append(f"  Checks, on the {status.validation.runtime} runtime:")
        lines += [f"    {check_text(check)}" for check in status.validation.checks]
    if status.refresh and status.refresh.result and (checked := status.refresh.checked_at):
        lines.append(f"  Sources:  {status.refresh.result} at {checked:%F %T} UTC. {status.refresh.message}")
    if len(status.history or ()) > 1:
        lines += ["  History:", *(f"    {_past_text(each, status)}" for each in status.history or ())]
    lines += [f"  Warning: {warning}" for warning in status.warnings]
    return printable("\n".join(lines))


def _past_text(past: PastArtifact, status: EngineBuildStatus) -> str:
    parts = [
        short_digest(past.digest),
        f"{past.time:%F %T}",
        f"from {short_digest(past.revision or past.source_digest or '?')}",
    ]
    parts += [f"{each.text} perplexity {each.value:.4g}" for each in past.perplexities if each.value]
    return "  ".join(parts) + "  (present)" * bool(status.artifact and status.artifact.digest == past.digest)


def diagnosis_lines(diagnosis: Diagnosis) -> list[str]:
    rows = {
        "Rank": diagnosis.rank,
        "Evidence": diagnosis.evidence,
        "Remedy": diagnosis.remedy,
        "Retry": "may help" if diagnosis.retryable else "is not expected to help unless something changes",
    }
    return [f"  {name + ':':<9} {value}" for name, value in rows.items() if value is not None]


def check_text(check: Check) -> str:
    figure = "" if check.value is None else f"{check.value:.4g}"
    if figure and check.standard_error is not None:
        figure += f" +/- {check.standard_error:g}"
    if figure and check.threshold is not None:
        figure += f" (threshold {check.threshold:.4g})"
    detail = figure if figure and check.result == "Passed" else check.message or figure
    return f"{check.result:<7} {check.name:<20} {detail}".rstrip()
