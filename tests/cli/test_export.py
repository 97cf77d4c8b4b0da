"""`enginebuild export` and `verify --loadable`, on artifacts that the stand-in built. No server loads them."""

import json
import runpy
import shutil
from dataclasses import replace
from importlib.metadata import distribution

import pytest
import yaml
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import read_shape
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.main import app
from enginebuild_cli.serving.model import read_model
from enginebuild_cli.serving.splitting import chosen_layout, stored_block
from enginebuild_cli.serving.triton import repository, triton
from enginebuild_cli.serving.trtllm_serve import trtllm_serve
from hack.apiserver import api_server
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support.cli import artifact_folder, enginebuild, run_build
from tests.support.engines import TINY, build_engine
from tests.support.models import write_model
from tests.support.preflight import SMOL, config_of

# By its path, because the package around it imports gRPC.
SCHEMA = runpy.run_path(str(distribution("tritonclient").locate_file("tritonclient/grpc/model_config_pb2.py")))
CLAIM = ("--name", "llama", "--uri", "pvc://workspace/artifacts/abc")
LOOKAHEAD = {"lookahead": {"windowSize": 4, "ngramSize": 3, "verificationSetSize": 2}}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    model = write_model(folder / "model", "mistral", sliding_window=64, **TINY)
    (model / "tokenization_own.py").write_text("OWN = 1\n")
    status = build_engine(
        folder,
        model={"volume": {"claimName": "models", "path": "model"}, "trustRemoteCode": True},
        parallelism={"tensor": 2},
        limits={"maxBatchSize": 4, "maxSeqLen": 256, "maxNumTokens": 128},
    )
    return artifact_folder(folder, status)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    write_model(folder / "model", **TINY)
    return artifact_folder(folder, run_build(folder, output="PyTorchCheckpoint"))


def invoke(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def objects(*arguments):
    return {item["kind"]: item for item in yaml.safe_load_all(invoke("export", "deployment", *arguments).stdout)}


def pod_of(found):
    return found["Deployment"]["spec"]["template"]["spec"]


def edited(artifact, folder, **changes):
    """A copy of the manifest alone. A mapping is merged into the field."""
    manifest = json.loads((artifact / "manifest.json").read_text())
    for name, value in changes.items():
        manifest[name] = manifest[name] | value if isinstance(value, dict) else value
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder / "manifest.json"


def parsed(text):
    config = text_format.Parse(text, SCHEMA["ModelConfig"]())
    return config, {name: value.string_value for name, value in config.parameters.items()}


def test_an_engine_carries_its_tokenizer_with_the_models_config_and_code(engine):
    names = {"config.json", "tokenization_own.py", "tokenizer.json", "tokenizer_config.json"}
    assert {path.name for path in (engine / "tokenizer").iterdir()} == names
    assert json.loads((engine / "tokenizer/config.json").read_text())["model_type"] == "mistral"
    assert "build_config" in json.loads((engine / "config.json").read_text())
    assert (engine / "tokenization_own.py").exists()


def test_trtllm_serve_gets_the_engines_image_gpus_and_limits(engine):
    result = enginebuild("export", "deployment", "-", *CLAIM, stdin=(engine / "manifest.json").read_text())
    assert result.returncode == 0, result.stderr
    assert "warning: the artifact is unvalidated" in result.stderr
    found = {item["kind"]: item for item in yaml.safe_load_all(result.stdout)}
    pod = pod_of(found)
    (server,) = pod["containers"]
    assert server["image"] == "nvcr.io/nvidia/tensorrt-llm/release:1.2.1"
    assert (pod["nodeSelector"], server["resources"]) == (
        {"nvidia.com/gpu.product": GPU_PRODUCT},
        {"limits": {"nvidia.com/gpu": "2"}},
    )
    assert server["args"][:3] == ["trtllm-serve", "serve", "/models/llama"]
    assert set(server["args"]) >= {
        *("--backend=tensorrt", "--tokenizer=/models/llama/tokenizer", "--tp_size=2", "--trust_remote_code"),
        *("--max_batch_size=4", "--max_seq_len=256", "--max_num_tokens=128", "--enable_chunked_prefill"),
    }
    mount = {"name": "artifact", "mountPath": "/models/llama", "subPath": "artifacts/abc", "readOnly": True}
    assert mount in server["volumeMounts"]
    assert yaml.safe_load(found["ConfigMap"]["data"]["config.yaml"]) == {
        "kv_cache_config": {"enable_block_reuse": True, "max_attention_window": [64]}
    }


def test_tritons_schema_reads_the_repository(engine, tmp_path):
    result = invoke("export", "triton-repository", engine, "--out", tmp_path, "--streaming")
    assert result.stdout.count(f"--model-repository={tmp_path}") == 2
    config, parameters = parsed((tmp_path / "tensorrt_llm/config.pbtxt").read_text())
    assert (config.backend, config.max_batch_size, config.model_transaction_policy.decoupled) == (
        "tensorrtllm",
        4,
        True,
    )
    required = {tensor.name for tensor in config.input if not tensor.optional}
    assert required == {"input_ids", "input_lengths", "request_output_len"}
    assert (tmp_path / "tensorrt_llm/1").is_dir()
    wanted = {"gpt_model_path": str(engine), "enable_chunked_context": "true", "max_attention_window_size": "64"}
    assert parameters.items() >= wanted.items()
    for out, words in ((tmp_path, "not empty"), (engine / "repository", "no longer verify")):
        with pytest.raises(UnreadableInputError, match=words):
            invoke("export", "triton-repository", engine, "--out", out)


@given(path=st.text())
def test_a_path_stays_text_in_the_repository(engine, path):
    files = repository(read_model(engine, None, None), path, streaming=False)
    assert parsed(files["tensorrt_llm/config.pbtxt"])[1]["gpt_model_path"] == path


def test_both_servers_get_the_lookahead(engine, tmp_path):
    manifest = edited(engine, tmp_path, inputs={"speculative": LOOKAHEAD})
    settings = yaml.safe_load(objects(manifest, *CLAIM)["ConfigMap"]["data"]["config.yaml"])["speculative_config"]
    assert [settings[f"max_{name}_size"] for name in ("window", "ngram", "verification_set")] == [4, 3, 2]
    _, parameters = parsed(objects(manifest, *CLAIM, "--server=triton")["ConfigMap"]["data"]["config.pbtxt"])
    assert [parameters[f"lookahead_{name}_size"] for name in ("window", "ngram", "verification_set")] == ["4", "3", "2"]


def test_a_checkpoint_is_split_as_asked(checkpoint):
    arguments = (checkpoint, *CLAIM, "--image=server", "--tensor=2", "--pipeline=2")
    (server,) = pod_of(objects(*arguments))["containers"]
    assert {"--backend=pytorch", "--tp_size=2", "--pp_size=2", "--tokenizer=/models/llama"} <= set(server["args"])
    found = objects(*arguments, "--server=triton")
    settings = yaml.safe_load(found["ConfigMap"]["data"]["model.yaml"])
    assert (settings["model"], settings["tensor_parallel_size"]) == ("/models/llama", 2)
    assert pod_of(found)["containers"][0]["resources"] == server["resources"] == {"limits": {"nvidia.com/gpu": "4"}}


@pytest.mark.parametrize(
    ("architecture", "config", "release"),
    [
        ("LlamaForCausalLM", {}, "1.2.1"),
        ("LlamaForCausalLM", {"quantization_config": {"quant_algo": "NVFP4"}}, "1.2.1"),
        ("LlamaForCausalLM", {"quantization_config": {"quant_algo": "MIXED_PRECISION"}}, "1.3.0"),
        ("LlamaForCausalLM", {"rope_parameters": {"rope_theta": 5e5}}, "1.3.0"),
        ("Qwen3_5MoeForConditionalGeneration", {}, "1.3.0"),
        ("GraniteMoeForCausalLM", {}, None),
    ],
)
def test_a_checkpoint_gets_the_oldest_image_that_loads_it(checkpoint, architecture, config, release):
    model = read_model(checkpoint, None, None)
    manifest = model.manifest.replace(resolved=model.manifest.resolved.replace(architecture=architecture))
    model = replace(model, manifest=manifest, config=model.config | config)
    if release:
        assert trtllm_serve(model, "/m", None).image == f"nvcr.io/nvidia/tensorrt-llm/release:{release}"
    if release != "1.2.1":
        with pytest.raises(UnreadableInputError, match="--image"):
            triton(model, "/m", None, streaming=False) if release else trtllm_serve(model, "/m", None)


@pytest.mark.parametrize(
    ("name", "block", "asked", "expected"),
    [
        (SMOL, 1, (1, 3, None), Layout(3, 1)),
        (SMOL, 1, (2, None, None), Layout(1, 2)),
        (SMOL, 1, (1, 2, None), "9 attention heads.*one of 1, 3"),
        (SMOL, 1, (1, 1, 31), "--pipeline 31"),
        ("Llama-2-7B", 1, (1, 4, None), Layout(4, 1)),
        ("Llama-2-7B", 128, (1, 4, None), "11008 does not divide by 4 in blocks of 128.*one of 1, 2,"),
        ("Qwen3-30B-A3B", 128, (4, None, None), Layout(4, 1, moe_expert=4)),
    ],
)
def test_a_split_fits_the_heads_and_the_blocks(name, block, asked, expected):
    shape = read_shape(config_of(name))
    if isinstance(expected, Layout):
        assert chosen_layout(shape, block, *asked) == expected
    else:
        with pytest.raises(NegativeVerdictError, match=expected):
            chosen_layout(shape, block, *asked)


@pytest.mark.parametrize(
    ("settings", "block"),
    [
        ({"quant_algo": "FP8"}, 1),
        ({"quant_algo": "NVFP4"}, 16),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 128),
        ({"quantized_layers": {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "W4A8_AWQ", "group_size": 64}}}, 64),
        ({"config_groups": {"group_0": {"weights": {"group_size": 32}}}}, 32),
    ],
)
def test_a_checkpoints_block_is_read_from_its_config(settings, block):
    assert stored_block({"quantization_config": settings}) == block


def test_a_uri_must_be_the_manifests(checkpoint):
    digest = read_model(checkpoint, None, None).manifest.digest.removeprefix("sha256:")[:32]
    for place, flags in (("pvc://work/artifacts/{}", ()), ("s3://engines/{}/", ("--pull-image=builder",))):
        for name in (checkpoint.name, digest):
            assert objects(checkpoint, "--name=a", f"--uri={place.format(name)}", *flags)
        with pytest.raises(NegativeVerdictError, match="another artifact's"):
            objects(checkpoint, "--name=a", f"--uri={place.format('0' * 32)}", *flags)
    assert "nothing checks that" in invoke("export", "deployment", checkpoint, *CLAIM).stderr


@pytest.mark.parametrize(
    ("changes", "arguments", "error", "words"),
    [
        ({"output": "TensorRTCheckpoint"}, (), NegativeVerdictError, "input of trtllm-build"),
        ({"inputs": {"vae": "sha256:0"}}, (), NegativeVerdictError, "DiT"),
        ({"inputs": {"gpusPerNode": 1}}, (), NegativeVerdictError, "perNode: 2"),
        ({"inputs": {"build": {"plugins": {"attention": "disable"}}}}, (), NegativeVerdictError, "in flight"),
        ({"files": []}, (), NegativeVerdictError, "no tokenizer"),
        ({"tools": {"tensorrt_llm": "1.1.0"}}, (), UnreadableInputError, "--image.*1.1.0"),
        ({"tools": {"tensorrt": "10.14.2.1"}}, ("--server=triton",), UnreadableInputError, "--image.*10.14.2.1"),
        ({"version": 2}, (), UnreadableInputError, "later release"),
        ({}, ("--name=Llama",), UnreadableInputError, "--name"),
        ({}, ("--uri=file:///artifact",), UnreadableInputError, "--uri"),
        ({}, ("--uri=pvc://workspace/a/../..",), UnreadableInputError, "--uri"),
        ({}, ("--uri=s3://engines/llama",), UnreadableInputError, "--pull-image"),
        ({}, ("--uri=s3://engines/latest", "--pull-image=builder"), UnreadableInputError, "it moves"),
        ({}, ("--tensor=4",), UnreadableInputError, "fixed"),
        ({}, ("--node-selector=pool",), UnreadableInputError, "KEY=VALUE"),
    ],
)
def test_what_cannot_be_served_is_refused(engine, tmp_path, changes, arguments, error, words):
    with pytest.raises(error, match=words):
        objects(edited(engine, tmp_path, **changes), *CLAIM, *arguments)


def test_the_api_server_admits_the_objects(engine, checkpoint, tmp_path):
    pulled = ("--pull-image=builder", "--secret=credentials")
    cases = [
        (engine, *CLAIM),
        (engine, "--name=y", "--uri=s3://engines/a b/$(HOME)", *pulled, "--server=triton", "--node-selector=pool=1e3"),
        (checkpoint, "--name=oci", "--uri=oci://registry.example/a:b", *pulled, "--server=triton", "--image=server"),
    ]
    text = "---\n".join(invoke("export", "deployment", *case).stdout for case in cases)
    with api_server(tmp_path) as server:
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        server.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": labels}})
        assert server.kubectl("apply", "--validate=strict", "--filename=-", input=text).stderr == ""
        template = server.request("GET", "/apis/apps/v1/namespaces/default/deployments/y")["spec"]["template"]["spec"]
    digest = read_model(engine, None, None).manifest.digest
    command = ["enginebuild", "pull", "s3://engines/a b/$$(HOME)", "/models/y", "--digest", digest]
    assert (template["initContainers"][0]["command"], template["nodeSelector"]) == (command, {"pool": "1e3"})
    assert template["containers"][0]["args"].count("tritonserver") == 2


def machine_problems(artifact, **variables):
    result = enginebuild("verify", artifact, "--loadable", "-o", "json", env=variables)
    answer = json.loads(result.stdout)
    assert (answer["ok"], result.returncode) == ((False, 1) if answer["problems"] else (True, 0))
    return [problem.partition(":")[0] for problem in answer["problems"]]


def test_verify_compares_the_machine_with_the_engine(engine, checkpoint, tmp_path):
    stand_in = stand_in_environment()
    assert machine_problems(engine, **stand_in) == machine_problems(checkpoint) == []
    assert machine_problems(engine, PATH=stand_in["PATH"], STAND_IN_GPUS="1") == [
        "GPU count",
        "TensorRT-LLM",
        "TensorRT",
    ]
    shutil.copytree(engine, tmp_path, dirs_exist_ok=True)
    for gpu, tools, expected in (
        ("NVIDIA H200 (compute capability 9.0)", {"tensorrt": "10.14.1.48.post1"}, ["GPU model"]),
        ("NVIDIA L4 (compute capability 8.9)", {"tensorrt": "10.14.1.47"}, ["GPU compute capability", "TensorRT"]),
    ):
        edited(engine, tmp_path, gpus=[gpu], tools=tools)
        assert machine_problems(tmp_path, **stand_in) == expected
