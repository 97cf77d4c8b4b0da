"""A stand-in for tests. This is not TensorRT: its plan is the ONNX model with a profile, which onnxruntime runs.

It has only the calls that build a plan from ONNX, with TensorRT 10's signatures.
"""

import enum
import json
import os
import sys

FAULT = os.environ.get("STAND_IN_LIBRARY_FAULT", "")
if FAULT == "not-found":
    raise ImportError("libnvinfer.so.10: cannot open shared object file: No such file or directory")

DataType = enum.Enum(
    "DataType", {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "INT32": "int32", "INT64": "int64"}
)
BuilderFlag = enum.Enum("BuilderFlag", ["FP16"])


def serialize(header, body):
    return json.dumps(header).encode() + b"\n" + body


def deserialize(plan):
    header, _, body = bytes(plan).partition(b"\n")
    return json.loads(header), body


class Logger:
    WARNING = object()

    def __init__(self, min_severity):
        assert min_severity is self.WARNING


class _Network:
    model = None


class _Profile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, input, min, opt, max):
        assert all(0 < low <= middle <= high for low, middle, high in zip(min, opt, max, strict=True))
        self.shapes[input] = [list(min), list(max)]


class _Config:
    def __init__(self):
        self.flags, self.shapes = [], {}

    def set_flag(self, flag):
        self.flags.append(BuilderFlag(flag).name)

    def add_optimization_profile(self, profile):
        self.shapes = dict(profile.shapes)


class OnnxParser:
    def __init__(self, network, logger):
        assert isinstance(logger, Logger)
        self._network, self._errors = network, []

    def parse(self, model, path=None):
        import onnx

        assert isinstance(model, bytes)
        try:
            onnx.checker.check_model(model)
            self._network.model = onnx.load_from_string(model)
        except (ValueError, onnx.checker.ValidationError) as error:
            self._errors.append(error)
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]


class Builder:
    def __init__(self, logger):
        assert isinstance(logger, Logger)
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        if code := {"old-driver": 35, f"no-gpu-{gpu}": 100}.get(FAULT):
            print(f"[TRT] [E] createInferBuilder: CUDA initialization failure with error: {code}.", file=sys.stderr)
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def create_network(self, flags=0):
        assert flags == 0, "the stand-in models only weakly typed networks"
        return _Network()

    def create_optimization_profile(self):
        return _Profile()

    def create_builder_config(self):
        return _Config()

    def build_serialized_network(self, network, config):
        """None on failure, as TensorRT does: every input needs a profile that agrees with its fixed sizes."""
        for each in network.model.graph.input:
            sizes = [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            for shape in config.shapes.get(each.name, [[]]):
                if [size or given for size, given in zip(sizes, shape, strict=False)] != shape or len(shape) != len(
                    sizes
                ):
                    return None
        return serialize({"flags": config.flags, "shapes": config.shapes}, network.model.SerializeToString())
