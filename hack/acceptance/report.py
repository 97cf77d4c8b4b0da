"""The Markdown report of a run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import yaml

from enginebuild_api.protocol.redaction import redact
from hack.acceptance.cases import Outcome


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.result for outcome in outcomes)
    return f"{counts['Passed']} passed, {counts['Failed']} failed, {counts['Skipped']} skipped"


def is_success(outcomes: Sequence[Outcome]) -> bool:
    """A run that skipped everything has shown nothing."""
    return {outcome.result for outcome in outcomes} - {"Skipped"} == {"Passed"}


def report(setting: Mapping[str, str], outcomes: Sequence[Outcome]) -> str:
    lines = ["# enginebuild acceptance report", "", f"{summary(outcomes)}.", ""]
    lines += [f"- {name}: {value}" for name, value in setting.items()]
    lines += ["", "| Workload | Result | Detail |", "|---|---|---|"]
    for outcome in outcomes:
        detail = " ".join(outcome.message.split()).replace("|", r"\|")
        lines.append(f"| {outcome.name} | {outcome.result} | {detail} |")
    for outcome in outcomes:
        if outcome.status and outcome.result != "Skipped":
            lines += ["", f"## {outcome.name}", "", _fenced(yaml.safe_dump(outcome.status, allow_unicode=True), "yaml")]
        if outcome.log:
            lines += ["", "The end of its pods' logs:", "", _fenced(outcome.log, "text")]
    return redact("\n".join(lines) + "\n")


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
