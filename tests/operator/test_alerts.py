"""The rules as the chart renders them, under promtool."""

import subprocess

import pytest
import yaml

from hack.apiserver import ROOT
from hack.operator_process import CHART
from tests.support.chart import MONITORING, helm_template, render
from tests.support.monitoring import installed, write_json

CASES = ROOT / "tests/operator/alert_cases.yaml"


def rules_of(release="enginebuild", **values):
    objects = render(*MONITORING, values={"prometheusRule": values}, release=release)
    return {rule["alert"]: rule for rule in objects["PrometheusRule"]["spec"]["groups"][0]["rules"]}


@pytest.fixture(scope="module")
def rules():
    return rules_of()


def test_promtool_passes_every_case(rules, tmp_path):
    write_json(tmp_path / "rules.json", {"groups": [{"name": "enginebuild", "rules": list(rules.values())}]})
    (tmp_path / CASES.name).write_text(CASES.read_text())
    command = [installed("usr/bin/promtool"), "test", "rules", CASES.name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_rule_has_a_case_that_fires_and_one_that_does_not(rules):
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    covered = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert covered == {(name, fires) for name in rules for fires in (True, False)}


def test_every_rule_links_to_its_runbook(rules):
    for name, rule in rules.items():
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        assert anchor == name.lower()
        assert f"\n### {name}\n" in (ROOT / page).read_text()


def test_the_plain_rule_file_has_the_same_rules(rules):
    assert yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"] == list(rules.values())


def test_values_change_single_rules_and_each_release_watches_its_own_job(rules):
    alerts = {"EngineBuildStuck": {"enabled": False}, "EngineBuildFailed": {"for": "1d", "labels": {"team": "ml"}}}
    changed = rules_of("blue", alerts=alerts, runbookUrl="https://wiki.test/builds")
    assert rules.keys() - changed.keys() == {"EngineBuildStuck"}
    failed = changed["EngineBuildFailed"]
    assert (failed["for"], failed["labels"]) == ("1d", {"severity": "warning", "team": "ml"})
    assert failed["annotations"]["runbook_url"] == "https://wiki.test/builds#enginebuildfailed"
    for rule in changed.values():
        assert 'job="blue-enginebuild-operator"' in rule["expr"]
        assert 'job="enginebuild-operator"' not in rule["expr"]


def test_a_misspelt_alert_is_refused():
    result = helm_template(*MONITORING, values={"prometheusRule": {"alerts": {"Stuck": {"for": "1h"}}}})
    assert "prometheusRule.alerts.Stuck: there is no such alert" in result.stderr
