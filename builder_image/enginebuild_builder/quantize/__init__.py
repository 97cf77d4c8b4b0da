"""Hugging Face weights to a quantized checkpoint.

`layerwise` leads: `layers` brings one decoder layer at a time to the device, `ranges` measures its inputs on the
`batches`, `recipes` has ModelOpt quantize it, and `hf_writer` or `rank_writer` stores it. `whole_model` is for the
models that cannot be taken apart in that way.
"""
