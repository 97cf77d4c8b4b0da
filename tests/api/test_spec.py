from hypothesis import assume, given
from hypothesis import strategies as st

from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.spec.limits import Limits
from tests.support.cli import resource

lengths = st.none() | st.integers(2, 200_000)


@given(lengths, lengths, st.integers(1, 256), st.integers(2, 200_000))
def test_explicit_limits_keep_what_was_asked_and_agree_with_each_other(input_len, seq_len, batch, positions):
    assume(not (input_len and seq_len and input_len > seq_len))
    limits = Limits(max_input_len=input_len, max_seq_len=seq_len, max_batch_size=batch).explicit(positions)
    assert (input_len or limits.max_input_len, seq_len or limits.max_seq_len) == (
        limits.max_input_len,
        limits.max_seq_len,
    )
    assert limits.max_input_len <= limits.max_seq_len
    assert limits.max_input_len <= limits.max_num_tokens <= batch * limits.max_seq_len


def test_a_long_context_model_does_not_pass_on_its_positions():
    assert Limits().explicit(131072).max_seq_len == 8192


@given(st.integers(1, 16), st.integers(1, 8), st.integers(1, 8))
def test_pods_hold_exactly_the_gpus_that_ranks_use(tensor, pipeline, per_node):
    gpu, parallelism = {"product": "L4", "perNode": per_node}, {"tensor": tensor, "pipeline": pipeline}
    spec = parse_build(resource(gpu=gpu, parallelism=parallelism)).spec
    assert spec.gpus == tensor * pipeline
    assert spec.ranks_per_pod <= per_node
    assert spec.gpus % spec.ranks_per_pod == 0
