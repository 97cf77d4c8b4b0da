"""Diffusion transformers (DiT): conversion, the VAE decoder, sampling and validation."""
