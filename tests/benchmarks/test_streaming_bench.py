import json
import sys

import pytest

from benchmarks.peaks import Peaks, own_bytes_of_mappings, watch
from benchmarks.streaming_cases import Case
from benchmarks.streaming_figures import Measured, Run, report_of
from enginebuild_api.protocol.checks import KL
from hack.performance_tables import with_figures
from tests.support.bench import bench

GIB = 2**30
SMAPS = """\
7f00-7f10 rw-p 00000000 00:00 0
Rss:                  10 kB
Anonymous:            10 kB
7f10-7f20 rw-p 00000000 fe:00 77      /models/a model.safetensors
Rss:                9000 kB
Anonymous:           200 kB
7f20-7f30 rw-s 00000000 00:01 5       /dev/zero (deleted)
Rss:                3000 kB
Anonymous:             0 kB
"""


def measured(seconds, gib, peer=None, **fields):
    peaks = {"convert": Peaks(host=GIB, gpu=gib * GIB), "validate": Peaks(host=gib * GIB, gpu=GIB)}
    ours = Run(seconds=seconds, peak_bytes=peaks, estimates={"hostBytes": 10 * GIB, "gpuBytes": 4 * GIB}, **fields)
    return Measured(settings={}, ours=ours, peer=peer and Run(seconds=peer))


def test_targets_come_from_the_largest_stage_and_from_no_failed_run():
    report = report_of(
        {
            Case.DENSE: measured(30, 2, peer=50),
            Case.EXPERTS: measured(1, 9, peer=50, error="It failed."),
            Case.DENSE_FEW: measured(5, 4),
            Case.DENSE_MANY: measured(25, 5),
        }
    )
    assert {target.name: (target.measured.median, target.met) for target in report.targets} == {
        "Qwen3-8B, 36 layers, beside llm-compressor": (0.6, False),
        "Qwen3-8B, 36 layers, host memory": (2048, True),
        "Qwen3-8B, host memory at 10x": (1.25, True),
        "Qwen3-8B, GPU memory at 10x": (1.25, True),
        "Peak host memory beside its estimate, at worst": (0.5, True),
        "Peak GPU memory beside its estimate, at worst": (1.25, False),
    }
    page = with_figures("<!-- Generated: streaming -->\n<!-- End -->", {"streaming": report})
    assert "| Qwen3-30B-A3B, 12 layers (failed) | 1.0 |  |  | 9.0 | 10.0 | 9.0 | 4.0 |" in page


def test_own_memory_counts_pinned_and_copied_pages_but_no_mapped_file():
    assert own_bytes_of_mappings(SMAPS) == 3210 * 1024


def test_a_run_that_hangs_is_stopped_and_keeps_its_lines():
    program = "import sys, time; print('started', file=sys.stderr); time.sleep(600)"
    watched = watch([sys.executable, "-c", program], gpu=False, timeout=2)
    assert watched.status != 0
    assert watched.stopped
    assert [line.split()[1] for line in watched.log] == ["started"]


@pytest.mark.full
def test_the_benchmark_runs_at_a_tiny_size_and_adds_to_earlier_results(tmp_path_factory):
    results, folder = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("work")
    for case in ("experts", "deepseek"):
        report = bench("streaming", "--tiny", "--case", case, "--results", results, folder=folder)
    assert report == json.loads((results / "streaming.json").read_text())
    experts, deepseek = report["details"].values()
    assert experts["ours"]["quantizedBytes"] == experts["peer"]["quantizedBytes"] > 0
    assert (KL, "Passed") in [(check["name"], check["result"]) for check in deepseek["ours"]["checks"]]
