"""The build-vae stage: rank 0 makes a TensorRT plan of the VAE decoder."""

from pathlib import Path

from enginebuild_api.protocol.job import StageResult
from enginebuild_api.protocol.manifest import VAE_ONNX_NAME, VAE_PLAN_NAME
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.system.write_back import write_hashed


def build_vae(rank: Rank) -> StageResult:
    job = rank.job
    assert job.spec.diffusion
    if rank.number != 0:
        return StageResult()

    from enginebuild_builder.diffusion.engines import build_vae_plan

    rank.progress("Building the VAE decoder's plan")
    plan = build_vae_plan(Path(job.checkpoint_dir, VAE_ONNX_NAME), job.spec.diffusion)
    return StageResult(files=[write_hashed(Path(job.artifact_dir, VAE_PLAN_NAME), [plan])])


if __name__ == "__main__":
    run_stage("build-vae", build_vae)
