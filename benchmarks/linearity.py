"""Whether the convert stage's time grows with the bytes, and its memory not at all."""

import shutil
import statistics
from functools import partial
from pathlib import Path

from benchmarks import harness, page_cache
from benchmarks.convert import converting, copying
from benchmarks.convert_check import check_stage
from benchmarks.convert_stage import write_job
from benchmarks.figures import Format, FormatOption, Report, Spread, Target
from benchmarks.harness import FolderOption, RepeatsOption, Sample, TinyOption, Trial
from benchmarks.models import write_llama
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME

_CASES: dict[str, tuple[int, Dtype]] = {"TP2": (2, "bfloat16"), "TP8": (8, "bfloat16"), "TP2, cast": (2, "float16")}
_SIZES = _START, _SMALL, _LARGE = ("start-up", "1x", "10x")
_MOST_TIME_PER_BYTE, _MOST_MEMORY = 1.25, 1.1


def linearity(
    repeats: RepeatsOption = 3,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Convert a 1 GB Llama and one of ten times its size: at TP2, at TP8 and with a cast. It needs 23 GB of disk."""
    with harness.scratch(folder) as work:
        layers, vocabulary = (1, 320) if tiny else (8, 8192)
        sources = {
            _START: write_llama(work / _START, 1, tiny=True, vocab_size=64),
            # The largest tensors grow tenfold too, so that holding one in memory would show.
            _SMALL: write_llama(work / _SMALL, layers, tiny=tiny, vocab_size=vocabulary),
            _LARGE: write_llama(work / _LARGE, 10 * layers, tiny=tiny, vocab_size=10 * vocabulary),
        }
        sizes = {size: (source / SINGLE_NAME).stat().st_size for size, source in sources.items()}
        trials = {}
        for size, source in sources.items():
            for case, (tensor, dtype) in _CASES.items():
                job = write_job(source, work / f"{size} {case}", dtype, parallelism={"tensor": tensor})
                trial = harness.checked_once(converting(job), partial(check_stage, job))
                trials[f"{case}, {size}"] = _cold(trial, source, Path(job.checkpoint_dir))
            trials[f"cp, {size}"] = _cold(copying(source, work), source, work / "copy")
        samples = harness.rounds(trials, repeats)
    by_case = {case: {size: samples[f"{case}, {size}"] for size in _SIZES} for case in (*_CASES, "cp")}
    growth = {case: _growth(runs, sizes) for case, runs in by_case.items()}
    targets = [
        target
        for case in _CASES
        for target in (
            Target(name=f"Time per byte at 10x, {case}", measured=growth[case], limit=_MOST_TIME_PER_BYTE, unit="x"),
            Target(name=f"Memory at 10x, {case}", measured=_memory(by_case[case]), limit=_MOST_MEMORY, unit="x"),
        )
    ]
    Report(
        benchmark="linearity",
        settings={"bytes": sizes, "repeats": repeats},
        results=[
            result
            for size in _SIZES[1:]
            for result in harness.summarize({name: runs for name, runs in samples.items() if name.endswith(size)})
        ],
        targets=targets,
        details={
            "startUpSeconds": {case: Spread.of(run.seconds for run in by_case[case][_START]).median for case in _CASES},
            "cpTimePerByteAt10x": growth["cp"].show(),
        },
    ).show(output)


def _cold(trial: Trial, source: Path, output: Path) -> Trial:
    """The source comes from the disk, or the page cache would favour the small model. The output is not kept."""

    def cold() -> Sample:
        page_cache.evict(source / SINGLE_NAME)
        sample = trial()
        shutil.rmtree(output)
        return sample

    return cold


def _growth(runs: dict[str, list[Sample]], sizes: dict[str, int]) -> Spread:
    """Time per byte of the large model over that of the small. Start-up is left out, as it would flatter the large."""
    fixed, scale = statistics.median(run.seconds for run in runs[_START]), sizes[_LARGE] / sizes[_SMALL]
    pairs = zip(runs[_SMALL], runs[_LARGE], strict=True)
    return Spread.of((large.seconds - fixed) / (small.seconds - fixed) / scale for small, large in pairs)


def _memory(runs: dict[str, list[Sample]]) -> Spread:
    pairs = zip(runs[_SMALL], runs[_LARGE], strict=True)
    return Spread.of((large.peak_bytes or 0) / (small.peak_bytes or 1) for small, large in pairs)
