"""The tables of the performance page, from the runs in benchmarks/results."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks import accuracy_figures, refresh, streaming_figures
from benchmarks.figures import Report

RESULTS = Path(__file__).parent.parent / "benchmarks/results"
_TABLE = re.compile(r"(<!-- Generated: (\w+) -->\n).*?(<!-- End -->)", re.DOTALL)
_OWN_TABLES = {"streaming": streaming_figures, "accuracy": accuracy_figures, "refresh": refresh}
_TARGETS = "targets"
_NOT_RECORDED = "No run has been recorded.\n"


def read_reports(page: str) -> dict[str, Report]:
    """Those that the page has a table for and that have been recorded, in its order."""
    files = [RESULTS / f"{name}.json" for _, name, _ in _TABLE.findall(page)]
    return {file.stem: Report.model_validate_json(file.read_bytes()) for file in files if file.exists()}


def with_figures(page: str, reports: Mapping[str, Report]) -> str:
    tables = {name: _results(report) for name, report in reports.items()} | {_TARGETS: _targets(reports)}
    return _TABLE.sub(lambda found: f"{found[1]}{tables.get(found[2], _NOT_RECORDED)}{found[3]}", page)


def _targets(reports: Mapping[str, Report]) -> str:
    rows = (
        (f"`{name}`", what, measured, limit, verdict if target.met else f"**{verdict}**")
        for name, report in reports.items()
        for target in report.targets
        for what, measured, limit, verdict in [target.cells()]
    )
    return _table(("Benchmark", "Target", "Median (range)", "At most", ""), rows)


def _results(report: Report) -> str:
    if own := _OWN_TABLES.get(report.benchmark):
        return _table(own.HEADER, own.rows_of(report))
    rows = [[result.name, result.seconds.show(1), str(result.peak_mib or "")] for result in report.results]
    columns = 3 if any(row[2] for row in rows) else 2
    return _table(("", "Seconds (range)", "Largest process, MiB")[:columns], (row[:columns] for row in rows))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in (header, *rows))
    return "".join([head, f"|{'---|' * len(header)}\n", *body])
