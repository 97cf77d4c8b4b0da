"""The baseline stage, on every rank."""

from enginebuild_api.planning.stages import BASELINE
from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.validate.baseline import score_last_good


def work(rank: Rank) -> StageResult:
    rank.progress("Scoring the last good artifact")
    return StageResult(baseline=score_last_good(rank.job, Group(rank.comm), rank.progress))


if __name__ == "__main__":
    run_stage(BASELINE, work)
