"""What follows from spec.diffusion: the model's shape and its memory."""

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec.diffusion import Diffusion

ARCHITECTURE = "DiT"

# Three of the decoder's largest tensors, which have 256 channels at the image's size.
_VAE_VALUES_PER_PIXEL = 3 * 256


def vae_bytes(model: Diffusion) -> int:
    """What decoding one image in float32 takes, as the export and validation do. An estimate."""
    return 4 * _VAE_VALUES_PER_PIXEL * model.image_size**2


def working_bytes(model: Diffusion, batch: int, ranks: int) -> int:
    """What running both plans at their largest batch takes on a GPU, beside the weights. An estimate."""
    # Guidance doubles the batch, and unfused attention holds its float16 scores twice.
    attention = 2 * batch * model.heads * model.patches**2 * 2 * 2 // ranks
    return attention + model.vae_batch_size * vae_bytes(model) // 2


def dit_shape(model: Diffusion) -> ModelShape:
    """Patches stand for positions, and labels for the vocabulary."""
    return ModelShape(
        architecture=ARCHITECTURE,
        layers=model.layers,
        hidden_size=model.hidden_size,
        heads=model.heads,
        kv_heads=model.heads,
        head_size=model.hidden_size // model.heads,
        intermediate_size=model.mlp_size,
        vocab_size=model.classes + 1,
        max_positions=model.patches,
        activation="gelu",
    )
