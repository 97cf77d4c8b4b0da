"""A DiT's parts in one process: reading it, the reference network, FP8 and the VAE's export."""

import argparse
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.diffusion import Diffusion
from enginebuild_api.resources.spec.quantization import Calibration
from enginebuild_builder.diffusion.checkpoint import make_shard
from enginebuild_builder.diffusion.fp8 import input_ranges, quantized
from enginebuild_builder.diffusion.images import check_images
from enginebuild_builder.diffusion.network import ReferenceDiT
from enginebuild_builder.diffusion.sampler import sample
from enginebuild_builder.diffusion.source import read_dit
from enginebuild_builder.diffusion.tensors import FP8_TYPE, parameters
from enginebuild_builder.diffusion.vae import VaeDecoder, export_onnx
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system import machine
from tests.support.cli import resource
from tests.support.dit import DIFFUSION, SHAPE, SPEC, make_oracle, original_tensors, write_sources

MODEL, CPU = Diffusion.model_validate(SHAPE), torch.device("cpu")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dit")
    write_sources(folder)
    return folder


@pytest.fixture
def folder(sources, tmp_path):
    return shutil.copytree(sources, tmp_path / "models")


@pytest.fixture
def whole(sources):
    return read_dit(sources / "model" / "dit.pt", MODEL, fp8_wanted=False)


def prepared(folder, **fields):
    spec = EngineBuildSpec.model_validate(resource(**SPEC | fields)["spec"])
    workspace, volumes = str(folder.parent / "workspace"), {"models": str(folder)}
    request = BuildRequest(run_id="test", spec=spec, workspace=workspace, workspace_uri="file:///", volumes=volumes)
    return prepare(request, lambda _: None)[0]


def test_the_reference_predicts_what_diffusers_does_with_guidance(whole):
    latent, label = torch.randn(2, 4, 8, 8).repeat(2, 1, 1, 1), torch.tensor([3, 7, 10, 10])
    timestep = torch.tensor([999, 20, 999, 20])
    expected = make_oracle()(latent, timestep, label).sample
    expected[:, :3] = torch.lerp(expected[2:, :3], expected[:2, :3], 4.0).repeat(2, 1, 1, 1)
    torch.testing.assert_close(ReferenceDiT(MODEL, whole, CPU)(latent, timestep, label), expected, atol=1e-4, rtol=0)


def test_the_sampler_finds_the_one_image_of_a_perfect_model():
    target, signal = torch.randn(1, 4, 8, 8), torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000), 0)

    def perfect(latent, timestep, label):
        assert label.tolist() == [3, 10]
        share = signal[timestep].view(-1, 1, 1, 1)
        return torch.cat([(latent - share.sqrt() * target) / (1 - share).sqrt(), torch.zeros_like(latent)], dim=1)

    steps = list(sample(perfect, MODEL, [3], 10, seed=0))
    assert [int(step.inputs[1][0]) for step in (steps[0], steps[-1])] == [999, 0]
    torch.testing.assert_close(steps[-1].latents, target, atol=1e-3, rtol=0)


def test_the_onnx_decoder_gives_pytorchs_images_at_any_batch(sources, tmp_path):
    # Only after torch, which needs a newer C++ library than the one that this would load.
    import onnxruntime
    from diffusers import AutoencoderKL

    export_onnx(VaeDecoder(sources / "vae"), 8, tmp_path / "vae.onnx")
    session, vae = onnxruntime.InferenceSession(tmp_path / "vae.onnx"), AutoencoderKL.from_pretrained(sources / "vae")
    for latents in (torch.randn(1, 4, 8, 8), torch.randn(3, 4, 8, 8) * 5):
        (images,) = session.run(["output"], {"input": latents.numpy()})
        torch.testing.assert_close(torch.from_numpy(images), vae.decode(latents).sample, atol=1e-4, rtol=0)


def test_a_vae_with_a_tensor_missing_is_not_filled_with_random_weights(folder):
    path = folder / "vae" / "diffusion_pytorch_model.safetensors"
    save_file({name: each.clone() for name, each in load_file(path).items() if name != "decoder.conv_in.bias"}, path)
    with pytest.raises(BuildError, match=r"decoder\.conv_in\.bias is missing"):
        VaeDecoder(folder / "vae")


def test_a_pickled_vae_with_the_older_attention_names_decodes_the_same(sources, folder):
    """Stability's own VAEs have these names."""
    path = folder / "vae" / "diffusion_pytorch_model.safetensors"
    tensors = load_file(path)
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        tensors = {name.replace(new, old): tensor for name, tensor in tensors.items()}
    torch.save(tensors, path.with_suffix(".bin"))
    path.unlink()
    latents = torch.randn(1, 4, 8, 8)
    assert prepared(folder).outcome == "Prepared"
    assert torch.equal(VaeDecoder(folder / "vae")(latents), VaeDecoder(sources / "vae")(latents))


def test_a_checkpoint_that_is_already_fp8_keeps_its_numbers(whole, tmp_path):
    fp8 = quantized(whole, input_ranges(MODEL, whole, Calibration(samples=4), CPU))
    stored = {each.source_name: fp8[each.name] for each in parameters(MODEL, fp8=True)}
    path = tmp_path / "fp8.pt"
    torch.save({name: each.view(torch.int8) if each.dtype is FP8_TYPE else each for name, each in stored.items()}, path)
    found, expected = (make_shard(MODEL, each, "float16", 2, 1) for each in (read_dit(path, MODEL, True), fp8))
    assert found["blocks.0.attn.qkv.weight"].dtype is FP8_TYPE
    assert all(torch.equal(found[name].float(), tensor.float()) for name, tensor in expected.items())
    with pytest.raises(BuildError, match="already FP8"):
        read_dit(path, MODEL, fp8_wanted=False)


@pytest.mark.parametrize(("value", "says"), [(1e6, "beyond float16"), (torch.nan, "NaN")])
def test_weights_that_cannot_be_stored_are_refused(whole, value, says):
    with pytest.raises(BuildError, match=says):
        make_shard(MODEL, whole | {"x_embedder.proj.bias": torch.full([32], value)}, "float16", 1, 0)


def test_safetensors_and_a_training_checkpoint_read_as_the_plain_file(whole, tmp_path):
    tensors = original_tensors(make_oracle())
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, tmp_path / "dit.safetensors")
    torch.save({"model": {}, "ema": tensors, "args": argparse.Namespace(epochs=1)}, tmp_path / "run.pt")
    for name in ("dit.safetensors", "run.pt"):
        torch.testing.assert_close(read_dit(tmp_path / name, MODEL, False), whole, atol=0, rtol=0)


def test_pickled_code_is_not_run(folder):
    class Touches:
        def __reduce__(self):
            return Path.touch, (folder / "ran",)

    torch.save({"pos_embed": Touches()}, folder / "model" / "dit.pt")
    failure = prepared(folder).failure
    assert (failure.reason, "pickled code" in failure.text()) == ("SourceCorrupt", True)
    assert not (folder / "ran").exists()


def rewrite(change):
    def damage(folder):
        tensors = original_tensors(make_oracle())
        change(tensors)
        torch.save(tensors, folder / "model" / "dit.pt")

    return damage


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:2000])


def other_vae(folder):
    path = folder / "vae" / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"latent_channels": 16}))


@pytest.mark.parametrize(
    ("damage", "reason", "says"),
    [
        (truncate("model/dit.pt"), "SourceCorrupt", "cannot read dit.pt"),
        (truncate("vae/diffusion_pytorch_model.safetensors"), "SourceCorrupt", "spec.diffusion.vae"),
        (other_vae, "UnsupportedModel", "4 latent channels"),
        (rewrite(lambda tensors: tensors.pop("blocks.1.mlp.fc2.bias")), "SourceCorrupt", "fc2.bias in dit.pt"),
        (rewrite(lambda tensors: tensors.pop("pos_embed")), "UnsupportedModel", "is not a DiT"),
        (rewrite(lambda tensors: tensors.update(extra=torch.ones(1))), "UnsupportedModel", "no place for extra"),
        (lambda folder: (folder / "model" / "b.pt").touch(), "InvalidSpec", "checkpointFile"),
        (lambda folder: (folder / "model" / "dit.pt").unlink(), "SourceNotFound", "no .pt or .safetensors"),
    ],
)
def test_prepare_refuses_files_that_a_stage_could_not_use(folder, damage, reason, says):
    damage(folder)
    failure = prepared(folder).failure
    assert failure.reason == reason
    assert says in failure.text()


def test_prepare_says_what_the_spec_should_state(folder):
    failure = prepared(folder, diffusion=DIFFUSION | {"imageSize": 128, "mlpRatio": 2}).failure
    assert "Set imageSize to 64, not 128; mlpRatio to 4.0, not 2.0." in failure.text()


def test_checkpoint_file_chooses_among_several(folder):
    (folder / "model" / "another.pt").touch()
    assert prepared(folder, diffusion=DIFFUSION | {"checkpointFile": "dit.pt"}).outcome == "Prepared"


def test_a_missing_library_ends_the_build_in_prepare(folder, monkeypatch):
    monkeypatch.setattr(machine, "library_version", lambda name: None if name == "diffusers" else "1")
    assert "needs diffusers" in prepared(folder).failure.text()


@pytest.mark.parametrize(("fill", "result"), [(None, "Passed"), (-1, "Failed"), (torch.nan, "Failed")])
def test_one_flat_or_broken_image_fails_the_batch(fill, result):
    images = torch.randn(2, 3, 8, 8)
    if fill is not None:
        images[1] = fill
    assert check_images(images).result == result
