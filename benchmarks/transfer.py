"""Download, publish and pull on loopback, beside the Hub's client, rclone and oras."""

import subprocess
import sys
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, Report, Result, Target, time_target
from benchmarks.harness import FolderOption, TinyOption
from benchmarks.models import LayersOption
from benchmarks.transfer_cases import RCLONE_DOWNLOAD, RCLONE_UPLOAD, Cases, Side
from benchmarks.transfer_files import Files
from enginebuild_builder.system.files import files_under


class Case(StrEnum):
    HUB_DOWNLOAD = "hub-download"
    OCI_PUBLISH = "oci-publish"
    OCI_PULL = "oci-pull"
    S3_DOWNLOAD = "s3-download"
    S3_PUBLISH = "s3-publish"
    S3_PULL = "s3-pull"


_CONTESTS = {
    Case.HUB_DOWNLOAD: ("Hub download", "the Hub's client", Cases.hub_download),
    Case.OCI_PUBLISH: ("OCI publish", "oras", Cases.oci_publish),
    Case.OCI_PULL: ("OCI pull", "oras", Cases.oci_pull),
    Case.S3_DOWNLOAD: ("S3 download", "rclone", Cases.s3_download),
    Case.S3_PUBLISH: ("S3 publish", "rclone", Cases.s3_publish),
    Case.S3_PULL: ("S3 pull", "rclone", Cases.s3_pull),
}
# We download with the Hub's client, and then check a SHA-256, which it does not.
_LIMITS = {Case.HUB_DOWNLOAD: 1.2}


def transfer(
    case: Annotated[list[Case] | None, typer.Option(help="Only this transfer. Repeat it for several.")] = None,
    layers: LayersOption = 16,
    repeats: Annotated[int, typer.Option(min=1, help="Timed rounds. The outputs of the first are checked.")] = 3,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Download a 3 GB Llama, and publish and pull its TP2 checkpoint, beside the Hub's client, rclone and oras."""
    results: list[Result] = []
    targets: list[Target] = []
    with harness.scratch(folder) as work, ExitStack() as stack:
        files = Files(work, layers, tiny=tiny)
        cases = Cases(files, work, stack)
        for each in case or Case:
            name, peer, set_up = _CONTESTS[each]
            contest = set_up(cases)
            sides = {f"{name}, enginebuild": contest.ours, f"{name}, {peer}": contest.peer}
            trials = {
                title: harness.checked_once(side.trial, partial(_require_same, contest.original, side))
                for title, side in sides.items()
            }
            results += harness.summarize(harness.rounds(trials, repeats))
            targets.append(time_target(f"{name}, beside {peer}", results[-1], _LIMITS.get(each, 1)))
        size = sum(path.stat().st_size for path in files.model.iterdir())
    settings = {"bytes": size, "rclone": " ".join((*RCLONE_DOWNLOAD, *RCLONE_UPLOAD)), "repeats": repeats}
    Report(benchmark="transfer", settings=settings, results=results, targets=targets).show(output)


def _require_same(original: Path, side: Side) -> None:
    copy = side.copy()
    for name in files_under(original):
        subprocess.run(["cmp", original / name, copy / name], stdout=sys.stderr, check=True)
