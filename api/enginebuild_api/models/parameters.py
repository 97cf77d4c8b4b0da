"""How many weights a model has, by what splits and quantizes them."""

from dataclasses import dataclass

from enginebuild_api.models.shape import ModelShape


@dataclass(frozen=True)
class Parameters:
    """Each is a sum over all layers."""

    query_and_output: int
    key_and_value: int
    mlp: int
    # Norms, biases and routers, which are never quantized.
    small: int
    # One table. The output layer is another, unless it is tied.
    embedding: int
    tied: bool

    @property
    def linear(self) -> int:
        return self.query_and_output + self.key_and_value + self.mlp

    @property
    def total(self) -> int:
        return self.linear + self.small + self.embedding * (1 if self.tied else 2)


def count_parameters(shape: ModelShape) -> Parameters:
    """Exact for the native families. Others may have a few more norms and biases than this counts."""
    hidden, family = shape.hidden_size, shape.family
    query, key = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    expert_layers = shape.layers - shape.dense_layers if shape.experts else 0
    width = (shape.layers - expert_layers) * shape.intermediate_size
    width += expert_layers * (shape.experts * shape.expert_size + shape.shared_expert_size)
    width += shape.layers * hidden * shape.residual_mlp
    small = hidden * (family.norms + shape.residual_mlp)
    small += 2 * shape.head_size * family.head_norms
    small += (query + 2 * key) * shape.qkv_bias + hidden * shape.attention_output_bias
    small += (2 * shape.intermediate_size + hidden) * shape.mlp_bias
    # Latent attention makes its queries, keys and values through narrow matrices, which this leaves out.
    projections = (1, 0) if shape.latent_kv_size else (2, 2)
    return Parameters(
        query_and_output=shape.layers * hidden * query * projections[0],
        key_and_value=shape.layers * hidden * key * projections[1],
        mlp=hidden * width * (2 + family.gated_mlp),
        small=shape.layers * small + expert_layers * shape.experts * hidden + hidden,
        embedding=shape.vocab_size * hidden,
        tied=shape.tied_embeddings,
    )
