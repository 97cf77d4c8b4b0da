"""What one rank holds while a model goes through it a layer at a time. None of it grows with the number of layers."""

from dataclasses import dataclass
from functools import cached_property

from enginebuild_api.hardware.gpus import GIB, look_up
from enginebuild_api.models.parameters import Parameters, count_parameters, expert_weights
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.validation import LEAST_ROWS

FLOAT32 = 4
# The next one is prefetched.
LAYERS_HELD = 2
# How many values are read at once where tensors are many, as experts are.
GROUP_VALUES = 1 << 27
# Of such a group in float32: the one in use, the next, and what is made of them.
GROUP_COPIES = 6
BATCH_TOKENS = 8192
# In one step of scoring, however many are scored in all.
SCORED_POSITIONS = 3500
# Of the logits in float32: a row's, and the pieces that are being compared.
SCORED_LOGITS = 3072
# With the default validation.tokens, rows are cut here, and most prompts are shorter.
SCORED_LENGTH = 1024
# Of a token's hidden state, between the layers and between the groups of experts.
STATE_COPIES = 3
STATE_COPIES_WITH_EXPERTS = 6
# Of the GPU's memory. Further calibration tokens wait on the host.
STATES_SHARE = 0.25
# Within a layer: of the hidden state, and of the MLP's inner values.
HIDDEN_COPIES = 6
INNER_COPIES = 4
# Of eager attention's scores, in float32.
SCORE_COPIES = 3
# Of the largest matrix in float32, while it is rounded or compared.
MATRIX_COPIES = 6
# The most tokens of each of a layer's inputs that a rank keeps for GPTQ.
GPTQ_TOKENS = 32768
# Of the largest joined matrix, or of a group of experts, in float32, while GPTQ rounds it.
GPTQ_COPIES = 8
# While format auto measures: the tokens whose hidden states it holds, and those whose logits it compares at once.
MEASURED_TOKENS = 32768
COMPARED_TOKENS = 2048
COMPARED_COPIES = 4
# What the allocator keeps beyond the live tensors.
SLACK = 1.15


@dataclass(frozen=True)
class Streaming:
    """The figures are bytes on the rank's device, which on CPU is the host."""

    spec: EngineBuildSpec
    shape: ModelShape
    # The bytes of a value while calibration rows run.
    value_bytes: int

    @property
    def peak(self) -> int:
        quantizing = max(self._quantizing, self._measuring) if self.spec.quantization.enabled else 0
        return int(SLACK * max(quantizing, 0 if self.spec.validation.skip else self._scoring))

    @property
    def least(self) -> int:
        """What no setting makes smaller: the tensors outside the layers, and one layer."""
        weights = self._count.outside_layers - self._count.towers + self._count.layer
        calibrating = self.value_bytes * self.spec.calibrated
        return weights * (calibrating if self.spec.validation.skip else FLOAT32)

    @property
    def beside_shard(self) -> int:
        """What validation needs on a device that holds its rank file whole."""
        return int(SLACK * max(self._matrix_copies // self.spec.parallelism.tensor, self._logits))

    @property
    def waiting_on_host(self) -> int:
        """Calibration tokens that a GPU has no room for. Where its size is not known, they count on both sides."""
        return self._states - (self._states_on_device if self._room else 0) if self.spec.gpus else 0

    @cached_property
    def _count(self) -> Parameters:
        return count_parameters(self.shape)

    @property
    def _quantizing(self) -> int:
        length = self.spec.quantization.calibration.max_length
        batch = self._activations(min(self._tokens, max(BATCH_TOKENS, length)), length, self.value_bytes)
        rounding = self._gptq if self.spec.uses_gptq else self._matrix_copies
        return self._weights(self.value_bytes) + self._states_on_device + batch + rounding

    @property
    def _gptq(self) -> int:
        """A sample of each of the layer's inputs, and the copies that rounding makes."""
        shape, asked = self.shape, self.spec.quantization.calibration
        tokens = min(asked.samples * min(asked.max_length, shape.max_positions), GPTQ_TOKENS)
        dense = max(shape.plain_mlp_size, shape.shared_expert_size)
        inputs = 3 * shape.hidden_size + max(dense, shape.hidden_size if shape.experts else 0)
        joined = max((1 + shape.family.gated_mlp) * dense, (shape.heads + 2 * shape.kv_heads) * shape.head_size)
        largest = max(shape.hidden_size * joined, shape.recurrent_weights, self._expert_group)
        return tokens * inputs * self.value_bytes + GPTQ_COPIES * FLOAT32 * largest

    @property
    def _measuring(self) -> int:
        """For format auto, which holds a candidate's layers beside the source's."""
        if not self.spec.quantization.is_auto:
            return 0
        values = LAYERS_HELD * self._count.layer + STATE_COPIES * MEASURED_TOKENS * self.shape.hidden_size
        values += COMPARED_COPIES * COMPARED_TOKENS * self.shape.vocab_size
        # The model that was calibrated is still there.
        return self._weights(FLOAT32) + FLOAT32 * values + self.value_bytes * self._count.outside_layers

    @property
    def _expert_group(self) -> int:
        """The weights of the experts that are read at once."""
        expert = expert_weights(self.shape)
        return min(self.shape.experts * expert, max(GROUP_VALUES, expert))

    @property
    def _scoring(self) -> int:
        row = min(self.spec.scored_tokens // LEAST_ROWS, self.spec.longest_scored_row(self.shape.max_positions))
        batch = self._activations(SCORED_POSITIONS, max(SCORED_LENGTH, row), FLOAT32)
        return self._weights(FLOAT32) + batch + max(self._matrix_copies, self._logits)

    def _weights(self, size: int) -> int:
        experts = GROUP_COPIES * FLOAT32 * self._expert_group
        return size * (self._count.outside_layers + LAYERS_HELD * self._count.layer) + experts

    def _activations(self, tokens: int, length: int, size: int) -> int:
        shape = self.shape
        routed = shape.experts_per_token * (shape.expert_input_size or shape.hidden_size)
        inner = max(self._width, shape.heads * shape.head_size, shape.recurrent_weights // shape.hidden_size)
        values = HIDDEN_COPIES * shape.hidden_size + INNER_COPIES * inner + 2 * routed
        # Without their own kernels, recurrent layers hold as much for each head.
        eager = shape.family.eager_attention or shape.latent_kv_size or shape.recurrent_layers or shape.own_code
        scores = SCORE_COPIES * FLOAT32 * shape.heads * min(length, shape.max_positions) if eager else 0
        return tokens * (size * values + scores)

    @property
    def _width(self) -> int:
        """Of the widest MLP."""
        return max(self.shape.plain_mlp_size, self.shape.expert_size, self.shape.shared_expert_size)

    @property
    def _matrix_copies(self) -> int:
        shape = self.shape
        largest = max(shape.hidden_size * max(self._width, shape.heads * shape.head_size), shape.recurrent_weights)
        return MATRIX_COPIES * FLOAT32 * largest

    @property
    def _logits(self) -> int:
        """With the source's head, which makes its logits while the artifact runs."""
        rows = SCORED_LOGITS + self.shape.hidden_size
        return FLOAT32 * rows * self.shape.vocab_size * (self.shape.task == "generate")

    @property
    def _tokens(self) -> int:
        """This rank's share of the calibration tokens."""
        asked = self.spec.quantization
        rows = -(-asked.calibration.samples // self.spec.ranks)
        return rows * min(asked.calibration.max_length, self.shape.max_positions) * self.spec.calibrated

    @property
    def _states(self) -> int:
        copies = STATE_COPIES_WITH_EXPERTS if self.shape.experts else STATE_COPIES
        return self._tokens * copies * self.shape.hidden_size * self.value_bytes

    @property
    def _states_on_device(self) -> int:
        return min(self._states, int(STATES_SHARE * self._room)) if self._room else self._states

    @property
    def _room(self) -> int | None:
        gpu, limit = look_up(self.spec.gpu.product), self.spec.gpu.memory_limit_gib
        known = [size for size in (gpu and gpu.memory_bytes, limit and limit * GIB) if size]
        return min(known) if known and self.spec.gpus else None
