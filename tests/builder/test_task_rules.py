"""The rules inside the task checks, without MPI."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.resources.spec.validation import Sampling
from enginebuild_builder.checkpoint.engine_config import model_windows
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.modeling.search import Search
from enginebuild_builder.modeling.serving import Capacity
from enginebuild_builder.validate.output import malformed
from enginebuild_builder.validate.source_results import SourceResults
from enginebuild_builder.validate.tasks.agreement import Judge
from enginebuild_builder.validate.tasks.degenerate import loop_start
from enginebuild_builder.validate.tasks.oracle import Oracle
from enginebuild_builder.validate.tasks.rouge import rouge1
from enginebuild_builder.validate.tasks.samples import Sample
from enginebuild_builder.validate.tolerances import Tolerances
from tests.stand_in import GPU_PRODUCT
from tests.support.models import write_model
from tests.support.tasks import prepare_in
from tests.support.validation import job_for

tokens = st.lists(st.integers(0, 99), unique=True, max_size=12)
sizes = st.integers(1, 300)
# The next token's logits depend on the last one alone, so the best sequences can be worked out.
TABLE = torch.randn(12, 12, generator=torch.Generator().manual_seed(0))


class TableOracle:
    def logits(self, sequences, rows, adapter, window):
        return [TABLE[sequence[-count:]] for sequence, count in zip(sequences, rows, strict=True)]


def decode(request):
    search, last = Search(request), [prompt[-1] for prompt in request.prompts]
    for _ in range(request.new_tokens):
        last = [token for _, token in search.advance([TABLE[[token]] for token in last])]
    return search.generations()


@given(tokens, st.lists(st.integers(100, 199), unique=True, min_size=1, max_size=4))
def test_a_loop_is_found_where_it_starts(before, loop):
    assert loop_start(before) is None
    assert loop_start(before + loop * 12) == len(before)


@given(sizes, st.integers(2, 300), sizes, sizes)
def test_a_prompt_and_its_output_fit(prompt, sequence, most, asked):
    longest, new_tokens = Capacity(1, 1, prompt, sequence, most).fit(asked)
    assert 1 <= longest <= min(prompt, sequence - new_tokens)
    assert 1 <= new_tokens <= min(most, asked)


@given(st.text("abcAB12 .,_-\n"), st.text("abcAB12 .,_-\n"))
def test_rouge_is_the_packages_own_on_ascii(one, other):
    own = RougeScorer(["rouge1"]).score(one, other)["rouge1"].fmeasure
    assert rouge1([one], [other]) == pytest.approx(100 if one == other else 100 * own)


def test_rouge_counts_words_of_other_scripts():
    assert rouge1(["비 오는 날 음식", "今天下雨"], ["비 오는 밤 노래", "明天下雪"]) == 50


def test_enough_beams_find_the_most_likely_sequence():
    steps = TABLE.log_softmax(-1)
    best = divmod(int((steps[3][:, None] + steps).argmax()), 12)
    assert decode(Request([[0], [3]], 2, beams=12))[1].tokens == list(best)


def test_beams_must_differ():
    assert malformed(Request([[0]], 1, beams=2), [Generation([1], None, [[1]])], 12) == [
        "prompt 1 got 1 of 2 different beams"
    ]


@pytest.mark.parametrize(
    ("drawn", "result"),
    [
        (Sampling(top_k=4, top_p=0.9), "Passed"),
        (Sampling(top_k=12, top_p=1, temperature=10), "Failed"),
        (None, "Failed"),
    ],
    ids=["as asked", "too widely", "greedily"],
)
def test_sampled_tokens_are_held_to_the_settings(drawn, result):
    (generation,) = decode(Request([[0]], 64, sampling=drawn))
    sample = Sample(Request([[0]], 64, sampling=Sampling(top_k=4, top_p=0.9)), 0, generation)
    assert Judge(TableOracle(), Tolerances(0.01, 0.95, 1.1, 0.1)).compare("sampling", [sample], "").result == result


@pytest.mark.parametrize(
    ("validation", "field"),
    [({"rouge": {"against": "summaries"}}, "spec.validation.rouge.against"), ({"beams": 2}, "spec.validation.beams")],
)
def test_a_task_that_could_not_run_is_refused_in_prepare(tmp_path, validation, field):
    write_model(tmp_path / "model", num_hidden_layers=1)
    report, _ = prepare_in(tmp_path, output="TensorRTEngine", gpu={"product": GPU_PRODUCT}, validation=validation)
    assert report.failure.text().startswith(f"{field}: ")


@pytest.mark.parametrize(("beams", "window"), [(1, None), (3, None), (2, 5), (2, 20)])
def test_the_source_writes_what_transformers_generates(tmp_path, monkeypatch, beams, window):
    import transformers

    monkeypatch.setattr("enginebuild_builder.modeling.transformers_runner._STEP_TOKENS", 16)
    model = write_model(tmp_path, "mistral", hidden_size=64, num_hidden_layers=2, sliding_window=10, eos_token_id=None)

    def load(**config):
        return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, **config)

    prompts, own = [list(range(30, 60)), list(range(70, 83))], load(sliding_window=window or 10)
    expected = [own.generate(torch.tensor([prompt]), max_new_tokens=6, num_beams=beams)[0, -6:] for prompt in prompts]
    oracle = Oracle(lambda: SourceResults(job_for(model, model / "artifact", Layout()), torch.device("cpu")).runner)
    assert oracle.generate(prompts, 6, beams, None, window) == [tokens.tolist() for tokens in expected]


@pytest.mark.parametrize(
    ("config", "windows"),
    [
        ({"architectures": ["MistralForCausalLM"]}, [16]),
        ({"architectures": ["Gemma2ForCausalLM"]}, [16, 99]),
        ({"architectures": ["Gemma3ForCausalLM"], "sliding_window_pattern": 3}, [16, 16, 99]),
        ({"architectures": ["Gemma3ForCausalLM"], "layer_types": ["full_attention", "sliding_attention"]}, [99, 16]),
        ({"architectures": ["Qwen3ForCausalLM"], "use_sliding_window": True, "max_window_layers": 1}, [99, 16]),
    ],
)
def test_each_layer_keeps_its_own_window(tmp_path, config, windows):
    model = write_model(tmp_path, hidden_size=64, num_hidden_layers=2, sliding_window=16, **config)
    assert model_windows(job_for(model, model / "artifact", Layout()), 99) == windows
