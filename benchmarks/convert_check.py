"""Whether what a benchmark converted is right. A fast wrong result is no figure."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME
from enginebuild_builder.checkpoint.rank_layout import plan_weights, shard_name
from enginebuild_builder.system.files import sha256_of
from enginebuild_builder.workspace.run_folder import RunFolder


def check_stage(job: Job) -> None:
    """The convert stage reported its files' digests, and wrote the right tensors."""
    checkpoint = Path(job.checkpoint_dir)
    for result in RunFolder(job.request).read_results("convert"):
        for file in result.files:
            if sha256_of(checkpoint / file.path) != file.sha256:
                raise RuntimeError(f"The digest reported for {file.path} is wrong.")
    check_shards(job, checkpoint)


def check_shards(job: Job, folder: Path) -> None:
    """Every weight is its part of the source, as the safetensors library reads both."""
    layout = job.spec.parallelism.layout
    source: Any = safe_open(Path(job.source_dir, SINGLE_NAME), "numpy")
    for shard in range(layout.shards):
        path = folder / shard_name(shard)
        written: Any = safe_open(path, "numpy")
        for plan in plan_weights(job.shape, layout, shard):
            parts = [source.get_slice(part.source)[part.rows.start : part.rows.stop] for part in plan.parts]
            expected = np.concatenate(parts)
            if plan.columns:
                expected = expected[:, plan.columns.start : plan.columns.stop]
            if written.get_tensor(plan.name).tobytes() != expected.astype(job.dtype).tobytes():
                raise RuntimeError(f"{plan.name} in {path} is not the source's.")
