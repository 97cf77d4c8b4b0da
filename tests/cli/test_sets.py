import json

import pytest
import yaml

from hack.servers.hub import hub_server
from tests.support.browser import evaluate
from tests.support.cli import enginebuild, ready, resource
from tests.support.engines import WORKLOADS
from tests.support.models import write_model
from tests.support.preflight import MODELS
from tests.support.sets import DTYPES, SPLITS, axis, set_document

INTERNLM2 = WORKLOADS.parent / "sets/internlm2-7b.yaml"


def test_the_internlm2_set_plans_two_conversions_and_shares_engines_that_differ_only_at_run_time(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MODELS["InternLM2-7B"]["config"]))
    result = enginebuild("plan", "-f", INTERNLM2, "--model-config", tmp_path / "config.json", "-o", "json")
    assert result.returncode == 0, result.stdout
    planned = json.loads(result.stdout)
    [shared] = planned["sets"]
    assert (len(planned["results"]), shared["builds"], len(shared["artifacts"])) == (54, 54, 36)
    assert [{name.split("-")[2] for name in names} for names in shared["conversions"]] == [{"fp16"}, {"bf16"}]
    assert all(names[1:] in ([], [names[0].replace("-fmha-", "-fmha32-")]) for names in shared["artifacts"])


def test_a_bad_combination_is_named_with_its_field_and_a_fault_of_the_template_is_told_once():
    wrong = axis("tp", tp1={}, big={"parallelism": {"tensor": 1024, "pipeline": 2}})
    document = set_document(DTYPES, wrong, template={"dtpe": "x"}, exclude=[{"dtype": "fp16", "tp": "big"}])
    result = enginebuild("check", "-f", "-", stdin=yaml.safe_dump(document))
    assert result.returncode == 2
    assert result.stderr.splitlines()[1:] == [
        "  demo-fp16-tp1 and 2 more: spec.dtpe: unknown field; did you mean dtype?",
        "  demo-bf16-big: spec.parallelism: tensor x pipeline x context must be at most 1024",
    ]


def test_check_gives_each_member_a_verdict_and_asks_the_hub_once(tmp_path):
    splits = axis("tp", tp1={}, tp7={"parallelism": {"tensor": 7}})
    text = yaml.safe_dump(set_document(DTYPES, splits, template={"model": {"huggingFace": {"repo": "a/b"}}}))
    with hub_server({"a/b": write_model(tmp_path / "model")}) as hub:
        result = enginebuild("check", "-f", "-", "-o", "json", stdin=text, env={"HF_ENDPOINT": hub.url})
    results = json.loads(result.stdout)["results"]
    assert [each["name"] for each in results if not each["ok"]] == ["demo-fp16-tp7", "demo-bf16-tp7"]
    assert (result.returncode, len(results), hub.downloads) == (1, 4, [("config.json", 0)])


def test_run_goes_on_after_a_failure_unless_asked_to_stop(tmp_path):
    write_model(tmp_path / "model")
    splits = axis("tp", tp7={"parallelism": {"tensor": 7}}, tp1={})
    text = yaml.safe_dump_all([set_document(splits), set_document(splits, name="strict", stopOnFailure=True)])
    arguments = ["--workspace", tmp_path / "workspace", "--volume", f"models={tmp_path}", "-o", "json"]
    result = enginebuild("run", "-f", "-", *arguments, stdin=text)
    statuses = {item["metadata"]["name"]: item["status"] for item in json.loads(result.stdout)["items"]}
    assert result.returncode == 1
    assert {name: ready(status)["reason"] for name, status in statuses.items()} == {
        "demo-tp7": "InvalidSpec",
        "demo-tp1": "Built",
        "demo": "BuildFailed",
        "strict-tp7": "InvalidSpec",
        "strict": "BuildFailed",
    }
    assert [(statuses[name]["succeeded"], statuses[name]["pending"]) for name in ("demo", "strict")] == [(1, 0), (0, 1)]
    page = enginebuild("report", "-f", "-", "--out", "-", stdin=result.stdout).stdout
    assert all(words in page for words in ("1 of 3 builds are Ready", "Built, unvalidated", "No artifact has a figure"))


def finished(name, size, divergence, reason="Built", message=""):
    verdict, truth = ("Passed", "True") if reason == "Built" else ("Failed", "False")
    condition = {"type": "Ready", "status": truth, "reason": reason, "message": message, "observedGeneration": 1}
    artifact = {"uri": "", "path": "", "digest": "", "output": "TensorRTCheckpoint", "validated": True}
    status = {
        "conditions": [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "artifact": artifact | {"sizeBytes": size},
        "validation": {"result": verdict, "checks": [{"name": "logits-kl", "result": verdict, "value": divergence}]},
    }
    return resource(name) | {"status": status}


def test_a_browser_shows_ready_members_at_their_size_and_accuracy(tmp_path):
    builds = [finished("a", 4000, 0), finished("b", 2000, 0.01), finished("c", 1000, 0.04)]
    builds.append(finished("d", 9000, 3, "ValidationFailed", "<script>x</script>"))
    assert enginebuild("report", "-f", "-", "--out", tmp_path / "page.html", stdin=json.dumps(builds)).returncode == 0
    look = """{
        points: [...page.querySelectorAll('circle')].map(dot => dot.getBoundingClientRect()).map(at => [at.x, at.y]),
        text: page.body.innerText,
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    }"""
    seen = evaluate(tmp_path / "page.html", look, tmp_path, width=420)
    (ax, bx, cx), (ay, by, cy) = zip(*seen["points"], strict=True)
    assert ax > cx
    assert ay > cy
    assert ((bx - cx) / (ax - cx), (ay - by) / (ay - cy)) == pytest.approx((1 / 3, 1 / 4), abs=0.01)
    assert ("<script>x</script>" in seen["text"], seen["overflow"]) == (True, 0)


def test_report_says_what_to_give_it_in_place_of_a_manifest():
    result = enginebuild("report", "-f", "-", "--out", "-", stdin=yaml.safe_dump(set_document(SPLITS)))
    assert (result.returncode, "enginebuild run -o json" in result.stderr) == (2, True)
