"""The tokens that calibration sees."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import CALIBRATION_DATA
from enginebuild_builder.inputs.data.tokens import random_rows, row_tokens

_BATCH_TOKENS = 8192
# So that the ranks can share even a small set.
_FEWEST_BATCHES = 8
_MOST_LENGTHS = 32


def calibration_tokens(job: Job, tokenizer: Any) -> list[Tensor]:
    """Batches of shape [rows, tokens], without padding, and the same for any number of ranks.

    Only for a model that has no tokenizer, and a spec that names no data set, are the tokens random.
    """
    calibration = job.spec.quantization.calibration
    longest = min(calibration.max_length, job.shape.max_positions)
    sequences = row_tokens(job, CALIBRATION_DATA, tokenizer, longest)
    if tokenizer is None and CALIBRATION_DATA in job.inputs:
        sequences = random_rows(job, calibration.seed, [longest] * calibration.samples)
    return batched(sequences)


def batched(sequences: list[list[int]]) -> list[Tensor]:
    """Rows of one length go together. Where lengths are many, rows lose a few last tokens so that batches fill up."""
    lengths = set(map(len, sequences))
    longest = max(lengths, default=0)
    step = -(-longest // _MOST_LENGTHS) if len(lengths) > _MOST_LENGTHS else 1
    by_length: dict[int, list[list[int]]] = defaultdict(list)
    for tokens in sequences:
        length = len(tokens) if len(tokens) <= step else len(tokens) - (len(tokens) - longest) % step
        by_length[length].append(tokens[:length])
    most_rows = -(-len(sequences) // _FEWEST_BATCHES)
    return [
        batch
        for length in sorted(by_length, reverse=True)
        for batch in torch.tensor(by_length[length]).split(min(max(_BATCH_TOKENS // length, 1), most_rows))
    ]
