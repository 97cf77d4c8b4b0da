"""Hugging Face weights to a quantized checkpoint.

`model` loads the source, and `layerwise` leads from there: `layers` brings one decoder layer at a time to the device,
`ranges` measures its inputs on the `batches`, `recipes` has ModelOpt quantize it, and `hf_writer` or `rank_writer`
stores it, the first with `smoothing` and `exclusions` as its loader needs them. A `conveyor` in each direction moves
tensors meanwhile. `whole_model` is for the models that cannot be taken apart in that way.
"""
