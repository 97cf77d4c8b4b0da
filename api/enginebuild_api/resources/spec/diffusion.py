"""A diffusion transformer (DiT). Its checkpoint has no config.json, so the spec states its shape."""

from typing import Annotated, ClassVar

from pydantic import Field

from enginebuild_api.records import CrossFieldRule, Input
from enginebuild_api.resources.spec.sources import HuggingFaceSource, Source

DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"
LATENT_CHANNELS = 4
# Pixels per latent, along each side.
VAE_STRIDE = 8


class Diffusion(Input):
    checkpoint_file: str | None = Field(
        None,
        min_length=1,
        max_length=255,
        description="The .pt or .safetensors file to read, where the model's source holds several.",
    )
    image_size: int = Field(512, ge=8, le=4096, description="Side of the image, in pixels.")
    patch_size: int = Field(2, ge=1, le=64, description="Side of a patch, in latents: the 2 of DiT-XL/2.")
    hidden_size: int = Field(1152, ge=1, le=65536, description="Width of the transformer.")
    layers: int = Field(28, ge=1, le=1024, description="Blocks of the transformer.")
    heads: int = Field(16, ge=1, le=1024, description="Attention heads.")
    mlp_ratio: float = Field(4.0, ge=1, le=64, description="Width of a block's MLP, over hiddenSize.")
    classes: int = Field(1000, ge=1, le=1 << 24, description="Class labels, without the one for no class.")
    guidance_scale: float = Field(
        4.0, ge=1, le=100, description="Strength of classifier-free guidance. It is built into the artifact."
    )
    vae: Source | None = Field(
        None, description=f"The AutoencoderKL that turns latents into images. Unset, {DEFAULT_VAE} on the Hub."
    )
    vae_batch_size: int = Field(8, ge=1, le=1024, description="Images in one batch of the VAE decoder's plan.")

    rules: ClassVar = (
        CrossFieldRule(
            cel=f"self.imageSize % ({VAE_STRIDE} * self.patchSize) == 0",
            holds=lambda model: model.image_size % (VAE_STRIDE * model.patch_size) == 0,
            message=f"must be a multiple of {VAE_STRIDE} x patchSize",
            field="imageSize",
        ),
        CrossFieldRule(
            cel="self.hiddenSize % self.heads == 0",
            holds=lambda model: model.hidden_size % model.heads == 0,
            message="must divide hiddenSize",
            field="heads",
        ),
    )

    @property
    def latent_size(self) -> int:
        return self.image_size // VAE_STRIDE

    @property
    def patches(self) -> int:
        return (self.latent_size // self.patch_size) ** 2

    @property
    def mlp_size(self) -> int:
        return int(self.hidden_size * self.mlp_ratio)

    @property
    def vae_source(self) -> Source:
        return self.vae or Source(hugging_face=HuggingFaceSource(repo=DEFAULT_VAE))


class Images(Input):
    labels: list[Annotated[int, Field(ge=0, le=1 << 24)]] | None = Field(
        None,
        min_length=1,
        max_length=64,
        description="The class of each image. They are sampled in one batch. Unset, two, or one if the batch is one.",
    )
    steps: int = Field(50, ge=2, le=1000, description="Denoising steps.")
    seed: int = Field(0, ge=0, le=(1 << 31) - 1, description="Seed of the noise.")
    max_error: float | None = Field(
        None,
        ge=0,
        le=1000,
        description="Bound on the relative error of the artifact's prediction against the source's. "
        "Unset, it is 0.03, or 0.15 for bfloat16 and 0.3 for fp8.",
    )
