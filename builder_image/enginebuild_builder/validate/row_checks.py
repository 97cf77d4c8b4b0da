"""The checks over rows, each with its standard error."""

import math
from collections.abc import Sequence

from enginebuild_api.protocol.checks import (
    GENERAL_KL,
    GENERAL_PERPLEXITY,
    KL,
    PERPLEXITY,
    ROUTING,
    TOP1,
    at_least,
    at_most,
    not_run,
    with_error,
)
from enginebuild_api.protocol.perplexities import exponential
from enginebuild_api.resources.results import Check
from enginebuild_builder.validate.output import why_not_finite
from enginebuild_builder.validate.row_scores import RowSums
from enginebuild_builder.validate.standard_error import mean_over_rows
from enginebuild_builder.validate.tolerances import Tolerances


def check_rows(rows: Sequence[RowSums], asked: int | None, tolerances: Tolerances) -> list[Check]:
    """`asked` is validation.tokens."""
    tokens = sum(row.positions for row in rows)
    detail = f"{tokens} tokens in {len(rows)} row{'s' * (len(rows) > 1)}"
    if asked and tokens < asked:
        detail += f", all that there are of the {asked} asked for"
    if not all(math.isfinite(row.divergence) for row in rows):
        detail = why_not_finite(all(row.source_is_finite for row in rows))
    agreement, error = mean_over_rows([row.agreements for row in rows], [row.positions for row in rows])
    top1 = with_error(at_least(TOP1, "top-1 agreement", agreement, tolerances.min_top1_agreement), error)
    return [_divergence(KL, rows, tolerances, detail), top1, _perplexity(PERPLEXITY, rows, tolerances)]


def check_general_text(rows: Sequence[RowSums], tolerances: Tolerances) -> list[Check]:
    return [_divergence(GENERAL_KL, rows, tolerances), _perplexity(GENERAL_PERPLEXITY, rows, tolerances)]


def check_routing(rows: Sequence[RowSums], tolerances: Tolerances) -> Check:
    """The share of the source's choices of an expert, for a token in a layer, that the artifact also makes."""
    if not all(row.routings for row in rows):
        return not_run(ROUTING, "the runtime does not show it")
    agreement, error = mean_over_rows([row.same_routings for row in rows], [row.routings for row in rows])
    return with_error(at_least(ROUTING, "agreement", agreement, tolerances.min_top1_agreement), error)


def _divergence(name: str, rows: Sequence[RowSums], tolerances: Tolerances, detail: str = "") -> Check:
    divergence, error = mean_over_rows([row.divergence for row in rows], [row.positions for row in rows])
    # Rounding can take a divergence of zero just below it.
    return with_error(at_most(name, "mean KL divergence", abs(divergence), tolerances.max_kl_divergence, detail), error)


def _perplexity(name: str, rows: Sequence[RowSums], tolerances: Tolerances) -> Check:
    """Paired: how hard a row is cancels out before the rows are compared."""
    loss, error = mean_over_rows([row.added_loss for row in rows], [row.positions - 1 for row in rows])
    ratio = exponential(loss)
    check = at_most(name, "ratio to the source's", ratio, tolerances.max_perplexity_ratio)
    return with_error(check, error and error * ratio)
