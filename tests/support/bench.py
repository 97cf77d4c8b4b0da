import json
import subprocess

from benchmarks.harness import ROOT


def bench(name, *options, folder=None):
    """Runs a benchmark and returns its report. It must leave nothing in the folder."""
    where = ["--folder", folder] if folder else []
    report = json.loads(subprocess.check_output([ROOT / "dev", "bench", name, *options, *where, "-o", "json"]))
    assert not (folder and list(folder.iterdir()))
    return report
