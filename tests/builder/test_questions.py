"""The user's questions: how they are read, answered and judged."""

import json
import random
import subprocess

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.keys import validation_key
from enginebuild_api.resources.spec import QUESTIONS
from enginebuild_api.resources.spec.questions import Questions
from enginebuild_builder.inputs.data.question_tokens import Asked
from enginebuild_builder.inputs.data.questions import Question, question_of, read_questions
from enginebuild_builder.validate.source_results import SourceResults
from enginebuild_builder.validate.tasks.accuracy import Answer, judge_answers
from enginebuild_builder.validate.tasks.answers import ByGenerating, choice_scores, written
from hack.servers.hub import hub_server
from tests.support.data import as_parquet, drawn_inputs, on_volume
from tests.support.gate import HF, QUICK, RANKS, damaged, times, validated
from tests.support.tasks import checkpoint_job, engine_job, prepare_in, validate_engines
from tests.support.validation import ROOT, checks_of

TINY = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 64, "initializer_range": 0.2}
FILE = {"volume": {"claimName": "models", "path": "questions.jsonl"}}
SKY = Question(text="The sky is", choices=["red", "blue"], right=1)
SUM = Question(text="2 + 2 =", answers=["4"])
ROW = {"question": SKY.text, "choices": SKY.choices, "answer": 1}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(folder, name, data, **fields):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    inputs, _ = drawn_inputs(folder, validation={"questions": on_volume(name, **fields)})
    return [each.replace(where="") for each in read_questions(inputs)]


@pytest.mark.parametrize(
    ("name", "data", "fields"),
    [
        ("a.jsonl", lines(ROW, {"question": SUM.text, "answer": 4}), {}),
        ("a.csv", 'Question,Choices,Answer\nThe sky is,"[""red"", ""blue""]",1\n,,\n2 + 2 =,,4\n', {}),
        ("a.parquet", as_parquet(question=[SKY.text, SUM.text], choices=[SKY.choices, None], answer=["blue", "4"]), {}),
        (
            "a.jsonl",
            lines({"q": SKY.text, "o": {"text": SKY.choices}, "key": "B"}, {"q": SUM.text, "o": None, "key": [" 4"]}),
            {"questionColumn": "q", "choicesColumn": "o.text", "answerColumn": "key"},
        ),
    ],
    ids=["jsonl", "csv", "parquet", "nested"],
)
def test_each_way_of_saving_gives_the_same_questions(tmp_path, name, data, fields):
    assert sorted(read(tmp_path, name, data, **fields), key=lambda each: each.text) == [SUM, SKY]


@given(st.lists(st.text("abc ", min_size=1).filter(str.strip), min_size=2, max_size=26, unique=True), st.data())
def test_a_choice_is_named_by_its_text_its_index_or_its_letter(choices, data):
    right = data.draw(st.integers(0, len(choices) - 1))
    for answer in (choices[right], right, str(right), chr(ord("A") + right)):
        row = {"question": "?", "choices": choices, "answer": answer}
        assert question_of(row, Questions.model_validate(FILE), "line 1").right == right


@pytest.mark.parametrize(
    ("row", "fields", "words"),
    [
        (ROW | {"answer": 2}, {}, "answer 2 at line 2, which is none of its choices. Give .* from 0 to 1"),
        (ROW | {"answer": -1}, {}, "answer -1 at line 2"),
        (ROW | {"answer": True}, {}, "answer True at line 2"),
        ({"question": "?", "answer": float("nan")}, {}, "empty answer at line 2"),
        (ROW | {"answer": None}, {}, "answer None at line 2"),
        (ROW | {"choices": ["red"]}, {}, "two or more choices at line 2. Set choicesColumn"),
        (ROW | {"choices": ["red", " "]}, {}, "empty choice at line 2"),
        (ROW | {"choices": []}, {"type": "multiple_choice"}, "two or more choices at line 2"),
        (ROW | {"question": ""}, {}, "empty question at line 2. Fill it in"),
        (ROW | {"question": ["a"]}, {}, "list for the question at line 2, not text. .*questionColumn"),
        ({"question": "?", "label": 1}, {}, "no column answer at line 2, only question, label. Set answerColumn"),
        ({"question": "?", "answer": {"a": 1}}, {}, "dict for the answer at line 2"),
        ("text", {}, "no columns at line 2"),
    ],
)
def test_a_bad_row_is_named_with_its_fix(tmp_path, row, fields, words):
    with pytest.raises(BuildError) as raised:
        read(tmp_path, "a.jsonl", lines(ROW, row), **fields)
    assert str(raised.value).startswith(QUESTIONS)
    raised.match(words)


def test_a_file_without_questions_is_refused(tmp_path):
    with pytest.raises(BuildError, match="no question"):
        read(tmp_path, "a.jsonl", "\n")
    with pytest.raises(BuildError, match="Set questionColumn"):
        read(tmp_path, "a.csv", "q,answer\na,b\n")


def test_the_draw_does_not_depend_on_the_order(tmp_path):
    rows = [{"question": f"{number}?", "answer": number} for number in range(50)]
    first, second = (read(tmp_path, "a.jsonl", lines(*each), samples=10) for each in (rows, rows[::-1]))
    assert (len(first), first) == (10, second)


def test_questions_come_from_the_hubs_data_sets(tmp_path, monkeypatch):
    (tmp_path / "quiz/data").mkdir(parents=True)
    (tmp_path / "quiz/data/test.jsonl").write_text(lines(ROW))
    (tmp_path / "quiz/data/train.jsonl").write_text(lines(ROW, ROW))
    with hub_server({"datasets/org/quiz": tmp_path / "quiz"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        inputs, _ = drawn_inputs(tmp_path, validation={"questions": {"huggingFace": {"repo": "org/quiz"}}})
    assert [each.where for each in read_questions(inputs)] == ["data/test.jsonl at line 1"]


def judged(lost, gained, same, bound=None):
    pairs = [(True, False)] * lost + [(False, True)] * gained + [(True, True)] * same
    source, artifact = ([Answer("a", right) for right in side] for side in zip(*pairs, strict=True))
    return judge_answers("accuracy-exact", [SUM] * len(pairs), source, artifact, bound)


def test_the_default_bound_allows_for_chance_and_a_given_one_does_not():
    check, figures = judged(lost=40, gained=30, same=30)
    assert (check.result, check.value, check.standard_error, check.threshold) == ("Passed", 0.1, 0.083, 0.187)
    assert check.message == "source 0.7, artifact 0.6 on 100 questions; 40 lost, 30 gained"
    assert [each.change for each in figures.flipped] == ["lost"] * 25 + ["gained"] * 25
    assert judged(400, 300, 300)[0].result == judged(8, 3, 0)[0].result == "Failed"
    assert [judged(40, 30, 30, bound)[0].result for bound in (0.1, 0.09)] == ["Passed", "Failed"]


def test_nothing_to_lose_and_unusable_output_are_no_pass():
    assert judged(lost=0, gained=3, same=0)[0].result == "NotRun"
    assert judge_answers("accuracy-exact", [SUM], [Answer("5", False)], [Answer(None, False)], 1)[0].result == "Failed"


def write_quiz(folder, family="llama", count=12):
    """The right answers are those of transformers' own generate and forward, but for every third."""
    source = write_tiny_model(folder / "model", family, 0, **TINY)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer, generator, rows = transformers.AutoTokenizer.from_pretrained(source), random.Random(0), []

    def word():
        return "".join(generator.choices("abcdefgh", k=generator.randint(1, 2)))

    def likelihood(question, choice):
        ids = torch.tensor([tokenizer.encode(f"{question} {choice}")])
        labels = ids.masked_fill(torch.arange(ids.numel()) < len(tokenizer.encode(question.rstrip())), -100)
        return -float(model(ids, labels=labels).loss.detach()) * int((labels >= 0).sum())

    for number in range(count):
        question, choices = f"{word()} {number} is{' ' * (number % 2)}", [f"{word()}{end}" for end in "xyz"]
        best = max(range(3), key=lambda at: likelihood(question, choices[at]))
        rows.append({"question": question, "choices": choices, "answer": (best + (number % 3 == 0)) % 3})
        ids = torch.tensor([tokenizer.encode(question)])
        output = model.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.numel() :]
        text = tokenizer.decode(output, skip_special_tokens=True).partition("\n")[0].strip()
        assert text
        rows.append({"question": question, "answer": text if number % 3 else "wrong"})
    (folder / "questions.jsonl").write_text(lines(*rows))
    return rows


def asking(**fields):
    return {"dtype": "bfloat16", "validation": QUICK | {"questions": FILE | {"newTokens": 6} | fields}}


@pytest.mark.parametrize(("family", "output"), [("llama", RANKS), ("granite", HF)])
def test_a_faithful_artifact_keeps_the_answers_and_a_damaged_one_loses_them(tmp_path, family, output):
    rows = write_quiz(tmp_path, family)
    job = checkpoint_job(tmp_path, tmp_path / "artifact", output=output, **asking())
    found = checks_of(validated(job))
    for name in ("accuracy-choice", "accuracy-exact"):
        assert (found[name].result, found[name].value, found[name].standard_error) == ("Passed", 0, 0)
        assert found[name].message == "source 0.6667, artifact 0.6667 on 12 questions; 0 lost, 0 gained"

    result = validated(damaged(job, times("lm_head.weight", -1)))
    for figures in result.validation.details.accuracy:
        check = checks_of(result)[figures.check]
        assert (check.result, figures.source_accuracy) == ("Failed", 8 / 12)
        assert check.value == pytest.approx(figures.source_accuracy - figures.artifact_accuracy, abs=1e-3)
        assert len(figures.flipped) == figures.lost + figures.gained
        lost = figures.flipped[0]
        assert lost.question == rows[int(lost.where.removeprefix("questions.jsonl at line ")) - 1]["question"]
        assert lost.expected == lost.source != lost.artifact
    assert len(result.validation.details.accuracy) == 2


def test_prepare_refuses_a_long_question_and_keys_on_the_others(tmp_path):
    write_tiny_model(tmp_path / "model", "llama", 0, **TINY)

    def prepared(*rows, **fields):
        (tmp_path / "questions.jsonl").write_text(lines(*rows))
        return prepare_in(tmp_path, output=HF, **asking(**fields))

    report, job = prepared(ROW, ROW | {"question": "a" * 600})
    assert (job, report.failure.field) == (None, QUESTIONS)
    assert "questions.jsonl at line 2 has more than the 512 tokens" in report.failure.text()
    jobs = [prepared(ROW)[1], prepared(ROW | {"answer": 0})[1], prepared(ROW, template="Q: {question}")[1]]
    jobs.append(prepared(ROW, file="*.jsonl")[1])
    keys = [validation_key(job.spec, job.digests) for job in jobs]
    assert (len(set(keys)), keys[0], len({job.key for job in jobs})) == (3, keys[3], 1)


def test_a_runner_that_only_generates_gives_the_same_scores_and_stops_early(tmp_path):
    write_tiny_model(tmp_path / "model", "llama", 0, **TINY)
    runner = SourceResults(checkpoint_job(tmp_path, tmp_path / "artifact", output=HF), torch.device("cpu")).runner
    asked = [Asked([5, 6, 7], [[8], [9], [8, 9, 10]]), Asked([1], [[2, 3], [2, 4]])]
    torch.testing.assert_close(
        choice_scores(ByGenerating(runner), asked), choice_scores(runner, asked), atol=1e-4, rtol=0
    )
    assert [len(each) for each in written(runner, asked, 9, lambda tokens: len(tokens) == 2)] == [2, 2]


@pytest.mark.full
def test_an_engine_writes_the_answers_itself(tmp_path):
    write_quiz(tmp_path)
    spec = asking() | {"limits": {"maxBatchSize": 4, "maxInputLen": 200, "maxSeqLen": 220}}
    cases = {fault: (engine_job(tmp_path, tmp_path / f"engine{fault}", **spec), fault) for fault in ("", "garbage")}
    good, bad = (checks_of(result) for result, _ in validate_engines(cases, tmp_path).values())
    assert (good["accuracy-exact"].value, bad["accuracy-exact"].result) == (0, "Failed")
    assert good["accuracy-choice"].message.endswith("0 lost, 0 gained; in the engine's checkpoint")


@pytest.mark.full
def test_the_sources_accuracy_is_that_of_lm_evaluation_harness(tmp_path):
    rows = write_quiz(tmp_path, count=40)
    for row in rows[::2]:
        row["answer"] = len(row["choices"][0]) % 3
    (tmp_path / "questions.jsonl").write_text(lines(*rows))
    exact = {"metric": "exact_match", "regexes_to_ignore": [r"^\s+", r"\s+$"]}
    tasks = {
        "choice": {"output_type": "multiple_choice", "doc_to_choice": "choices", "metric_list": [{"metric": "acc"}]},
        "exact": {
            "output_type": "generate_until",
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": 6, "do_sample": False},
            "metric_list": [exact],
        },
    }
    (tmp_path / "tasks").mkdir()
    for start, (name, task) in enumerate(tasks.items()):
        (file := tmp_path / f"{name}.jsonl").write_text(lines(*rows[start::2]))
        task |= {"task": name, "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(file)}}}
        task |= {"test_split": "test", "doc_to_text": "question", "doc_to_target": "answer"}
        (tmp_path / f"tasks/{name}.yaml").write_text(json.dumps(task))
    offline = ["env", "HF_HUB_OFFLINE=1", "HF_DATASETS_OFFLINE=1", f"HF_HOME={tmp_path / 'home'}"]
    model = ["--model", "hf", "--model_args", f"pretrained={tmp_path / 'model'},dtype=float32", "--device", "cpu"]
    run = ["--include_path", "tasks", "--tasks", ",".join(tasks), "--output_path", "out"]
    command = [ROOT / "dev", "exec-lm-eval", *offline, "python", "-m", "lm_eval", *model, *run]
    subprocess.run(command, cwd=tmp_path, check=True)
    theirs = json.loads(next(tmp_path.glob("out/*/results*.json")).read_text())["results"]

    result = validated(checkpoint_job(tmp_path, tmp_path / "artifact", output=HF, **asking()))
    ours = [each.source_accuracy for each in result.validation.details.accuracy]
    assert ours == [theirs["choice"]["acc,none"], theirs["exact"]["exact_match,none"]]
    assert all(0 < accuracy < 1 for accuracy in ours)
