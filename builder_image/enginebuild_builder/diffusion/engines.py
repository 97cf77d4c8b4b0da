"""Every call that a DiT makes into TensorRT and TensorRT-LLM."""

from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import VAE, EngineBuildSpec
from enginebuild_api.resources.spec.diffusion import LATENT_CHANNELS, Diffusion
from enginebuild_builder.diffusion.vae import INPUT, OUTPUT

# PyTorch works on it too, so copies to and from the GPU are ordered with the engine's work.
_DEFAULT_STREAM = 0


def build_vae_plan(onnx_file: Path, model: Diffusion) -> memoryview:
    """It computes in float16, and its input and output stay float32."""
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_file.read_bytes()):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BuildError(Reason.UNSUPPORTED_MODEL, VAE, f"TensorRT cannot read its decoder: {errors[:400]}")
    batches = 1, (model.vae_batch_size + 1) // 2, model.vae_batch_size
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT, *([batch, LATENT_CHANNELS, model.latent_size, model.latent_size] for batch in batches))
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.FP16)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        message = "TensorRT could not build the VAE decoder."
        raise BuildError(Reason.BUILD_FAILED, "spec.diffusion.vaeBatchSize", message, "Try a smaller batch.")
    return memoryview(plan)


class Engine:
    """A plan with one output, on CPU tensors."""

    def __init__(self, path: Path, device: torch.device) -> None:
        from tensorrt_llm.runtime import Session

        self._name, self._device = path.name, device
        self._session = Session.from_serialized_engine(path.read_bytes())

    def run(self, inputs: dict[str, Tensor], on_host: dict[str, Tensor] | None = None) -> Tensor:
        from tensorrt_llm._utils import trt_dtype_to_torch
        from tensorrt_llm.runtime import TensorInfo

        type_of = self._session.engine.get_tensor_dtype
        buffers = {
            name: tensor.to(self._device, trt_dtype_to_torch(type_of(name))).contiguous()
            for name, tensor in inputs.items()
        } | (on_host or {})
        described = [TensorInfo(name, type_of(name), tuple(tensor.shape)) for name, tensor in buffers.items()]
        outputs = {
            each.name: torch.empty(tuple(each.shape), dtype=trt_dtype_to_torch(each.dtype), device=self._device)
            for each in self._session.infer_shapes(described)
        }
        if not self._session.run(buffers, outputs, _DEFAULT_STREAM):
            raise BuildError(Reason.VALIDATION_FAILED, "", f"TensorRT could not run {self._name}. The log says why.")
        return outputs[OUTPUT].cpu().float()


class EngineDiT:
    """A Denoiser."""

    def __init__(self, folder: Path, spec: EngineBuildSpec, rank: int, device: torch.device) -> None:
        self._engine, self._on_host = Engine(folder / f"rank{rank}.engine", device), {}
        if (ranks := spec.parallelism.tensor) > 1:
            from tensorrt_llm import Mapping
            from tensorrt_llm.plugin.plugin import CustomAllReduceHelper

            mapping = Mapping(world_size=ranks, rank=rank, tp_size=ranks, gpus_per_node=spec.gpus_per_node)
            size = CustomAllReduceHelper.max_workspace_size_auto(ranks)
            # The workspace holds pointers into the buffers, which are freed with their last reference.
            self._buffers, workspace = CustomAllReduceHelper.allocate_workspace(mapping, size)
            self._on_host["all_reduce_workspace"] = workspace

    def __call__(self, latent: Tensor, timestep: Tensor, label: Tensor) -> Tensor:
        return self._engine.run({"latent": latent, "timestep": timestep, "label": label}, self._on_host)
