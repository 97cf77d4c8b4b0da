"""The build stage with the stand-in: in this process where that shows enough, and else through `enginebuild run`."""

import importlib
import json
from pathlib import Path

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.trtllm_build import trtllm_build_argv
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.checkpoint.engine_config import engine_limits
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.engine.build import finish_engine
from enginebuild_builder.pipeline.gpus import require_gpus
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.pipeline.requirements import require_library, resolve_image
from enginebuild_builder.system import machine
from enginebuild_builder.validate.library_config import library_config_problems
from tests.stand_in import FOLDER, GPU_PRODUCT
from tests.support.adapters import lora_spec, write_adapter
from tests.support.cli import artifact_folder, ready, run_build
from tests.support.engines import TINY, build_engine, job_of
from tests.support.models import model_config, write_model

LONG = {"maxBatchSize": 1, "maxInputLen": 6400, "maxSeqLen": 6528, "maxNumTokens": 2048}


@pytest.fixture
def built(tmp_path, monkeypatch):
    """Runs the stand-in here on a config alone, and returns the job."""
    monkeypatch.syspath_prepend(FOLDER)
    command = importlib.import_module("tensorrt_llm.commands.build")

    def build(spec, more_words=(), **in_checkpoint):
        job = job_of({"model": {"config": model_config(**TINY)}, **spec}, workspace=tmp_path)
        config = checkpoint_config(job.shape, job.spec.parallelism.layout, job.dtype, job.spec.gpus_per_node)
        Path(job.request.run_dir).mkdir(parents=True, exist_ok=True)
        Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
        Path(job.checkpoint_dir, "config.json").write_text(json.dumps(config | in_checkpoint))
        argv = trtllm_build_argv(job)
        command.build_ranks(command.parse_arguments([*argv[argv.index("trtllm-build") + 1 :], *more_words]))
        return job

    return build


@pytest.mark.parametrize(
    ("spec", "in_checkpoint", "said"),
    [
        ({}, {}, []),
        ({"build": {"plugins": {"attention": "disable"}}, "limits": {"maxBatchSize": 2}}, {}, []),
        ({"build": {"reduceFusion": True}}, {}, ["spec.build.reduceFusion: trtllm-build changed reduce_fusion from"]),
        ({"build": {"contextFmha": {"fp8": True}}}, {}, ["use_fp8_context_fmha from enable to disable"]),
        ({}, {"quantization": {"kv_cache_quant_algo": "INT8"}}, ["use_paged_context_fmha from enable to disable"]),
        ({"build": {"extraArgs": ["--user_buffer", "enable"]}}, {}, ["spec.build.extraArgs: trtllm-build changed"]),
        ({"build": {"removeInputPadding": False}}, {}, ["max_num_tokens from 8192 to 16384"]),
        (
            {"speculative": {"lookahead": {}}, "limits": {"maxSeqLen": 60, "maxNumTokens": 64}},
            {},
            ["max_seq_len from 60 to 99", "max_num_tokens from 64 to 1280"],
        ),
        ({"limits": LONG}, {}, ["prompts of at most 2048 tokens, or 6400 when it is served with chunked context"]),
    ],
)
def test_each_adjustment_is_reported_and_nothing_else(built, spec, in_checkpoint, said):
    warnings = finish_engine(built(spec, **in_checkpoint)).warnings
    assert len(warnings) == len(said), warnings
    assert all(text in warning for text, warning in zip(said, warnings, strict=True)), warnings


@pytest.mark.parametrize(
    ("spec", "prompt", "chunked", "sequence"),
    [
        ({"limits": LONG}, 2048, 6400, 6528),
        ({"limits": LONG, "build": {"contextFmha": {"paged": False}}}, 2048, None, 6528),
        ({"limits": LONG, "build": {"contextFmha": {"enabled": False}}}, 6400, None, 6528),
        ({"limits": {"maxInputLen": 60, "maxSeqLen": 60}, "speculative": {"lookahead": {}}}, 59, 59, 60),
    ],
)
def test_the_real_limits(built, spec, prompt, chunked, sequence):
    limits = engine_limits(built(spec))
    assert (limits.max_prompt_len, limits.max_chunked_prompt_len, limits.max_seq_len) == (prompt, chunked, sequence)


@pytest.mark.parametrize(
    ("spec", "words", "in_checkpoint", "said"),
    [
        ({"lora": lora_spec("a")}, ["--lora_plugin", "disable"], {}, "number of adapters is 0, not 1"),
        ({"build": {"refit": True}}, [], {}, "use_refit is False, not True"),
        ({}, [], {"dtype": "float16"}, "dtype is float16, not bfloat16"),
        # The case engine-tp1-run-on-8: an engine of another rank count than the spec's.
        ({}, [], {"mapping": {"world_size": 2, "tp_size": 2}}, "world_size is 2, not 1"),
    ],
)
def test_another_engine_than_was_asked_for_is_refused(built, spec, words, in_checkpoint, said):
    with pytest.raises(BuildError, match=said):
        finish_engine(built(spec, words, **in_checkpoint))


def test_timings_are_read_and_replaced_unless_turned_off(built):
    for build in ({}, {"fusedMlp": False}, {"timingCache": False}):
        job = built({"build": build})
        finish_engine(job)
    assert Path(job.timing_cache).read_text() == "stand-in\n" * 2
    assert not list(Path(job.request.run_dir).iterdir())


def request_of(uri="pvc://workspace", image=None, **spec):
    spec = EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "models"}}, **spec})
    return BuildRequest(run_id="run", spec=spec, workspace_uri=uri, stage_image=image)


@pytest.mark.parametrize(
    ("product", "seen", "on_cluster", "locally"),
    [
        (GPU_PRODUCT, "NVIDIA H100 80GB HBM3", True, True),
        (f"{GPU_PRODUCT}-SHARED", "NVIDIA H100 80GB HBM3", True, True),
        ("NVIDIA-A100-SXM4-40GB-MIG-3g.20gb", "NVIDIA A100-SXM4-40GB", True, True),
        ("nvidia-tesla-a100", "NVIDIA A100-SXM4-40GB", True, True),
        ("h100", "NVIDIA H100 PCIe", True, True),
        ("big-spot-pool", "NVIDIA H100 PCIe", True, False),
        (GPU_PRODUCT, "NVIDIA H100 PCIe", False, False),
        ("NVIDIA-L4", "NVIDIA L40S", False, False),
        ("h100", "NVIDIA A100-SXM4-40GB", False, False),
    ],
)
def test_which_gpus_answer_to_a_product(monkeypatch, product, seen, on_cluster, locally):
    monkeypatch.setattr(machine, "visible_gpus", lambda: [machine.SeenGpu(seen, "9.0")])
    for uri, accepted in (("pvc://workspace", on_cluster), ("file:///workspace", locally)):
        request = request_of(uri, gpu={"product": product})
        if accepted:
            assert [gpu.name for gpu in require_gpus(request)] == [seen]
        else:
            with pytest.raises(BuildError, match=f"{product} was asked for, and the GPU here is {seen}") as error:
                require_gpus(request)
            assert error.value.reason is Reason.GPU_MISMATCH


def test_ranks_on_two_kinds_of_gpu_are_refused(monkeypatch):
    seen = [machine.SeenGpu("NVIDIA H100 PCIe", "9.0"), machine.SeenGpu("NVIDIA L4", "8.9")]
    monkeypatch.setattr(machine, "visible_gpus", lambda: seen)
    with pytest.raises(BuildError, match="different GPUs"):
        require_gpus(request_of(gpu={"product": "mixed-pool"}, parallelism={"tensor": 2}))


@pytest.mark.parametrize("version", ["1.3.0rc1", "1.3", "1.10.0", "2.0.0"])
def test_a_later_release_points_to_pytorch_checkpoint(monkeypatch, version):
    image, run = f"registry.test/builder@sha256:{'0' * 64}", {"tensorrtLlmVersion": version}
    monkeypatch.setattr(machine, "tensorrt_llm_version", lambda: version)
    for request in (request_of(image=image, run=run), request_of()):
        with pytest.raises(BuildError, match=r"builds no engines.*PyTorchCheckpoint") as error:
            resolve_image(request)
        assert error.value.reason is Reason.VERSION_MISMATCH
    assert resolve_image(request_of(image=image, run=run, output="PyTorchCheckpoint"))[0].image == image


def test_an_image_with_another_version_than_declared_is_refused(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("PATH", str(FOLDER / "bin"))
    require_library(request_of().spec, "1.2.1")
    with pytest.raises(BuildError, match=r"taken to hold TensorRT-LLM 1\.1\.0, and holds 1\.2\.1"):
        require_library(request_of().spec, "1.1.0")


def test_without_the_library_nothing_is_fetched_or_written(tmp_path):
    # Nothing listens there, so any request would end in another reason.
    env = {"HF_ENDPOINT": "http://127.0.0.1:9"}
    status = run_build(tmp_path, env, output="TensorRTEngine", model={"huggingFace": {"repo": "some/model"}})
    assert ready(status)["reason"] == "VersionMismatch"
    assert "PyTorchCheckpoint" in ready(status)["message"]
    assert {path.suffix for path in (tmp_path / "workspace").rglob("*") if path.is_file()} <= {".json", ".lock"}
    assert not list(tmp_path.glob("workspace/sources/*"))


def test_one_gpu_builds_a_refittable_engine_of_four_ranks_with_a_read_only_adapter(tmp_path):
    adapter = write_adapter(tmp_path / "adapter", write_model(tmp_path / "model", **TINY))
    for path in adapter.iterdir():
        path.chmod(0o444)
    status = build_engine(
        tmp_path,
        {"STAND_IN_GPUS": "1"},
        parallelism={"tensor": 2, "context": 2},
        gpu={"count": 1},
        build={"refit": True},
        lora=lora_spec("adapter"),
    )
    assert ready(status)["reason"] == "Built", ready(status)
    folder = artifact_folder(tmp_path, status)
    config, manifest = (json.loads((folder / name).read_text()) for name in ("config.json", "manifest.json"))
    assert len(list(folder.glob("rank*.engine"))) == config["pretrained_config"]["mapping"]["gpus_per_node"] == 4
    assert config["build_config"]["use_refit"]
    assert (folder / "lora/0/adapter_model.safetensors").read_bytes() == (
        adapter / "adapter_model.safetensors"
    ).read_bytes()
    assert status["artifact"]["limits"] == manifest["limits"]
    assert (manifest["limits"]["maxPromptLen"], manifest["limits"]["maxLoraRank"]) == (511, 8)
    assert manifest["gpus"] == ["NVIDIA H100 80GB HBM3 (compute capability 9.0)"]
    assert manifest["tools"]["tensorrt_llm"] == "1.2.1"


@pytest.mark.parametrize(
    ("fault", "reason", "said"),
    [("no-engine", "BuildFailed", "wrote no rank1.engine"), ("out-of-memory", "GPUOutOfMemory", "build.log")],
)
def test_a_build_whose_last_rank_fails_stores_nothing(tmp_path, fault, reason, said):
    spec = {"model": {"config": model_config(**TINY)}, "parallelism": {"tensor": 2}}
    status = build_engine(tmp_path, {"STAND_IN_BUILD_FAULT": fault}, **spec)
    assert ready(status)["reason"] == reason
    assert said in ready(status)["message"]
    assert not [*tmp_path.rglob("manifest.json"), *tmp_path.rglob("*.engine"), *tmp_path.glob("workspace/timing/*")]


def pretrained_config(folder, status):
    assert ready(status)["reason"] == "Built", ready(status)
    return json.loads((artifact_folder(folder, status) / "config.json").read_text())["pretrained_config"]


def granite(folder):
    """With these multipliers it computes as a Llama does, which is all that the stand-in can run."""
    rope = {"rope_type": "default", "rope_theta": 1e6}
    config = {"architectures": ["GraniteForCausalLM"], "model_type": "granite", "attention_multiplier": 32**-0.5}
    write_model(folder, **TINY, **config, rope_parameters=rope, auto_map={"AutoConfig": "code.Config"})
    (folder / "code.py").write_text("raise SystemExit('untrusted code ran')")
    return {"volume": {"claimName": "models", "path": folder.name}}


def test_the_library_converts_shard_by_shard_without_the_models_code_or_path(tmp_path):
    spec = {"parallelism": {"tensor": 2, "pipeline": 2, "context": 2}, "gpu": {"count": 3}}
    config = pretrained_config(tmp_path, build_engine(tmp_path, model=granite(tmp_path / "avila-llava"), **spec))
    assert config["rotary_base"] == 1e6
    assert [config["mapping"][f"{name}_size"] for name in ("world", "cp", "attn_tp")] == [8, 2, 4]
    assert len(list(tmp_path.glob("workspace/checkpoints/*/checkpoint/rank*.safetensors"))) == 4


@pytest.mark.full
def test_an_engine_that_the_library_converted_is_validated(tmp_path):
    status = build_engine(tmp_path, model=granite(tmp_path / "model"), limits={"maxSeqLen": 64}, validation={})
    assert ready(status)["reason"] == "Built", ready(status)
    assert status["artifact"]["validated"]
    results = {check["name"]: check["result"] for check in status["validation"]["checks"]}
    assert (results["logits-kl"], results["general-kl"]) == ("Passed", "NotRun")


@pytest.mark.parametrize("architecture", ["MixtralForCausalLM", "ArcticForCausalLM"])
def test_experts_are_split_as_asked(tmp_path, architecture):
    model = model_config(**TINY, architectures=[architecture], num_local_experts=4, num_experts_per_tok=2)
    status = build_engine(tmp_path, model={"config": model}, parallelism={"tensor": 2, "moeExpert": 2})
    config = pretrained_config(tmp_path, status)
    assert (config["mapping"]["moe_tp_size"], config["mapping"]["moe_ep_size"]) == (1, 2)
    assert (config["moe"]["num_experts"], config["moe"]["top_k"], config["hidden_act"]) == (4, 2, "swiglu")
    assert config.get("residual_mlp", False) == (architecture == "ArcticForCausalLM")
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(("gpu", "reason"), [({}, "InvalidSpec"), ({"product": GPU_PRODUCT}, "VersionMismatch")])
def test_a_checkpoint_that_only_the_library_converts_ends_in_prepare_without_it(tmp_path, gpu, reason):
    spec = request_of(
        model=granite(tmp_path / "model"), output="TensorRTCheckpoint", gpu=gpu, validation={"skip": True}
    )
    report, job = prepare(local_request(spec.spec, tmp_path / "workspace", {"models": tmp_path}), lambda _: None)
    assert (job, report.failure.reason) == (None, reason)
    assert "only TensorRT-LLM converts GraniteForCausalLM" in report.failure.text()


def test_a_library_config_is_held_only_to_the_keys_that_all_classes_share(tmp_path):
    gpt2 = {"architectures": ["GPT2LMHeadModel"], "n_layer": 2, "n_embd": 128, "n_head": 4, "vocab_size": 320}
    job = job_of({}, gpt2).replace(artifact_dir=str(tmp_path))
    config = {"architecture": "GPTForCausalLM", "position_embedding_type": "learned_absolute", "dtype": "float16"}
    config |= {"hidden_size": 128, "num_attention_heads": 4, "intermediate_size": None, "mapping": {"world_size": 1}}
    for layers, problems in ((2, []), (3, ["num_hidden_layers is 3, not 2"])):
        (tmp_path / "config.json").write_text(json.dumps({"pretrained_config": config | {"num_hidden_layers": layers}}))
        assert library_config_problems(job, ranks=1) == problems
