"""How many weights a model has, by what splits and quantizes them."""

from dataclasses import dataclass

from enginebuild_api.models.shape import ModelShape


@dataclass(frozen=True)
class Parameters:
    """The first five are sums over the decoder's layers."""

    # With all of latent attention, linear attention and Mamba.
    query_and_output: int
    key_and_value: int
    # With the shared experts.
    mlp: int
    experts: int
    # Norms, biases and routers, which are never quantized.
    small: int
    # One table. The output layer is another, where there is one and it is not tied.
    embedding: int
    tables: int
    towers: int
    # The layers for multi-token prediction.
    mtp: int
    # The most that one layer has, without its routed experts.
    layer: int

    @property
    def linear(self) -> int:
        return self.query_and_output + self.key_and_value + self.mlp + self.experts

    @property
    def outside_layers(self) -> int:
        return self.embedding * self.tables + self.towers

    @property
    def total(self) -> int:
        return self.linear + self.small + self.outside_layers + self.mtp


def expert_weights(shape: ModelShape) -> int:
    """Of one routed expert."""
    return (shape.expert_input_size or shape.hidden_size) * shape.expert_size * (2 + shape.family.gated_mlp)


def count_parameters(shape: ModelShape) -> Parameters:
    """Exact for the native families. Others may have a few more norms and biases than this counts."""
    hidden, family = shape.hidden_size, shape.family
    query, key = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    key_and_value = 0 if shape.attention_weights else 2 * hidden * key
    attention = shape.attention_weights or 2 * hidden * query
    per_width = hidden * (2 + family.gated_mlp)
    plain_layers = shape.layers - shape.layers_without_mlp - shape.expert_layers
    plain = per_width * shape.intermediate_size if plain_layers else 0
    shared = per_width * shape.shared_expert_size + 2 * hidden * shape.expert_input_size
    residual = per_width * hidden * shape.residual_mlp
    experts, router = shape.experts * expert_weights(shape), shape.experts * hidden
    small = hidden * (family.norms + shape.residual_mlp)
    small += 2 * shape.head_size * family.head_norms
    small += (query + 2 * key) * shape.qkv_bias + hidden * shape.attention_output_bias
    small += (2 * shape.intermediate_size + hidden) * shape.mlp_bias
    # It is like the last layer, after a matrix that joins a hidden state and an embedding.
    mtp = 2 * hidden * hidden + attention + key_and_value + (experts + shared + router if experts else plain)
    return Parameters(
        query_and_output=shape.attention_layers * attention + shape.recurrent_layers * shape.recurrent_weights,
        key_and_value=shape.attention_layers * key_and_value,
        mlp=plain_layers * plain + shape.expert_layers * shared + shape.layers * residual,
        experts=shape.expert_layers * experts,
        small=shape.layers * small + shape.expert_layers * router + hidden,
        embedding=shape.vocab_size * hidden,
        tables=2 if shape.task == "generate" and not shape.tied_embeddings else 1,
        towers=shape.tower_weights,
        mtp=shape.mtp_layers * mtp,
        layer=max(attention + key_and_value, shape.recurrent_weights) + max(plain, shared + router) + residual + small,
    )
