"""A stand-in for the first steps of the PyTorch backend's loader: it picks a model class and a linear method."""

from tensorrt_llm import INTERFACE

# Those of ours that get_quant_method has a case for.
LINEAR_METHODS = (
    None,
    "FP8",
    "NVFP4",
    "W8A16",
    "W4A16",
    "W4A16_AWQ",
    "W4A8_AWQ",
    "FP8_PER_CHANNEL_PER_TOKEN",
    "fp8_pb_wo",
)


def choose_classes(architecture, quant_algo):
    if architecture not in INTERFACE["supported models of 1.3"]:
        raise ValueError(f"Unknown architecture for AutoModelForCausalLM: {architecture}")
    if quant_algo not in LINEAR_METHODS:
        raise ValueError(f"unsupported quant mode: {quant_algo}")
