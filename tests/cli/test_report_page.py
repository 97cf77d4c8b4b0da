import pytest

from enginebuild_api.protocol.report import Failure, Report
from tests.support.browser import evaluate
from tests.support.cli import artifact_folder, enginebuild, run_build
from tests.support.models import write_model

HOSTILE = "</title></pre><script>document.title='x'</script><img src=x onerror=alert(1)> \"&amp; é"
FAILED = Report(
    run_id="r",
    outcome="Failed",
    failure=Failure(reason="ValidationFailed", message=HOSTILE, evidence=HOSTILE, stage="validate"),
    resolved={"model": HOSTILE},
    warnings=[HOSTILE, "w" * 500],
    metrics={"stageSeconds": {"convert": 1, "validate": 3}},
    validation={
        "result": "Failed",
        "checks": [{"name": "weights", "result": "Failed", "message": HOSTILE}],
        "details": {
            "layers": [{"layer": 0, "error": 0.1}, {"layer": 1, "error": 0.4, "tensor": HOSTILE}, {"layer": 2}],
            "samples": [{"prompt": HOSTILE, "output": f"{HOSTILE}\n\n  indented"}],
        },
    },
)
LOOK = """{
    title: page.title,
    active: page.querySelectorAll('script, img, link, iframe, [href], [src]').length,
    texts: Object.fromEntries([...page.querySelectorAll('section')].map(part => [part.id, part.innerText])),
    bars: [...page.querySelectorAll('.bar')].map(bar => bar.offsetWidth / bar.parentNode.offsetWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
}"""


def test_a_browser_shows_a_failed_validation_with_its_text_as_text(tmp_path):
    (tmp_path / "report.json").write_text(FAILED.model_dump_json())
    assert enginebuild("report", tmp_path, "--out", tmp_path / "page.html").returncode == 0
    seen = evaluate(tmp_path / "page.html", LOOK, tmp_path, width=420)
    assert (seen["title"], seen["active"], seen["overflow"]) == (f"{HOSTILE} - enginebuild report", 0, 0)
    assert [part for part, text in seen["texts"].items() if HOSTILE not in text] == ["stages"]
    assert "\n\n  indented" in seen["texts"]["sample-outputs"]
    assert seen["bars"] == pytest.approx([0.25, 0.75, 0.25, 1, 1], abs=0.02)


def test_an_artifact_and_its_attempt_both_give_a_page(tmp_path):
    write_model(tmp_path / "model")
    status = run_build(tmp_path)
    artifact = artifact_folder(tmp_path, status)
    for folder in (artifact, tmp_path / "workspace/runs" / status["attempts"][0]["runId"]):
        page = enginebuild("report", folder, "--out", "-").stdout
        assert all(words in page for words in ("Built, unvalidated", "<td>convert</td>", status["artifact"]["digest"]))
    assert enginebuild("report", artifact, "--out", artifact / "page.html").returncode == 2
    assert enginebuild("report", tmp_path, "--out", "-").returncode == 2
