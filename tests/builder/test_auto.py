"""`format: auto`: the choice of a mixture, the widening after a failure, and whole builds."""

import json
import math
import random
from itertools import product
from pathlib import Path

import pytest
import torch
import transformers

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.formats import FORMATS
from enginebuild_api.planning import auto
from enginebuild_api.protocol.checks import at_least, at_most, conclude
from enginebuild_api.protocol.choices import Estimate
from enginebuild_api.protocol.manifest import Manifest
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.quantized import HUGGING_FACE, read_matrix
from enginebuild_builder.pipeline.budget import next_target, trial_of
from enginebuild_builder.quantize.auto.mixtures import Mixtures, Option
from tests.support.architectures import ARCHITECTURES, save_tiny
from tests.support.auto import AUTO, CALIBRATION, chosen
from tests.support.cli import artifact_folder, enginebuild, ready, run_build
from tests.support.gate import HF, QUICK, build, checks, failures
from tests.support.sources import change_tensors, tensors_in


@pytest.mark.parametrize("seed", range(40))
def test_no_mixture_within_the_loss_is_smaller(seed):
    draw = random.Random(seed)
    groups = [
        [Option(size * bits, loss * share) for bits, share in [(4.5, 1), (8, 0.1), (16, 0)][draw.randrange(2) :]]
        for size, loss in ((draw.choice([1, 3, 8, 40]), draw.expovariate(1)) for _ in range(draw.randint(1, 6)))
    ]
    mixtures = Mixtures(groups)

    def size_of(mixture):
        return sum(options[index].size for options, index in zip(groups, mixture, strict=True))

    every = list(product(*(range(len(options)) for options in groups)))
    target = draw.random() ** 2 * max(map(mixtures.loss, every))
    chosen = mixtures.smallest(target)
    assert mixtures.loss(chosen) <= target
    assert size_of(chosen) == min(size_of(each) for each in every if mixtures.loss(each) <= target)
    frontier = [(size_of(each), -mixtures.loss(each)) for each in mixtures.frontier(10)]
    assert all(list(column) == sorted(set(column)) for column in zip(*frontier, strict=True))
    assert (frontier[0][0], frontier[-1][1]) == (min(map(size_of, every)), 0)


def after(*failed, loss=0.1, trials=1):
    result = conclude("reference", [at_most("logits-kl", "KL", 0.01, 1), *failed])
    return next_target([trial_of(Estimate(bits_per_weight=5, kl_divergence=loss), result)] * trials, result)


def test_the_next_target_follows_the_worst_failure_and_the_trials_end():
    twice = at_most("general-kl", "KL", 0.2, 0.1)
    assert after(twice) == pytest.approx(0.05 * 0.95)
    assert after(twice, at_most("perplexity", "ratio", 1.1**4, 1.1)) == pytest.approx(0.025 * 0.95, rel=1e-3)
    assert after(at_least("logits-top1", "agreement", 0.5, 0.9)) == after(at_most("general-kl", "KL", math.nan, 0.1))
    targets = [after(twice, trials=count) for count in range(1, 6)]
    assert targets[0] > targets[1] > targets[2] > targets[3] == 0
    assert targets[4] is after(twice, loss=0) is after(twice, at_most("weights", "error", 1, 0)) is None


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its first layer's attention adds nearly nothing, so its loss must be measured as the least."""
    folder = write_tiny_model(tmp_path_factory.mktemp("auto") / "model", "llama", 0, steps=20)
    change_tensors(folder, lambda tensors: tensors["model.layers.0.self_attn.o_proj.weight"].mul_(0.001))
    return folder


def test_a_mixture_is_what_overrides_give_and_spares_the_modules_that_matter(source):
    _, smallest = chosen(source, 1e3, {"kvCache": "fp8"})
    assert smallest.bits_per_weight == 4.5
    job, choices = chosen(source, smallest.estimate.kl_divergence / 20, {"kvCache": "fp8"})
    assert {name for layer in choices.formats for name in layer.values()} == {"nvfp4", "fp8", "none"}
    assert choices.formats[0]["self_attn.q_proj"] == choices.formats[0]["self_attn.o_proj"] == "nvfp4"
    overrides = [
        {"modules": [f"model.layers.{index}.{module}"], "format": name}
        for index, layer in enumerate(choices.formats)
        for module, name in layer.items()
    ]
    by_hand = build(source, "nvfp4", "fp8", quantization={"overrides": overrides})
    ours, theirs = ({name: each.float() for name, each in tensors_in(it.artifact_dir).items()} for it in (job, by_hand))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for name in ("hf_quant_config.json", "config.json"):
        assert Path(job.artifact_dir, name).read_bytes() == Path(by_hand.artifact_dir, name).read_bytes()
    assert not failures(checks(job))


def test_a_groups_sensitivity_is_what_transformers_loses_with_that_group_rounded(tmp_path):
    """In a model with no muted group, whose loss would be below what float32 resolves."""
    source = write_tiny_model(tmp_path / "model", "llama", 0)
    job, _ = chosen(source, 1e3)
    (path,) = Path(job.artifact_dir).parent.glob("unfinished/*/sensitivities.json")
    groups, tensors = json.loads(path.read_text()), tensors_in(job.artifact_dir)
    rows = torch.cat(calibration_tokens(job, load_tokenizer(job)))

    def predictions(group=None):
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        for name in (*group["modules"], group["norm"]) if group else ():
            if name:
                module = model.get_submodule(stored := f"model.layers.{group['layer']}.{name}")
                matrix = read_matrix(tensors, stored, FORMATS["nvfp4"], HUGGING_FACE, torch.device("cpu"))
                module.weight.data = matrix.values() if matrix else tensors[f"{stored}.weight"].float()
                if matrix:
                    module.register_forward_pre_hook(lambda _, args, matrix=matrix: matrix.rounded_inputs(args[0]))
        return model(rows).logits.detach().log_softmax(-1)

    expected = predictions()
    theirs = torch.stack([(expected.exp() * (expected - predictions(each))).sum() for each in groups])
    ours = torch.tensor([each["losses"]["nvfp4"] for each in groups])
    assert len(groups) == 8
    torch.testing.assert_close(ours / ours.sum(), theirs / theirs.sum(), rtol=0.02, atol=1e-4)


def test_overrides_and_exclusions_hold_under_auto(source):
    fixed = {"overrides": [{"modules": ["*.0.self_attn"], "format": "fp8"}], "excludeModules": ["*.1.mlp.down_proj"]}
    job, choices = chosen(source, 1e3, fixed)
    assert (choices.formats[0]["self_attn.v_proj"], choices.formats[1]["mlp.down_proj"]) == ("fp8", "none")
    assert choices.formats[1]["self_attn.v_proj"] == "nvfp4"
    assert not failures(checks(job))


@pytest.mark.full
@pytest.mark.parametrize("algorithm", ["max", "gptq"])
@pytest.mark.parametrize("pair", [("w4a8_awq", "fp8"), ("int4_awq", "int8_wo")], ids="-".join)
def test_older_gpus_formats_mix_too_and_a_folder_of_them_passes_anywhere(source, monkeypatch, pair, algorithm):
    with monkeypatch.context() as patch:
        patch.setattr(auto, "_PAIRS", [pair])
        settings = {"algorithm": algorithm}
        job, choices = chosen(source, chosen(source, 1e3, settings)[1].estimate.kl_divergence / 4, settings)
    assert set(pair) <= {name for layer in choices.formats for name in layer.values()}
    assert not failures(checks(job.replace(read_only=True)))
    assert "which the spec does not ask for" in failures(checks(job))["files"]


@pytest.mark.full
def test_a_norm_that_an_overridden_module_shares_with_free_ones_takes_no_smoothing(tmp_path):
    model, norm = write_tiny_model(tmp_path / "model", "cohere", 0), "model.layers.0.input_layernorm.weight"
    change_tensors(model, lambda tensors: tensors[norm][5].mul_(30))
    fixed = {"overrides": [{"modules": ["*.self_attn"], "format": "nvfp4"}]}
    job, choices = chosen(model, 0.0, fixed, preflight={"waive": ["mixed-loader"]})
    assert choices.formats[0]["mlp.up_proj"] == "none"
    assert not failures(checks(job))


def test_what_a_killed_attempt_left_of_another_mixture_stays_out(source):
    job, _ = chosen(source, 1e3)
    (folder,) = Path(job.artifact_dir).parent.glob("unfinished/*/mixture")
    (folder / "model-00001-of-00002.safetensors").touch()
    assert [path.name for path in Path(chosen(source, 1e3)[0].artifact_dir).glob("model*")] == ["model.safetensors"]


def test_with_no_loss_to_spare_nothing_is_quantized_or_declared(source):
    job, choices = chosen(source, 0.0)
    assert choices.bits_per_weight == 16
    assert not Path(job.artifact_dir, "hf_quant_config.json").exists()
    assert not failures(checks(job))


GENERATORS = [name for name in ARCHITECTURES if name not in ("qwen3_classifier", "qwen3_bare")]


@pytest.mark.parametrize(
    "name", [name if name == "qwen3_moe" else pytest.param(name, marks=pytest.mark.full) for name in GENERATORS]
)
def test_a_mixture_of_any_architecture_has_sound_files(tmp_path, name):
    model, waived = save_tiny(name, tmp_path / "model"), {"waive": ["mixed-loader"]}
    smallest = chosen(model, 1e3, preflight=waived)[1]
    job, choices = chosen(model, smallest.estimate.kl_divergence / 4, preflight=waived)
    assert smallest.bits_per_weight < choices.bits_per_weight < 16
    assert not failures(checks(job))


BUDGET = 0.0002


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """It is calibrated on one token, whose embedding drowns what the layers add. So its sensitivities are too low."""
    folder = tmp_path_factory.mktemp("shifted")
    model = write_tiny_model(folder / "model", "llama", 0, steps=20)
    token = transformers.AutoTokenizer.from_pretrained(model).encode("~")[-1]
    change_tensors(model, lambda tensors: tensors["model.embed_tokens.weight"][token].mul_(100))
    rows = (json.dumps({"text": "~" * (64 + number)}) for number in range(16))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    return folder


def run_auto(folder, ranks=1, **validation):
    calibration = CALIBRATION | {"dataset": {"volume": {"claimName": "models", "path": "rows.jsonl"}}}
    quantization = AUTO | {"calibration": calibration}
    return run_build(
        folder, output=HF, quantization=quantization, validation=QUICK | validation, parallelism={"tensor": ranks}
    )


@pytest.mark.full
def test_a_build_widens_until_validation_passes(shifted):
    status = run_auto(shifted, ranks=2, maxKlDivergence=BUDGET)
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    folder = artifact_folder(shifted, status)
    choices = Manifest.model_validate_json((folder / "manifest.json").read_bytes()).quantization
    *failed, passed = choices.trials
    assert failed
    assert all(each.failed and each.estimate.bits_per_weight < passed.estimate.bits_per_weight for each in failed)
    assert passed.kl_divergence <= BUDGET < failed[-1].kl_divergence
    assert status["artifact"]["bitsPerWeight"] == passed.estimate.bits_per_weight
    assert not list((shifted / "workspace" / "staging").iterdir())
    assert enginebuild("report", folder, "--out", shifted / "page.html").returncode == 0
    assert ready(run_auto(shifted, ranks=2, maxKlDivergence=BUDGET))["reason"] == "CacheHit"


@pytest.mark.full
def test_a_budget_that_nothing_meets_says_what_came_closest(shifted):
    condition = ready(run_auto(shifted, maxPerplexityRatio=0.5))
    assert condition["reason"] == "ValidationFailed"
    assert "The closest had 16 bits a weight" in condition["message"]
