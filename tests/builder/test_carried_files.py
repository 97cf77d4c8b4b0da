"""Which of a model's files reach its artifact, and what prepare says of the others and of the model's own code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec, Output
from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.inputs import carried
from enginebuild_builder.inputs.sources.volume import MAX_FOLDER_FILES
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.system.files import files_under
from enginebuild_builder.validate.carried import carried_problems
from enginebuild_builder.validate.tokenizer_check import check_tokenizer
from enginebuild_cli.model_facts import facts_of
from hack.servers.hub import hub_server
from hack.servers.s3 import BUCKET
from tests.support.models import write_model
from tests.support.sources import change_json, prepared

CARRIED = [
    *("LICENSE", "README.md", "USE_POLICY.md", "tekken.json", "tokenizer.model.v3", "preprocessor_config.json"),
    *("unheard.of", "additional_chat_templates/tool_use.jinja", "assets/words/list.txt"),
]
CODE = ["modeling_x.py", "kernels/fast.cu", "custom_generate/generate.py"]
LEFT_OUT = [
    *(".gitattributes", ".cache/huggingface/x.metadata", "assets/.secret", "__pycache__/x.pyc"),
    *("optimizer.pt", "training_args.bin", "rng_state_0.pth", "trainer_state.json", "train.log", "train.jsonl"),
    *("checkpoint-500/config.json", "runs/one/events.out.tfevents.1", "wandb/debug.txt"),
    *("original/params.json", "original/consolidated.00.pth", "onnx/model.onnx", "onnx/config.json"),
    *("model-Q4_K_M.GGUF", "pytorch_model.bin", "consolidated.safetensors", "params.json"),
    *("model.safetensors.index.json", "adapter_config.json", "adapter_model.safetensors"),
    *("manifest.json", "rank0.safetensors", "rank0.engine", "lora/0/a.txt", "tokenizer/vocab.txt", "quant_cfg.json"),
]
AUTO_MAP = {"AutoConfig": "harbour.HarbourConfig", "AutoModelForCausalLM": "harbour.HarbourForCausalLM"}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "volume" / "model", num_hidden_layers=1)


def add(folder, names, text="{}"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def artifact_of(job):
    add_companions(job)
    return Path(job.artifact_dir)


def said_of_files(report):
    return [warning for warning in report.warnings if "left out" in warning]


@pytest.mark.parametrize("trusted", [False, True])
def test_all_is_carried_but_what_no_server_should_read(model, trusted):
    own = set(files_under(model))
    add(model, [*CARRIED, *CODE, *LEFT_OUT])
    report, job = prepared(model, trusted=trusted)
    assert set(job.inputs[MODEL].files) == own | {*CARRIED, *CODE * trusted}
    assert set(files_under(artifact_of(job))) == set(job.inputs[MODEL].files) - {"config.json", "model.safetensors"}
    (warning,) = said_of_files(report)
    assert "checkpoint-500/, consolidated.safetensors" in warning
    assert warning.endswith(" more.")
    assert len(warning) < 400


@pytest.mark.parametrize("kind", ["huggingFace", "s3"])
def test_the_hub_and_s3_give_the_same_files_as_a_volume_and_no_others(model, s3, monkeypatch, kind):
    add(model, [*CARRIED, *CODE, *LEFT_OUT])
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    s3.rclone("copy", model, f"s3:{BUCKET}/carried")
    place = {"repo": "org/tiny"} if kind == "huggingFace" else {"uri": f"s3://{BUCKET}/carried"}
    with hub_server({"org/tiny": model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        report, job = prepared(model, model={kind: place})
    assert job.key == prepared(model)[1].key
    assert set(CARRIED) < set(files_under(artifact_of(job)))
    assert not {*CODE, *LEFT_OUT} & set(files_under(Path(job.source_dir)))
    assert "checkpoint-500/" in said_of_files(report)[0]


def test_what_is_left_out_changes_no_key_and_hidden_files_go_unmentioned(model):
    key = prepared(model)[1].key
    add(model, [".gitattributes", ".git/config"])
    assert said_of_files(prepared(model)[0]) == []
    add(model, LEFT_OUT)
    assert prepared(model)[1].key == key
    add(model, ["additional_chat_templates/tool_use.jinja"])
    assert prepared(model)[1].key != key


def test_no_file_names_code_that_the_artifact_lacks(model):
    settings = {"size": 3, "custom_pipelines": {"chat": {"impl": "x.Y"}}, "parts": [{"auto_map": ["x.Z", None]}]}
    untouched = {"words.json": '{"auto_map":  7}', "notes.json": 'not JSON: "auto_map"'}
    for name, text in (untouched | {"sub/processor_config.json": json.dumps(settings)}).items():
        add(model, [name], text)
    change_json(model / "config.json", auto_map=AUTO_MAP)
    add(model, ["harbour.py"])
    job = prepared(model)[1]
    engine = job.replace(request=job.request.replace(spec=job.spec.replace(output=Output.TENSORRT_ENGINE)))
    artifact = artifact_of(engine)
    for folder in (artifact, artifact / "tokenizer"):
        assert json.loads((folder / "sub/processor_config.json").read_text()) == {"size": 3, "parts": [{}]}
        assert {name: (folder / name).read_text() for name in untouched} == untouched
    assert "auto_map" not in (artifact / "tokenizer/config.json").read_text()
    trusted = artifact_of(prepared(model, trusted=True)[1])
    assert json.loads((trusted / "sub/processor_config.json").read_text()) == settings


def test_links_are_followed_inside_the_volume_and_never_out_of_it(model, tmp_path):
    own = set(files_under(model))
    add(tmp_path, ["volume/common/tool_use.jinja", "outside/private.txt"])
    links = {
        "additional_chat_templates": "../common",
        "LICENSE": "../common/tool_use.jinja",
        "up": "..",
        "away": "../../outside",
        "NOTICE": "../../outside/private.txt",
        "best": "nowhere",
        "../common/loop": ".",
    }
    for name, target in links.items():
        (model / name).symlink_to(target)
    os.mkfifo(model / "pipe")
    report, job = prepared(model)
    assert set(job.inputs[MODEL].files) == own | {"LICENSE", "additional_chat_templates/tool_use.jinja"}
    assert said_of_files(report) == ["spec.model: left out of the artifact: NOTICE, away, best, pipe."]
    (model / "chat_template.jinja").symlink_to("nowhere")
    assert "chat_template.jinja is missing" in prepared(model)[0].failure.text()


def test_a_workspace_inside_the_models_folder_is_no_part_of_the_model(model):
    first, second = (prepared(model, model / "work")[1] for _ in range(2))
    assert first.key == second.key
    assert not any(name.startswith("work/") for name in second.inputs[MODEL].files)


def test_huge_folders_and_files_are_left_out_and_too_much_else_is_refused(model, monkeypatch):
    add(model, [f"corpus/{number % 7}/{number}.txt" for number in range(MAX_FOLDER_FILES + 50)])
    with (model / "weights.unheard").open("wb") as file:
        file.truncate(carried.MAX_FILE_BYTES + 1)
    report, job = prepared(model)
    assert said_of_files(report) == ["spec.model: left out of the artifact: corpus/, weights.unheard."]
    assert job.left_out == ["corpus/", "weights.unheard"]
    monkeypatch.setattr(carried, "MAX_FILES", 1)
    assert "a folder of its own" in prepared(model)[0].failure.text()


@pytest.mark.parametrize("model_type", ["harbour", "llama"])
def test_prepare_and_check_say_that_a_model_needs_its_own_code(model, model_type):
    change_json(model / "config.json", architectures=["HarbourForCausalLM"], model_type=model_type, auto_map=AUTO_MAP)
    add(model, ["harbour.py"], "raise SystemExit('prepare ran the code')")
    failure = prepared(model)[0].failure
    assert (failure.reason, failure.text().partition(":")[0]) == (Reason.INVALID_SPEC, "spec.model.trustRemoteCode")
    spec = EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "m"}}})
    with pytest.raises(BuildError, match=r"spec\.model\.trustRemoteCode"):
        facts_of(spec, model / "config.json", {})
    assert prepared(model, trusted=True)[1]
    (model / "harbour.py").unlink()
    assert "needs harbour.py" in prepared(model, trusted=True)[0].failure.text()


def test_code_is_not_asked_for_where_transformers_or_the_converter_has_the_model(model, tmp_path):
    change_json(model / "config.json", architectures=["Phi3ForCausalLM"], model_type="phi3", auto_map=AUTO_MAP)
    assert prepared(model)[1]
    internlm2 = write_model(tmp_path / "internlm2", "internlm2", num_hidden_layers=1)
    assert prepared(internlm2, output="TensorRTCheckpoint")[1]
    assert "trustRemoteCode" in prepared(internlm2)[0].failure.text()


def test_a_tokenizer_needs_its_own_code_only_without_a_tokenizer_json(model):
    own = {"tokenizer_class": "HarbourTokenizer", "auto_map": {"AutoTokenizer": ["harbour.HarbourTokenizer", None]}}
    change_json(model / "tokenizer_config.json", **own)
    assert prepared(model)[1]
    (model / "tokenizer.json").rename(model / "harbour.tiktoken")
    assert "spec.model.trustRemoteCode" in prepared(model)[0].failure.text()


@pytest.mark.parametrize(
    ("named", "written"),
    [("HarbourTokenizer", "PreTrainedTokenizerFast"), ("LlamaTokenizerFast", "LlamaTokenizerFast")],
)
def test_a_server_loads_a_tokenizer_whose_code_was_left_out(model, named, written):
    from transformers import AutoTokenizer

    own = {"tokenizer_class": named, "auto_map": {"AutoTokenizer": [f"harbour.{named}", None]}}
    change_json(model / "tokenizer_config.json", **own)
    add(model, ["harbour.py"])
    artifact = artifact_of(job := prepared(model)[1])
    assert AutoTokenizer.from_pretrained(artifact).encode("ferry")
    assert json.loads((artifact / "tokenizer_config.json").read_text())["tokenizer_class"] == written
    assert not list(carried_problems(job, ()))
    change_json(artifact / "tokenizer_config.json", tokenizer_class="HarbourTokenizer")
    assert len(list(carried_problems(job, ()))) == 1


def test_an_engines_image_loads_a_tokenizer_that_transformers_5_saved(model):
    from transformers import AutoTokenizer

    change_json(model / "tokenizer_config.json", tokenizer_class="TokenizersBackend", extra_special_tokens=["a"])
    job = prepared(model)[1]
    engine = job.replace(request=job.request.replace(spec=job.spec.replace(output=Output.TENSORRT_ENGINE)))
    folder = artifact_of(engine) / "tokenizer"
    assert "a" in AutoTokenizer.from_pretrained(folder).all_special_tokens
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    assert (settings["tokenizer_class"], settings.get("extra_special_tokens")) == ("PreTrainedTokenizerFast", None)
    assert (folder.parent / "tokenizer_config.json").read_bytes() == (model / "tokenizer_config.json").read_bytes()
    assert not list(carried_problems(engine, ()))
    assert check_tokenizer(engine, load_tokenizer(job)).result == "Passed"


def test_finding_that_out_imports_no_torch():
    program = (
        "import sys, enginebuild_builder.pipeline.prepare, enginebuild_builder.inputs.own_code as code;"
        "assert code.transformers_lacks('modeling_auto', 'harbour') and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
