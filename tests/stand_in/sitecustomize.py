"""The GPUs that the stand-in nvidia-smi shows do not exist, so under it quantization calibrates on CPU."""

import sys
from pathlib import Path

if sys.orig_argv[1:3] == ["-m", "enginebuild_builder.pipeline.stages.convert"]:
    from enginebuild_api.planning.stages import converter_for
    from enginebuild_api.protocol.job import Job

    if converter_for(Job.model_validate_json(Path(sys.orig_argv[3]).read_bytes())) == "quantize":
        import torch

        from enginebuild_builder.modeling import device

        device.rank_device = lambda spec, world: torch.device("cpu")
