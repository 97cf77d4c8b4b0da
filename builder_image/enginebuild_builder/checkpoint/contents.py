"""Whether a model's tensors are those that its config.json describes."""

from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.header import FLOAT_TYPES
from enginebuild_builder.checkpoint.native_tensors import expected_tensors
from enginebuild_builder.checkpoint.source import TensorSource

# Tensors that ModelOpt, block FP8, AWQ and GPTQ, and compressed-tensors add to a linear module.
_QUANTIZED_ENDINGS = (".weight_scale", ".pre_quant_scale", ".weight_scale_inv", ".qweight", ".weight_packed")
_OTHER_CONFIG = "Use the config.json that was saved with these weights."


def checked_source(folder: Path, shape: ModelShape) -> TensorSource:
    """Raises a BuildError unless the folder has, as plain floats, every tensor that config.json calls for."""
    source = TensorSource(folder)
    tensors = source.stored
    if shape.quantized_with:
        raise _already_quantized(f"config.json says that the model is already quantized ({shape.quantized_with})")
    # Some architectures call their attention mask a bias.
    checked = (".weight", ".bias") if shape.family.native else (".weight",)
    for name, stored in tensors.items():
        if name.endswith(_QUANTIZED_ENDINGS) or (name.endswith(checked) and stored.dtype not in FLOAT_TYPES):
            raise _already_quantized(
                f"{name} in {stored.path.name} is of type {stored.dtype}, and shows that the model is already quantized"
            )
    # The names of another family's tensors are known only to the library that loads it.
    for name, expected in expected_tensors(shape).items() if shape.family.native else ():
        if name not in tensors:
            raise missing_tensor(name)
        if (tensor := tensors[name]).shape != expected:
            message = f"{name} in {tensor.path.name} has the shape {list(tensor.shape)}, but config.json calls for"
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, f"{message} {list(expected)}.", _OTHER_CONFIG)
    return source


def missing_tensor(name: str) -> BuildError:
    message = f"config.json calls for the tensor {name}, which no weight file holds."
    return BuildError(Reason.SOURCE_CORRUPT, MODEL, message, _OTHER_CONFIG)


def _already_quantized(evidence: str) -> BuildError:
    remedy = "Use the model's original float16, bfloat16 or float32 weights."
    return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, f"{evidence}.", remedy)
