"""What follows from spec.diffusion: the model's shape, and the files that only a DiT's artifact has."""

from enginebuild_api.shape import ModelShape
from enginebuild_api.spec.diffusion import Diffusion

ARCHITECTURE = "DiT"
VAE_ONNX_NAME = "vae_decoder.onnx"
VAE_PLAN_NAME = "vae_decoder.plan"
SAMPLE_NAME = "sample.png"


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
