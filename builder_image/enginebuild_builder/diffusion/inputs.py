"""A DiT's checkpoint, and its VAE in diffusers' format. Checking them takes torch, which other builds never import."""

from functools import partial
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.dit import dit_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.resources.spec import MODEL, VAE
from enginebuild_api.resources.spec.diffusion import LATENT_CHANNELS, VAE_STRIDE, Diffusion
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.inputs.sources import Sources
from enginebuild_builder.inputs.sources.base import OpenSource

_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
_VAE_CONFIG = "config.json"
# In the order that diffusers tries them.
_VAE_WEIGHTS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")


def open_diffusion(sources: Sources, model: Diffusion) -> tuple[Facts, dict[str, Input]]:
    dit, vae, fp8 = sources.open(MODEL), sources.open(VAE), sources.request.spec.quantization.format == "fp8"

    def check_dit(folder: Path) -> None:
        from enginebuild_builder.diffusion.source import read_dit

        read_dit(folder / _dit_files(dit, model)[0], model, fp8)

    return Facts(shape=dit_shape(model)), {
        MODEL: SourceFiles(dit, partial(_dit_files, model=model), check_dit),
        VAE: SourceFiles(vae, _vae_files, partial(_check_vae, vae)),
    }


def _dit_files(source: OpenSource, model: Diffusion) -> list[str]:
    names = [name for name in source.names() if name.endswith(_SUFFIXES) and "/" not in name]
    if model.checkpoint_file and model.checkpoint_file in source.names():
        return [model.checkpoint_file]
    if len(names) == 1 and not model.checkpoint_file:
        return names
    field, holds = "spec.diffusion.checkpointFile", f"The source holds {source.sample_names()}."
    if model.checkpoint_file:
        raise BuildError(Reason.SOURCE_NOT_FOUND, field, f"there is no {model.checkpoint_file}. {holds}")
    if names:
        raise BuildError(Reason.INVALID_SPEC, field, f"name the one to read. {holds}")
    message = f"there is no .pt or .safetensors file of the original DiT. {holds}"
    raise BuildError(Reason.SOURCE_NOT_FOUND, source.field, message)


def _vae_files(source: OpenSource) -> list[str]:
    config = source.read_json(_VAE_CONFIG)
    blocks = config.get("block_out_channels")
    # Each block but the last doubles the side.
    stride = 2 ** (len(blocks) - 1) if isinstance(blocks, list) else None
    found = config.get("_class_name"), config.get("latent_channels", LATENT_CHANNELS), config.get("out_channels", 3)
    if found != ("AutoencoderKL", LATENT_CHANNELS, 3) or stride != VAE_STRIDE:
        raise BuildError(
            Reason.UNSUPPORTED_MODEL,
            source.field,
            f"a DiT needs an AutoencoderKL that turns {LATENT_CHANNELS} latent channels into RGB {VAE_STRIDE} times "
            "as wide.",
            "Use the VAE that the model was trained with.",
        )
    if weights := [name for name in _VAE_WEIGHTS if name in source.names()]:
        return [_VAE_CONFIG, weights[0]]
    message = f"there is no {_VAE_WEIGHTS[0]}."
    raise BuildError(Reason.SOURCE_NOT_FOUND, source.field, message, "Save the VAE with diffusers' save_pretrained().")


def _check_vae(source: OpenSource, folder: Path) -> None:
    from enginebuild_builder.diffusion.source import read_tensors

    name = _vae_files(source)[1]
    if "decoder.conv_out.weight" not in read_tensors(folder / name, VAE):
        raise BuildError(Reason.SOURCE_CORRUPT, VAE, f"{name} holds no decoder.", "Use the whole VAE.")
