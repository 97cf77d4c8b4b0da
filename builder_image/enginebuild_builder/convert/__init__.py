"""Hugging Face weights to a TensorRT-LLM checkpoint, streamed and without torch.

`plan` says what each shard holds, `blocks` reads it, `writer` stores it, and `shard` joins the three.
"""
