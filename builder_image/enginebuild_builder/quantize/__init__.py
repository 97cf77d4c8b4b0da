"""Hugging Face weights to a quantized checkpoint, in three steps that do not call each other.

`observer` measures a layer's inputs, `chooser` picks scales and codes, and `hf_writer` or `rank_writer` stores them.
`layerwise` takes each layer through the three.
"""
