"""Every matrix product with a stored weight. Quantized weights and adapters differ only here."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from enginebuild_api.formats import FORMATS
from enginebuild_builder.modeling.codecs import as_fp8, codec_of, scale_for, within_range
from enginebuild_builder.modeling.copies import joined
from enginebuild_builder.modeling.device import quick_products, spare_memory
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.quantized import RANK_FILES, Matrix, read_matrix
from enginebuild_builder.modeling.reference.config import CheckpointConfig
from enginebuild_builder.modeling.reference.rank_files import CACHE_SCALES, EMBEDDING, HEAD
from enginebuild_builder.modeling.reference.streaming import StreamedLayers

# A larger shard stays in its own type, and each weight is widened only while it is used.
_WIDEN_UP_TO_BYTES = 1 << 30
# The head of a large vocabulary would take gigabytes in float32.
_WIDEN_AT_ONCE = 1 << 26
# For a stored element, which may pack two weights: four float32 copies of them.
_BYTES_TO_WIDEN = 32
_FP8_CAPABILITY = (8, 9)
_FP8_TILE = 16

Product = Callable[[Tensor], Tensor]


def has_fp8_products(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _FP8_CAPABILITY


class Weights:
    """A shard on its device. Of a `streamed` one, only the head and the layer in use are there, and the next."""

    def __init__(
        self, tensors: Mapping[str, Tensor], config: CheckpointConfig, device: torch.device, streamed: bool = False
    ) -> None:
        self._small = not streamed and not is_large(tensors)
        self._quantization, self._device = config.quantization, device
        self._stored_quantized = any(tensor.element_size() == 1 for tensor in tensors.values())
        self.dtype = config.torch_dtype
        self.tensors = {}
        for name, tensor in tensors.items():
            # Only a few rows of the embedding are ever read.
            widened = self._small and tensor.element_size() > 1 and name != EMBEDDING
            stays = streamed and tensor.dim() > 1 and name != f"{HEAD}.weight"
            self.tensors[name] = tensor if stays else tensor.to(device, torch.float32 if widened else tensor.dtype)
        self._layers = StreamedLayers(self.tensors, device) if streamed else None
        self._on_device = self._layers.with_module if self._layers else lambda _: self.tensors

    def reused(self, cache_bytes: int) -> AbstractContextManager[None]:
        """For many passes of few tokens: streamed layers stay on the device as far as it has memory to spare."""
        if not self._layers:
            return nullcontext()
        widened = max(_BYTES_TO_WIDEN * self._layers.largest, torch.float32.itemsize * _WIDEN_AT_ONCE)
        return self._layers.keeping(spare_memory(self._device, cache_bytes + widened))

    def product(self, module: str) -> Product:
        """From inputs to outputs, without the bias."""
        return (lambda inputs: self._product(module)(inputs)) if self._layers else self._product(module)

    def _product(self, module: str) -> Product:
        matrix = read_matrix(
            self._on_device(module), module, self._quantization.of(module).scheme, RANK_FILES, self._device
        )
        if matrix is None:
            return self._plain_product(module)
        tiled = all(size % _FP8_TILE == 0 for size in matrix.weight.shape)
        if matrix.scheme is FORMATS["fp8"] and tiled and has_fp8_products(self._device):
            return partial(fp8_product, matrix)
        values = self._kept_if_small(matrix.values_in_use)
        return lambda inputs: _quick_product(matrix.rounded_inputs(inputs), values())

    def cache_rounding(self, attention: str) -> Product:
        """What the KV cache makes of keys and values. TensorRT-LLM uses the larger of their scales for both."""
        if not (numbers := self._quantization.kv_scheme.numbers):
            return lambda keys_values: keys_values
        names = [f"{attention}.{name}" for name in CACHE_SCALES]
        scale = torch.stack([self.tensors[name].float().max() for name in names if name in self.tensors]).max()
        return lambda keys_values: codec_of(numbers).round(keys_values, scale)

    def _plain_product(self, module: str) -> Product:
        weight = self._on_device(module)[f"{module}.weight"].to(self._device)
        settings = self._quantization
        numbers = settings.scheme.weights if settings.rounded_at_load and settings.quantizes(module) else None
        if numbers is None or module == HEAD or self._stored_quantized:
            return partial(_widened_product, weight)
        # TensorRT-LLM takes each row's largest magnitude to the far end of the signed range.
        scale = scale_for(weight, 1, -1).float() / (numbers.largest + 1)
        values = self._kept_if_small(lambda: codec_of(numbers).round(weight.float(), scale))
        return lambda inputs: functional.linear(inputs, values())

    def _kept_if_small(self, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return cache(compute) if self._small else compute


def is_large(tensors: Mapping[str, Tensor]) -> bool:
    return sum(tensor.nbytes for tensor in tensors.values()) > _WIDEN_UP_TO_BYTES


class Linear:
    """Takes and gives float32, so that a difference from the source comes from the files."""

    def __init__(self, weights: Weights, name: str, summed_over: Group | None = None) -> None:
        # A Hugging Face checkpoint keeps queries, keys and values apart, each with scales of its own.
        parts = [name] if f"{name}.weight" in weights.tensors else [f"{name}.{part}_proj" for part in "qkv"]
        biases = [weights.tensors[f"{part}.bias"] for part in parts if f"{part}.bias" in weights.tensors]
        self._products = [weights.product(part) for part in parts]
        self._bias = torch.cat(biases) if biases else None
        self._dtype = weights.dtype
        self._summed_over = summed_over

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = within_range(inputs, self._dtype)
        outputs = joined((product(inputs) for product in self._products), -1)
        if self._summed_over:
            outputs = self._summed_over.sum(within_range(outputs, self._dtype))
        if self._bias is not None:
            outputs += self._bias
        return within_range(outputs, self._dtype)


def fp8_product(matrix: Matrix, inputs: Tensor) -> Tensor:
    """With the GPU's own FP8 arithmetic."""
    assert matrix.input_scale is not None
    if not len(inputs):
        return inputs.new_empty(0, len(matrix.weight))
    return torch._scaled_mm(
        as_fp8(inputs, matrix.input_scale).contiguous(),
        matrix.weight.view(torch.float8_e4m3fn).contiguous().T,
        scale_a=matrix.input_scale.reshape(()),
        scale_b=matrix.scale.reshape(()),
        out_dtype=torch.float32,
    )


def _quick_product(inputs: Tensor, weight: Tensor) -> Tensor:
    """TF32 is as fine as any type in which a server would multiply a quantized weight."""
    with quick_products():
        return functional.linear(inputs, weight)


def _widened_product(weight: Tensor, inputs: Tensor) -> Tensor:
    pieces = weight.split(_WIDEN_AT_ONCE // weight.shape[1])
    return joined((functional.linear(inputs, rows.float()) for rows in pieces), -1)
