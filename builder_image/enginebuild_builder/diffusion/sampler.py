"""DDPM sampling with classifier-free guidance, over whatever runs the DiT."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from enginebuild_api.resources.spec.diffusion import LATENT_CHANNELS, Diffusion

# An engine's interface, on CPU tensors: latents, timesteps and labels give the guided noise and its variance.
# The batch holds each image twice, first with its label and then with the label for no class.
Denoiser = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Step:
    inputs: tuple[Tensor, Tensor, Tensor]
    prediction: Tensor
    # Each image's latent after this step.
    latents: Tensor


def sample(denoise: Denoiser, model: Diffusion, labels: Sequence[int], steps: int, seed: int) -> Iterator[Step]:
    """The noise is drawn on CPU, so that every rank has the same."""
    from diffusers import DDPMScheduler

    scheduler = DDPMScheduler(variance_type="learned_range", clip_sample=False, timestep_spacing="linspace")
    scheduler.set_timesteps(steps)
    noise, count = torch.Generator().manual_seed(seed), len(labels)
    latents = torch.randn(count, LATENT_CHANNELS, model.latent_size, model.latent_size, generator=noise)
    label = torch.tensor([*labels, *[model.classes] * count])
    for timestep in scheduler.timesteps:
        inputs = torch.cat([latents, latents]), timestep.repeat(2 * count), label
        prediction = denoise(*inputs)
        latents = scheduler.step(prediction[:count], timestep, latents, generator=noise).prev_sample
        yield Step(inputs, prediction, latents)
