"""The command line of TensorRT-LLM 1.2.1's `trtllm-build`."""

from enginebuild_api.job import Job


def trtllm_build_argv(job: Job) -> list[str]:
    limits = job.spec.limits.explicit(job.shape.max_positions)
    options = {
        "checkpoint_dir": job.checkpoint_dir,
        "output_dir": job.artifact_dir,
        **limits.model_dump(by_alias=False),
        "gemm_plugin": "auto",
        # The default is in the working directory, which may be read-only.
        "output_timing_cache": job.request.run_dir / "timing.cache",
    }
    return ["trtllm-build", *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
