"""Judges a source by its own perplexities, before any GPU time is spent on converting it."""

import torch

from enginebuild_api.protocol.checks import noted
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.perplexities import check_own, check_refreshed
from enginebuild_api.resources.results import ValidationResult
from enginebuild_builder.validate.perplexities import measure
from enginebuild_builder.validate.prompts import make_texts
from enginebuild_builder.validate.source_results import SourceResults


def screen(job: Job, device: torch.device) -> ValidationResult | None:
    """The failure of a source that is beyond the bounds before it has lost anything."""
    source = SourceResults(job, device)
    found = measure(job, source, make_texts(job, source.tokenizer), losses=None)
    checks = noted([*check_own(job.spec, found), *check_refreshed(job, found)], "the source's, before it is converted")
    if any(check.result == "Failed" for check in checks):
        return ValidationResult(result="Failed", runtime="reference", checks=checks)
    return None
