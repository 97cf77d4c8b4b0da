"""A tiny random DiT and VAE. The DiT is diffusers' own, saved under the original's names, so it is also the oracle."""

from pathlib import Path

import torch

SHAPE = {"imageSize": 64, "hiddenSize": 32, "layers": 2, "heads": 4, "classes": 10}
DIFFUSION = SHAPE | {"vae": {"volume": {"claimName": "models", "path": "vae"}}}
SPEC = {"dtype": "float16", "diffusion": DIFFUSION, "validation": {"images": {"steps": 4}}}


def make_oracle():
    from diffusers import DiTTransformer2DModel

    torch.manual_seed(0)
    model = DiTTransformer2DModel(
        num_attention_heads=4,
        attention_head_dim=8,
        out_channels=8,
        num_layers=2,
        sample_size=8,
        num_embeds_ada_norm=10,
        norm_eps=1e-6,
    )
    # diffusers copies the one embedding of time and label into each block, and spaces its frequencies differently.
    embedding = model.transformer_blocks[0].norm1.emb
    embedding.time_proj.downscale_freq_shift = 0
    for block in model.transformer_blocks:
        block.norm1.emb = embedding
        # Wide enough that attention is far from uniform.
        block.attn1.to_q.weight.data *= 4
    return model.eval().requires_grad_(False)


def original_tensors(oracle):
    embedding = oracle.transformer_blocks[0].norm1.emb
    modules = {
        "x_embedder.proj": oracle.pos_embed.proj,
        "t_embedder.mlp.0": embedding.timestep_embedder.linear_1,
        "t_embedder.mlp.2": embedding.timestep_embedder.linear_2,
        "y_embedder.embedding_table": embedding.class_embedder.embedding_table,
        "final_layer.adaLN_modulation.1": oracle.proj_out_1,
        "final_layer.linear": oracle.proj_out_2,
    }
    tensors = {"pos_embed": oracle.pos_embed.pos_embed}
    for index, block in enumerate(oracle.transformer_blocks):
        name, attention = f"blocks.{index}", block.attn1
        modules |= {
            f"{name}.attn.proj": attention.to_out[0],
            f"{name}.mlp.fc1": block.ff.net[0].proj,
            f"{name}.mlp.fc2": block.ff.net[2],
            f"{name}.adaLN_modulation.1": block.norm1.linear,
        }
        for kind in ("weight", "bias"):
            parts = [getattr(part, kind) for part in (attention.to_q, attention.to_k, attention.to_v)]
            tensors[f"{name}.attn.qkv.{kind}"] = torch.cat(parts)
    for name, module in modules.items():
        tensors |= {f"{name}.{kind}": tensor.clone() for kind, tensor in module.state_dict().items()}
    return tensors


def write_sources(folder):
    """Writes model/dit.pt and vae/. Returns the oracle."""
    from diffusers import AutoencoderKL

    oracle = make_oracle()
    Path(folder, "model").mkdir()
    torch.save(original_tensors(oracle), Path(folder, "model", "dit.pt"))
    AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[8] * 4,
        norm_num_groups=2,
    ).save_pretrained(Path(folder, "vae"))
    return oracle
