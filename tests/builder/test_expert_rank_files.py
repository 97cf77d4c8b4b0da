"""Rank files of mixtures of experts: their layouts, and what the gate makes of good and of damaged ones."""

import json
from pathlib import Path

import pytest
import torch
from mpi4py import MPI
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from enginebuild_api.hardware.layout import Layout
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import read_config
from enginebuild_builder.modeling.reference.model import ReferenceRunner
from enginebuild_builder.modeling.reference.rank_files import read_shard
from enginebuild_builder.modeling.runner import Request, Serving
from tests.support.adapters import write_adapter
from tests.support.convert import convert, parallelism_of
from tests.support.gate import QUICK, RANKS, checks, damaged, failures, times, with_setting, with_tensor
from tests.support.models import read_weights, write_model
from tests.support.sources import built, change_tensors, prepared
from tests.support.validation import checks_of, validate_all

SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 128}
ADAPTED = ("q_proj", "gate", "w1", "w2", "w3")
MLP = "transformer.layers.1.mlp"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    return {
        "mixtral": write_model(folder / "mixtral", "mixtral", **SMALL),
        "qwen3_moe": write_model(folder / "qwen3_moe", "qwen3_moe", **SMALL),
        "renormalized": write_model(folder / "renormalized", "qwen3_moe", norm_topk_prob=True, **SMALL),
    }


@pytest.fixture(scope="module")
def jobs(sources):
    return {name: built(source, output=RANKS, validation=QUICK) for name, source in sources.items()}


def test_a_rank_holds_its_experts_with_the_up_projection_on_top(sources, tmp_path):
    folder = convert(sources["mixtral"], tmp_path, Layout(4, moe_expert=2))
    source = {name: torch.from_numpy(each.astype("float32")) for name, each in read_weights(sources["mixtral"]).items()}
    block = "model.layers.1.block_sparse_moe"
    for rank, (first, rows) in enumerate([(0, slice(64)), (2, slice(64)), (0, slice(64, 128)), (2, slice(64, 128))]):
        shard = load_file(folder / f"rank{rank}.safetensors")
        assert shard[f"{MLP}.router.weight"].dtype == torch.float32
        assert torch.equal(shard[f"{MLP}.router.weight"], source[f"{block}.gate.weight"])
        for place in range(2):
            gate, down, up = (source[f"{block}.experts.{first + place}.w{number}.weight"] for number in (1, 2, 3))
            assert torch.equal(shard[f"{MLP}.fc.weight"][place].float(), torch.cat([up[rows], gate[rows]]))
            assert torch.equal(shard[f"{MLP}.proj.weight"][place].float(), down[:, rows])
    config = json.loads((folder / "config.json").read_text())
    assert (config["mapping"]["moe_tp_size"], config["mapping"]["moe_ep_size"]) == (2, 2)
    assert (config["moe"], config["hidden_act"]) == ({"num_experts": 4, "top_k": 2, "normalization_mode": 1}, "swiglu")


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe", "renormalized"])
def test_the_reference_runtime_answers_as_transformers_does(jobs, name):
    found = checks(jobs[name])
    assert not failures(found)
    assert found["weights"].value == 0
    assert found["routing"].value > 0.999
    assert found["logits-kl"].value < 1e-5


def test_the_runtime_tells_which_experts_each_token_went_to(jobs):
    job, prompts = jobs["qwen3_moe"], [list(range(20)), [7, 8, 9]]
    config, source = read_config(Path(job.artifact_dir)), AutoModelForCausalLM.from_pretrained(job.source_dir).float()
    shard, world = read_shard(Path(job.artifact_dir), config, 0), Group(MPI.COMM_SELF)
    runner = ReferenceRunner(config, shard, world, torch.device("cpu"), None, Serving(chunk=8))
    for prompt, generation in zip(prompts, runner.generate(Request(prompts, 2)), strict=True):
        logits = source(torch.tensor([prompt]), output_router_logits=True).router_logits
        assert generation.routing.tolist() == torch.stack(logits).topk(3).indices.tolist()


def swap_experts(stack):
    return stack[[1, 0, *range(2, len(stack))]]


def swap_halves(stack):
    return stack.roll(stack.shape[1] // 2, 1)


DAMAGE = {
    "swapped experts": (with_tensor(f"{MLP}.proj.weight", swap_experts), {"weights", "logits-kl"}),
    "swapped halves": (with_tensor(f"{MLP}.fc.weight", swap_halves), {"weights", "logits-kl"}),
    "router": (times(f"{MLP}.router.weight", 1.01), {"weights"}),
    "narrow router": (with_tensor(f"{MLP}.router.weight", torch.Tensor.bfloat16), {"files"}),
    "an expert short": (with_tensor(f"{MLP}.fc.weight", lambda stack: stack[1:]), {"files"}),
    "normalization": (with_setting("config.json", "moe", "normalization_mode", value=1), {"config"}),
    "top_k": (with_setting("config.json", "moe", "top_k", value=2), {"config"}),
    "ungated": (with_setting("config.json", "hidden_act", value="silu"), {"config"}),
    "mapping": (with_setting("config.json", "mapping", "moe_ep_size", value=2), {"config"}),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_experts_fail(jobs, name):
    damage, failing = DAMAGE[name]
    assert failures(checks(damaged(jobs["qwen3_moe"], damage))).keys() >= failing


def swap_ranks(folder):
    """Only their experts."""
    paths = [folder / f"rank{rank}.safetensors" for rank in (1, 2)]
    shards = [{name: each.clone() for name, each in load_file(path).items()} for path in paths]
    for path, own, other in zip(paths, shards, reversed(shards), strict=True):
        save_file(own | {name: each for name, each in other.items() if each.dim() == 3}, path)


@pytest.mark.full
def test_experts_run_on_every_kind_of_layout(sources, tmp_path):
    layouts = {
        "mixtral": [Layout(2, moe_expert=2), Layout(4, moe_expert=2), Layout(2, 1, 2)],
        "qwen3_moe": [Layout(2, 2), Layout(4, moe_expert=4), Layout(1, 2, 2)],
    }
    cases = {
        f"{name} {layout!r}": built(sources[name], output=RANKS, validation=QUICK, parallelism=parallelism_of(layout))
        for name in layouts
        for layout in layouts[name]
    }
    cases["adapted"] = adapted(sources, parallelism={"tensor": 4, "moeExpert": 2})
    swapped = damaged(cases[f"mixtral {Layout(4, moe_expert=2)!r}"], swap_ranks)
    results = {name: checks_of(each) for name, each in validate_all(cases | {"swapped": swapped}, tmp_path).items()}
    assert "weights" in failures(results.pop("swapped"))
    for name, found in results.items():
        assert not failures(found), name
        assert found["logits-kl"].value < 1e-5, name
        assert found["routing"].value > 0.999, name


def adapted(sources, modules=ADAPTED, **spec):
    source = sources["mixtral"]
    write_adapter(source.parent / "adapter", source, modules=modules, strength=1)
    lora = {"adapters": [{"name": "adapter", "volume": {"claimName": "m", "path": "adapter"}}]}
    return built(source, output=RANKS, validation=QUICK, lora=lora, **spec)


@pytest.mark.parametrize("modules", [ADAPTED, ["w2"], ["q_proj"]])
def test_an_adapter_on_the_router_and_the_experts_is_applied(sources, modules):
    found = checks(adapted(sources, modules))
    assert not failures(found)
    assert found["adapters-mixed"].value < 1e-5


def stack_experts(tensors, block, gate, up, down):
    """As transformers 5 holds them."""
    for layer in (f"model.layers.{index}" for index in range(2)):
        tensors[f"{layer}.mlp.gate.weight"] = router = tensors.pop(f"{layer}.{block}.gate.weight")
        gates, ups, downs = (
            torch.stack([tensors.pop(f"{layer}.{block}.experts.{n}.{part}.weight") for n in range(len(router))])
            for part in (gate, up, down)
        )
        tensors |= {f"{layer}.mlp.experts.gate_up_proj": torch.cat([gates, ups], 1)}
        tensors |= {f"{layer}.mlp.experts.down_proj": downs}


def test_a_stacked_source_gives_the_same_files(jobs, tmp_path):
    source = write_model(tmp_path / "model", "qwen3_moe", **SMALL)
    change_tensors(source, lambda tensors: stack_experts(tensors, "mlp", "gate_proj", "up_proj", "down_proj"))
    job = built(source, output=RANKS, validation=QUICK)
    assert len({Path(each.artifact_dir, "rank0.safetensors").read_bytes() for each in (job, jobs["qwen3_moe"])}) == 1
    assert not failures(checks(job))


def test_stacks_under_other_names_are_only_for_a_pytorch_checkpoint(tmp_path):
    source = write_model(tmp_path / "model", "mixtral", **SMALL)
    change_tensors(source, lambda tensors: stack_experts(tensors, "block_sparse_moe", "w1", "w3", "w2"))
    assert prepared(source)[1]
    assert "block_sparse_moe.gate.weight" in prepared(source, output=RANKS)[0].failure.text()


@pytest.mark.parametrize(
    ("config", "said"),
    [({"mlp_only_layers": [0]}, "a layer without several experts"), ({"hidden_act": "gelu"}, "activation gelu")],
)
def test_what_tensorrt_llm_s_experts_lack_is_refused_in_preflight(tmp_path, config, said):
    report, job = prepared(write_model(tmp_path / "model", "qwen3_moe", **SMALL, **config), output=RANKS)
    assert not job
    assert said in report.failure.text()
