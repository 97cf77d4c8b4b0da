"""An attempt's folder in the workspace, through which prepare, the driver and the ranks exchange files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from enginebuild_api.protocol.job import JOB_NAME, Job, StageResult
from enginebuild_api.protocol.report import Failure, Report
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.records import Record
from enginebuild_builder.system.credentials import known_secrets
from enginebuild_builder.system.files import read_record, write_atomically

REPORT_NAME = "report.json"
_SOURCES_NAME = "sources.json"


class Listings(Record):
    """What an attempt's sources held."""

    version: Literal[1] = 1
    # By the source's field and the file's name.
    versions: dict[str, dict[str, str]]


class RunFolder:
    def __init__(self, request: BuildRequest) -> None:
        self.path = Path(request.run_dir)
        self._relative = request.run_path

    def log(self, stage: str) -> Path:
        return self.path / f"{stage}.log"

    def write_job(self, job: Job) -> None:
        self._write(JOB_NAME, job.model_dump_json(indent=2))

    def read_job(self) -> Job:
        return Job.model_validate_json((self.path / JOB_NAME).read_bytes())

    def write_listings(self, versions: Mapping[str, Mapping[str, str]]) -> None:
        self._write(_SOURCES_NAME, Listings.model_validate({"versions": versions}).model_dump_json())

    def read_listings(self) -> dict[str, dict[str, str]] | None:
        found = read_record(Listings, self.path / _SOURCES_NAME)
        return found.versions if found else None

    def write_result(self, stage: str, rank: int, result: StageResult) -> None:
        self._write(f"ranks/{stage}-{rank}.result.json", result.model_dump_json())

    def read_results(self, stage: str) -> list[StageResult]:
        return [StageResult.model_validate_json(path.read_bytes()) for path in self._rank_files(stage, "result")]

    def write_failure(self, failure: Failure) -> None:
        self._write(f"ranks/{failure.stage}-{failure.rank}.failure.json", failure.model_dump_json())

    def first_failure(self, stage: str) -> Failure | None:
        """The earliest failure of a rank: later ones tend to be its consequences."""
        paths = sorted(self._rank_files(stage, "failure"), key=lambda path: path.stat().st_mtime_ns)
        return Failure.model_validate_json(paths[0].read_bytes()) if paths else None

    def read_report(self) -> Report:
        return Report.model_validate_json((self.path / REPORT_NAME).read_bytes())

    def write_report(self, report: Report) -> Report:
        """Stores the whole report, and returns it with a pointer to that file. Every report leaves through here."""
        report = report.redacted(known_secrets())
        try:
            self._write(REPORT_NAME, report.model_dump_json(indent=2, exclude_none=True))
        except OSError:  # The report may be about that very fault, and must still reach the caller.
            return report
        return report.replace(full_report=f"{self._relative}/{REPORT_NAME}")

    def _rank_files(self, stage: str, kind: str) -> list[Path]:
        return sorted(self.path.glob(f"ranks/{stage}-*.{kind}.json"))

    def _write(self, name: str, text: str) -> None:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text, sync=False)


def keep_references(job: Job) -> None:
    """Shares the source model's results of this attempt with other builds. A failure to do so is ignored."""
    for path in sorted(Path(job.new_references_dir).glob("[!.]*")) if job.new_references_dir else ():
        with suppress(OSError):
            Path(job.references_dir).mkdir(exist_ok=True)
            path.replace(Path(job.references_dir, path.name))
