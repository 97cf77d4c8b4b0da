"""A stand-in for Session. The reference DiT runs a DiT's engine, and onnxruntime a plan from ONNX.

With STAND_IN_FAULT=garbage, the DiT predicts noise and the plan returns zeros.
"""

import os
from dataclasses import dataclass

import torch


@dataclass
class TensorInfo:
    name: str
    dtype: object
    shape: tuple


class _Engine:
    def __init__(self, types):
        self.types = types

    def get_tensor_dtype(self, name):
        from tensorrt import DataType

        return DataType(self.types[name])


class Session:
    @staticmethod
    def from_serialized_engine(engine):
        from tensorrt import deserialize

        header, body = deserialize(engine)
        self = Session()
        self._model = _DiT(header, body) if "config" in header else _Onnx(body)
        self.engine, self._profile, self._shapes = _Engine(self._model.types), header["shapes"], {}
        return self

    def infer_shapes(self, inputs, context=None):
        for each in inputs:
            if each.name == "output" or self.engine.get_tensor_dtype(each.name) != each.dtype:
                raise ValueError(f"Tensor:{each.name} is not an input of that dtype")
            low, high = self._profile.get(each.name, [each.shape] * 2)
            if not all(least <= size <= most for least, size, most in zip(low, each.shape, high, strict=True)):
                raise RuntimeError(f"Could not set shape {each.shape} for tensor {each.name}.")
            self._shapes[each.name] = tuple(each.shape)
        return [TensorInfo("output", self.engine.get_tensor_dtype("output"), self._model.output_shape(self._shapes))]

    def run(self, inputs, outputs, stream, context=None):
        """The library reads raw pointers, so it would notice none of what is asserted here."""
        assert isinstance(stream, int)
        tensors, shapes = inputs | outputs, self._shapes | {"output": self._model.output_shape(self._shapes)}
        if tensors.keys() != self.engine.types.keys():
            return False
        for name, tensor in tensors.items():
            assert tensor.is_contiguous(), name
            assert (tensor.dtype, tensor.shape) == (getattr(torch, self.engine.types[name]), shapes[name]), name
        outputs["output"].copy_(self._model.run(**inputs))
        return True


class _Onnx:
    types = {"input": "float32", "output": "float32"}  # noqa: RUF012

    def __init__(self, body):
        import onnxruntime

        self._session = onnxruntime.InferenceSession(body)

    def output_shape(self, shapes):
        return self.run(torch.zeros(shapes["input"])).shape

    def run(self, input):
        images = torch.from_numpy(self._session.run(["output"], {"input": input.numpy()})[0])
        return images * (os.environ.get("STAND_IN_FAULT") != "garbage")


class _DiT:
    def __init__(self, header, body):
        from mpi4py import MPI
        from safetensors.torch import load

        from enginebuild_api.resources.spec.diffusion import Diffusion
        from enginebuild_builder.diffusion.network import ReferenceDiT
        from enginebuild_builder.modeling.group import Group

        config, self._world = header["config"], Group(MPI.COMM_WORLD)
        assert (header["rank"], config["mapping"]["world_size"]) == (self._world.rank, self._world.size)
        model = Diffusion(
            image_size=config["input_size"] * 8,
            patch_size=config["patch_size"],
            hidden_size=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            guidance_scale=config["cfg_scale"],
        )
        groups = [self._world if config["mapping"][size] > 1 else None for size in ("tp_size", "cp_size")]
        self._network = ReferenceDiT(model, load(body), torch.device("cpu"), *groups)
        self.types = {"latent": config["dtype"], "timestep": "int32", "label": "int32", "output": config["dtype"]}
        if groups[0]:
            self.types["all_reduce_workspace"] = "int64"

    def output_shape(self, shapes):
        batch, channels, *sides = shapes["latent"]
        return (batch, 2 * channels, *sides)

    def run(self, latent, timestep, label, all_reduce_workspace=None):
        from tensorrt_llm.plugin.plugin import LIVE_BUFFERS

        if all_reduce_workspace is not None:
            mapping = LIVE_BUFFERS[int(all_reduce_workspace[0])].mapping
            assert (mapping.rank, mapping.tp_size) == (self._world.rank, self._world.size)
        output = self._network(latent.float(), timestep, label)
        return (
            torch.randn(output.shape, generator=torch.Generator().manual_seed(self._world.rank))
            if os.environ.get("STAND_IN_FAULT") == "garbage"
            else output
        )
