"""A model's own perplexities."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.perplexities import exponential
from enginebuild_api.resources.results import Perplexity
from enginebuild_builder.validate.general_text import PASSAGES
from enginebuild_builder.validate.prompts import Rows, Texts
from enginebuild_builder.validate.row_scores import loss_of, source_losses

if TYPE_CHECKING:
    from enginebuild_builder.validate.source_results import SourceResults


def measure(job: Job, source: "SourceResults", texts: Texts, losses: Sequence[float] | None) -> list[Perplexity]:
    """`losses` are the artifact's in the evaluation rows, then the general ones. Without them, the source's count."""
    losses, first = losses or source_losses(source, texts.evaluation + texts.general), len(texts.evaluation)
    adapted = [_with_adapter(source, texts.general, index) for index in range(len(job.spec.adapters()))]
    general = on_general_text(source.tokenizer, texts.general, losses[first:]).replace(with_adapters=adapted or None)
    if not first:
        return [general]
    # Another tokenizer would fill the budget with other rows, so only the same tokens are compared.
    value = _perplexity(losses[:first], texts.evaluation)
    return [general, Perplexity(text="evaluation", key=key_of(texts.evaluation)[:12], value=value)]


def on_general_text(tokenizer: Any, rows: Rows, losses: Sequence[float]) -> Perplexity:
    tokens = sum(len(row) - 1 for row in rows)
    characters = tokens if tokenizer is None else sum(len(tokenizer.decode(row[1:])) for row in rows)
    return Perplexity(
        text="general",
        key=key_of(rows if tokenizer is None else PASSAGES)[:12],
        value=_perplexity(losses, rows),
        tokens_per_character=round(tokens / (characters or tokens), 6),
    )


def _with_adapter(source: "SourceResults", rows: Rows, adapter: int) -> float:
    found = source.runner.scored(rows, list(map(len, rows)), adapter)
    losses = [loss_of(logits, row[1:]) for row, (logits, _) in zip(rows, found, strict=True)]
    return _perplexity(losses, rows) or sys.float_info.max


def _perplexity(losses: Sequence[float], rows: Rows) -> float | None:
    value = exponential(sum(losses) / sum(len(row) - 1 for row in rows))
    return float(f"{value:.5g}") if math.isfinite(value) else None
