"""The GPUs that the stand-in nvidia-smi shows do not exist, so under it the quantize stage calibrates on CPU."""

import sys

if "enginebuild_builder.pipeline.stages.quantize" in sys.orig_argv and sys.orig_argv[1] == "-m":
    import torch

    from enginebuild_builder.modeling import device

    device.rank_device = lambda spec, world: torch.device("cpu")
