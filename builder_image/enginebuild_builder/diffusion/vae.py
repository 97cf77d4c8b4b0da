"""The VAE's decoder, in PyTorch and as ONNX."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import VAE
from enginebuild_api.resources.spec.diffusion import LATENT_CHANNELS

INPUT, OUTPUT = "input", "output"
# DiT is trained on the VAE's latents times this.
LATENT_SCALE = 0.18215
_OPSET = 17


class VaeDecoder(torch.nn.Module):
    """Unscaled latents give images with values from -1 to 1."""

    def __init__(self, folder: Path) -> None:
        from diffusers import AutoencoderKL

        super().__init__()
        try:
            # Without the low-memory path, a missing tensor is reported and not left on the meta device.
            self.vae, report = AutoencoderKL.from_pretrained(
                folder, local_files_only=True, low_cpu_mem_usage=False, output_loading_info=True
            )
            if missing := [name for name in report["missing_keys"] if not name.startswith(("encoder.", "quant_conv."))]:
                raise ValueError(f"{min(missing)} is missing")
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            message = f"its weights do not fit its config.json: {str(error)[:200]}."
            raise BuildError(Reason.SOURCE_CORRUPT, VAE, message, "Replace the files.") from None
        self.eval().requires_grad_(False)

    def forward(self, latents: Tensor) -> Tensor:
        images: Tensor = self.vae.decode(latents, return_dict=False)[0]
        return images


def export_onnx(decoder: VaeDecoder, latent_size: int, path: Path) -> None:
    """One file, in float32, for any batch size."""
    with warnings.catch_warnings():
        # The tracing exporter is the one that TensorRT-LLM's own example feeds to TensorRT. It warns at length.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            decoder,
            (torch.zeros(1, LATENT_CHANNELS, latent_size, latent_size),),
            str(path),
            opset_version=_OPSET,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: "batch"}, OUTPUT: {0: "batch"}},
            dynamo=False,
        )


def run_onnx(path: Path, latents: Tensor) -> Tensor:
    """With the onnx package's own evaluator, which shares nothing with the exporter."""
    from onnx.reference import ReferenceEvaluator

    (images,) = ReferenceEvaluator(str(path)).run([OUTPUT], {INPUT: latents.float().cpu().numpy()})
    return torch.tensor(images)
