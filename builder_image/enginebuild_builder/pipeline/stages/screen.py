"""The screen stage, on one rank."""

from enginebuild_api.planning.stages import SCREEN
from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.validate.screen import screen


def work(rank: Rank) -> StageResult:
    rank.progress("Scoring the source")
    return StageResult(validation=screen(rank.job, device_of(rank.job, Group(rank.comm))))


if __name__ == "__main__":
    run_stage(SCREEN, work)
