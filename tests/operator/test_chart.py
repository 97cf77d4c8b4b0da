import json
import subprocess

import pytest
import yaml

from enginebuild_operator.settings import Settings
from tests.support.nodeless import CHART

MONITORING = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]


def helm_template(*options, values=None):
    command = ["helm", "template", "release", CHART, "--values=-", *options]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def render(*options, values=None):
    result = helm_template(*options, values=values)
    assert result.returncode == 0, result.stderr
    return {document["kind"]: document for document in yaml.safe_load_all(result.stdout)}


def settings_of(objects):
    [variable] = objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert "$" not in variable["value"]
    return Settings.model_validate_json(variable["value"])


@pytest.fixture(scope="module")
def defaults():
    return render()


def test_the_charts_defaults_are_those_that_a_plan_shows(defaults):
    assert settings_of(defaults) == Settings()


def test_every_setting_reaches_the_operator():
    profile = {"nodeSelector": {}, "tolerations": [{"key": "a"}], "resourceName": "a.test/gpu", "perNode": 2}
    resources = {"requests": {"cpu": 1, "memory": "9Gi"}, "limits": {"memory": "9Gi"}}
    values = {
        "builder": {
            "cpuImage": "a",
            "gpuImage": "b",
            "startTimeoutSeconds": 604800,
            "resources": dict.fromkeys(("prepare", "cpu", "gpu"), resources),
        },
        "imagePullPolicy": "Never",
        "workspace": {"claimName": "work"},
        "gpu": {"product": "H100", "profiles": {"H100": profile}},
        "huggingFace": {"endpoint": "https://mirror.test"},
        "proxy": {"httpsProxy": 'http://a$(B)"@proxy.test', "httpProxy": "http://proxy.test", "noProxy": "a,b"},
        "extraCa": {"configMapName": "ca", "key": "all.pem"},
    }
    assert settings_of(render(values=values)).dump() == values


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"workspace": {"claim": "work"}}, "claim"),
        ({"gpu": {"profiles": {"H100": {"perNode": 0}}}}, "perNode"),
        ({"builder": {"cpuImage": ""}}, "cpuImage"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, field):
    result = helm_template(values=values)
    assert result.returncode
    assert field in result.stderr


def test_monitoring_comes_only_where_its_kinds_exist(defaults):
    assert not {"ServiceMonitor", "PrometheusRule"} & set(defaults)
    objects = render(*MONITORING, values={"serviceMonitor": {"labels": {"release": "prometheus"}}})
    monitor, service = objects["ServiceMonitor"], objects["Service"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert [rule["alert"] for rule in objects["PrometheusRule"]["spec"]["groups"][0]["rules"]] == ["EngineBuildFailed"]
    assert "PrometheusRule" not in render(*MONITORING, "--set=prometheusRule.enabled=false")


def test_the_role_grants_nothing_dangerous(defaults):
    granted = {word for rule in defaults["ClusterRole"]["rules"] for words in rule.values() for word in words}
    assert not granted & {"*", "secrets", "configmaps", "pods/exec", "escalate", "bind", "impersonate"}
