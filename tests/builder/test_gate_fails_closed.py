"""Any change to one file or one config key of a good artifact fails the gate, unless it is known to be harmless."""

import json
import shutil
from functools import cache, partial
from pathlib import Path
from random import Random

import pytest
import torch
from mpi4py import MPI

from benchmarks.file_damage import FILE_CHANGES, HARMLESS, KEY_CHANGES, change_file, change_key, places
from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize import hf_writer
from enginebuild_builder.system.files import files_under
from enginebuild_builder.validate.artifact import Inspection
from tests.support.adapters import write_adapter
from tests.support.gate import HF, RANKS, build, checks, damaged, failures, with_setting

EXCLUDED = {"excludeModules": ["*.down_proj"]}
# The family, the format, the output, and the KV cache's format.
KINDS = {
    "fp8, in several files": ("llama", "fp8", HF, "fp8"),
    "int4_wo rank files": ("qwen2", "int4_wo", RANKS, "none"),
    "awq, run by transformers": ("granite", "int4_awq", HF, "none"),
    "nvfp4 rank files": ("llama", "nvfp4", RANKS, "fp8"),
    "kv cache alone": ("qwen2", "none", HF, "fp8"),
}
CHOSEN = [pytest.param(kind, marks=[pytest.mark.full] * (number > 1)) for number, kind in enumerate(KINDS)]
# Of each file that is only copied. All keys of the others are changed.
COPIED_KEYS = 2


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def one(kind):
        family, name, output, kv_cache = KINDS[kind]
        source = write_tiny_model(tmp_path_factory.mktemp("closed") / "model", family, seed=0, head_dim=32)
        (source / "LICENSE").write_text("Free to use.\n")
        (source / "additional_chat_templates").mkdir()
        (source / "additional_chat_templates/tool_use.jinja").write_text("{{ tools | tojson }}")
        write_adapter(source.parent / "adapter", source, strength=0.01)
        adapters = {"adapters": [{"name": "faint", "volume": {"claimName": "all", "path": "adapter"}}]}
        more = {"lora": adapters} if name == "fp8" else {}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(hf_writer, "FILE_VALUES", 1 << 17)
            job = build(source, name, kv_cache, output, quantization=EXCLUDED if name != "none" else {}, **more)
        assert not failures(checks(job))
        return job

    return one


def is_refused(job, change):
    """Only a change that the checks of the files let pass needs the model run."""
    job = damaged(job, change)
    inspection = Inspection(job, Group(MPI.COMM_SELF), torch.device("cpu"), lambda _: None)
    inspection.run()
    refused = any(check.result == "Failed" for check in inspection.findings.checks) or bool(failures(checks(job)))
    shutil.rmtree(job.artifact_dir)
    return refused


@pytest.mark.parametrize("kind", CHOSEN)
def test_no_file_can_be_deleted_emptied_or_altered(built, kind):
    job, random = built(kind), Random(0)
    names = files_under(Path(job.artifact_dir))
    assert {"LICENSE", "additional_chat_templates/tool_use.jinja", "generation_config.json"} < set(names)
    passed = [
        (name, change)
        for name in names
        for change in FILE_CHANGES
        if not is_refused(job, lambda folder, name=name, change=change: change_file(folder / name, change, random))
    ]
    assert not passed


@pytest.mark.parametrize("kind", CHOSEN)
def test_no_key_can_be_deleted_emptied_altered_or_added(built, kind, request, tmp_path):
    """Each key gets one seeded change, and under --full all four."""
    job, random, passed = built(kind), Random(0), set()
    for name in filter(lambda name: name.endswith(".json"), files_under(Path(job.artifact_dir))):
        found = list(places(json.loads(Path(job.artifact_dir, name).read_text())))
        for place in found if name in ("config.json", "hf_quant_config.json") else random.sample(found, COPIED_KEYS):
            for change in KEY_CHANGES if request.config.getoption("--full") else [random.choice(KEY_CHANGES)]:
                edit = partial(change_key, place=place, change=change)
                if not edit(Path(shutil.copy(Path(job.artifact_dir, name), tmp_path))):
                    continue
                if not is_refused(job, lambda folder, name=name, edit=edit: edit(folder / name)):
                    passed.add((name, place, change))
    assert passed <= HARMLESS.keys()


def write(name, text):
    return lambda folder: (folder / name).write_text(text)


def reverse_vocabulary(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = dict(zip(vocabulary, reversed(vocabulary.values()), strict=True))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def exclude(*patterns):
    def damage(folder):
        with_setting("hf_quant_config.json", "quantization", "exclude_modules", value=patterns)(folder)
        with_setting("config.json", "quantization_config", "ignore", value=patterns)(folder)

    return damage


@pytest.mark.parametrize(
    ("damage", "check", "evidence"),
    [
        (reverse_vocabulary, "tokenizer", "vocabulary: not the source's"),
        (write("chat_template.jinja", "{% broken"), "tokenizer", "chat_template.jinja"),
        (write("additional_chat_templates/tool_use.jinja", "Hello"), "tokenizer", "'tool_use' does not give"),
        (with_setting("tokenizer_config.json", "eos_token", value="a"), "tokenizer", "special tokens"),
        (with_setting("generation_config.json", "eos_token_id", value=7), "files", "generation_config.json is not"),
        (write("quant_cfg.json", "{}"), "files", "quant_cfg.json is unexplained"),
        (write("adapter_config.json", "{}"), "files", "adapter_config.json is unexplained"),
        (with_setting("config.json", "sliding_window", value=None), "config", "sliding_window is unexplained"),
        (with_setting("config.json", "quantization_config", "quant_method", value="gptq"), "config", "is gptq"),
        (exclude("*.down_proj"), "files", "lm_head is stored unquantized, but is not in exclude_modules"),
        (exclude("lm_head", "model.layers.?.mlp"), "files", "down_proj is stored unquantized, but is not in"),
        (exclude("*"), "files", "is excluded, but is stored quantized"),
    ],
)
def test_the_check_that_fails_names_the_fault(built, damage, check, evidence):
    assert evidence in failures(checks(damaged(built("fp8, in several files"), damage)))[check]


def test_layers_that_the_spec_does_not_exclude_must_be_quantized(built):
    job = built("fp8, in several files")
    spec = job.spec.replace(quantization=job.spec.quantization.replace(exclude_modules=["*.o_proj"]))
    message = failures(checks(job.replace(request=job.request.replace(spec=spec))))["files"]
    assert message.startswith("problem count 4, ")


def test_hidden_files_and_another_spacing_of_config_json_are_no_fault(built):
    def touch(folder):
        (folder / ".nfs0001").write_text("left by the file system")
        (folder / "config.json").write_text(
            json.dumps(json.loads((folder / "config.json").read_text()), sort_keys=True)
        )

    assert not failures(checks(damaged(built("int4_wo rank files"), touch)))
