"""What the commands show of builds that mix formats."""

import json

import pytest
import yaml

from enginebuild_api.protocol.choices import Choices
from enginebuild_api.protocol.manifest import Manifest
from enginebuild_api.resources.results import Metrics, Resolved, ValidationResult
from enginebuild_cli.cluster_builds import read_cluster_build
from enginebuild_cli.display import status_text
from enginebuild_cli.page.comparison import comparison_page
from enginebuild_cli.page.sections import build_page
from enginebuild_cli.page.subject import Subject
from tests.support.browser import evaluate
from tests.support.cli import enginebuild, resource
from tests.support.preflight import H100, config_of

HOSTILE = "<img src=x onerror=alert(1)>"
MODULES = ("self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj", "mlp.down_proj")


def test_init_writes_an_auto_build_that_check_and_plan_accept(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config_of("Llama-3.1-70B")))
    options = ["--model-config", tmp_path / "config.json"]
    written = enginebuild("init", "a/b", "--gpu", H100, "--format", "auto", "--max-kl-divergence", "0.05", *options)
    assert (written.returncode, written.stderr) == (0, "")
    spec = yaml.safe_load(written.stdout)["spec"]
    assert (spec["output"], spec["parallelism"]["tensor"]) == ("PyTorchCheckpoint", 1)
    assert spec["validation"] == {"skip": False, "maxKlDivergence": 0.05}
    for command in ("check", "plan"):
        assert enginebuild(command, "-f", "-", *options, stdin=written.stdout).returncode == 0


def estimate(bits, divergence):
    return {"bitsPerWeight": bits, "klDivergence": divergence}


def auto_page():
    formats = [
        {name: ("nvfp4", "fp8", "nvfp4", "none", "nvfp4")[layer * (row + 1) % 5] for row, name in enumerate(MODULES)}
        for layer in range(30)
    ]
    formats[29] = {HOSTILE: HOSTILE, "mlp.experts": "int4_awq", "mlp.up_proj": "w4a8_awq"}
    trials = [
        {"estimate": estimate(5, 0.1), "klDivergence": 0.15, "perplexityRatio": 1.2, "failed": ["logits-kl", HOSTILE]},
        {"estimate": estimate(5.5, 0.08), "failed": ["overflow"]},
        {"estimate": estimate(6, 0.06), "klDivergence": 0.1, "perplexityRatio": 1.05},
    ]
    frontier = [estimate(4.5, 0.2), estimate(5, 0.1), estimate(6, 0.06), estimate(8, 0.02), estimate(16, 0)]
    choices = Choices(bits_per_weight=6, formats=formats, frontier=frontier, trials=trials)
    checks = [{"name": "logits-kl", "result": "Passed", "value": 0.1, "threshold": 0.125}]
    manifest = Manifest.model_validate(
        {"key": "k", "output": "PyTorchCheckpoint", "createdAt": "2026-01-01T00:00:00Z", "inputs": {}, "resolved": {}}
        | {"files": [], "quantization": choices, "validation": ValidationResult(result="Passed", checks=checks)}
        | {"tools": {}, "metrics": {}}
    )
    return build_page(Subject(Resolved(model="a/b"), Metrics(), [], manifest.validation, manifest, {}))


LOOK = """{
    heights: ['.cross', '.budget', 'circle'].map(name => [...page.querySelectorAll(name)]
        .map(mark => mark.getBoundingClientRect()).map(at => at.y + at.height / 2)),
    cells: [...page.querySelectorAll('td.chip')].map(cell => [cell.title, cell.innerText]),
    legend: [...page.querySelectorAll('.legend .chip')].map(chip => [chip.title, chip.innerText]),
    texts: ['loss-against-size', 'formats'].map(id => page.getElementById(id).innerText),
    active: page.querySelectorAll('script, img').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
}"""


def test_a_browser_shows_the_trials_around_the_budget_and_each_format_as_text(tmp_path):
    (tmp_path / "page.html").write_text(auto_page())
    seen = evaluate(tmp_path / "page.html", LOOK, tmp_path, width=420)
    [failed], [budget], [passed] = seen["heights"]
    assert failed < passed
    assert budget == pytest.approx((failed + passed) / 2, abs=0.5)
    legend = dict(seen["legend"])
    assert len(set(legend.values())) == len(legend) == 6
    assert [legend[name] for name, _ in seen["cells"]] == [code for _, code in seen["cells"]]
    assert len(seen["cells"]) == 29 * 4 + 3
    assert all(HOSTILE in text for text in seen["texts"])
    assert ("not finite" in seen["texts"][0], "6 bits a weight" in seen["texts"][1]) == (True, True)
    assert (seen["active"], seen["overflow"]) == (0, 0)


def member(name, size, divergence, *, passed=True, validated=True, model="a/b", **spec):
    """As in a real status, a failed member has the artifact of an earlier spec."""
    ready = {"type": "Ready", "status": str(passed), "reason": "Built" if passed else "ValidationFailed", "message": ""}
    verdict = "Passed" if passed else "Failed"
    artifact = {"uri": "", "path": "", "digest": "d", "output": "PyTorchCheckpoint", "validated": validated}
    estimates = {"weightsBytes": size, "hostBytes": 0, "sharedMemoryBytes": 0, "diskBytes": 0}
    status = {
        "conditions": [ready | {"observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "resolved": {"model": model, "estimates": estimates},
        "artifact": artifact | {"sizeBytes": size if passed else 1, "bitsPerWeight": 5.375},
        "validation": {"result": verdict, "checks": [{"name": "logits-kl", "result": verdict, "value": divergence}]},
    }
    return read_cluster_build(resource(name, output="PyTorchCheckpoint", **spec) | {"status": status})


def members():
    return [
        member("wide", 8000, 0.02),
        member("mixed", 5000, 0.06),
        member("unchecked", 1000, None, validated=False),
        member("narrow", 2000, 0.2, passed=False, parallelism={"tensor": 2}),
        member("auto", 16000, 0.1, passed=False, quantization={"format": "auto"}),
        member("later", 3000, 0.1, passed=False, quantization={"format": "fp2"}),
    ]


def test_a_set_names_its_smallest_validated_member_and_plots_a_failed_one_at_its_estimate():
    page = comparison_page(members())
    assert "<strong>mixed</strong>: 5.0 kB, 5.38 bits a weight." in page
    assert "<td>4.0 kB, estimated</td>" in page
    assert "narrow (failed, size estimated): 0.2, 4.0 kB" in page
    assert (page.count("<circle"), page.count('class="cross"')) == (2, 1)


def test_each_model_of_a_set_has_its_own_smallest_member():
    page = comparison_page([*members(), member("other", 9000, 0.01, model="c/d")])
    assert all(words in page for words in ("<strong>mixed</strong>, of a/b", "<strong>other</strong>, of c/d"))


def test_status_gives_the_size_and_the_bits():
    assert "Artifact: PyTorchCheckpoint, 5.0 kB, 5.38 bits a weight, d" in status_text(members()[1])


def test_a_failed_attempts_page_has_its_trials_its_error_bars_and_the_answers_that_flipped():
    flipped = {"change": "lost", "where": "q.csv at line 2", "question": HOSTILE, "expected": "4", "source": "4"}
    accuracy = {"check": "accuracy-exact", "questions": 8, "sourceAccuracy": 0.5, "artifactAccuracy": 0.25}
    details = {"accuracy": [accuracy | {"lost": 2, "gained": 0, "flipped": [flipped | {"artifact": "5"}]}]}
    checks = [{"name": "logits-kl", "result": "Failed", "value": 0.2, "standardError": 0.0123, "threshold": 0.1}]
    validation = ValidationResult(result="Failed", checks=checks, details=details)
    choices = Choices(bits_per_weight=5, trials=[{"estimate": estimate(5, 0.1), "klDivergence": 0.2, "failed": ["x"]}])
    page = build_page(Subject(Resolved(), Metrics(), [], validation, None, {}, "Failed", choices=choices))
    assert all(
        text in page for text in ("0.0123", "50.00%", "25.00%", "line 2", "1 more flipped", "Trial 1", "&lt;img")
    )
    assert HOSTILE not in page
