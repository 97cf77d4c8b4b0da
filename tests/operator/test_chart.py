import pytest
import yaml

from enginebuild_api.resources.build import parse_build
from enginebuild_operator.manifests import planned_manifests
from enginebuild_operator.settings import Settings
from hack.operator_process import CHART
from tests.support.chart import MONITORING, documents, helm_template, render
from tests.support.children import TWO_PODS, build_document, pod_from

FULL = yaml.safe_load((CHART / "ci/full-values.yaml").read_text())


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
    values = FULL | {"proxy": FULL["proxy"] | {"httpsProxy": 'http://a$(B)"@proxy.test'}}
    settings = settings_of(render(values=values)).dump()
    assert settings == {name: values[name] for name in settings}


def test_the_full_values_set_every_option():
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    assert defaults.keys() == FULL.keys()
    assert all(group.keys() == FULL[name].keys() for name, group in defaults.items() if isinstance(group, dict))


def test_an_empty_list_or_a_zero_is_not_taken_for_the_default():
    settings = settings_of(render(values={"policy": {"images": [], "remoteCode": False}, "builder": {"maxRetries": 0}}))
    assert (settings.policy.images, settings.policy.remote_code, settings.builder.max_retries) == ([], False, 0)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"workspace": {"claim": "work"}}, "claim"),
        ({"gpu": {"profiles": {"H100": {"perNode": 0}}}}, "perNode"),
        ({"builder": {"cpuImage": ""}}, "cpuImage"),
        ({"runAsUser": 0}, "runAsUser"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, field):
    result = helm_template(values=values)
    assert result.returncode
    assert field in result.stderr


OPENSHIFT = "--api-versions=security.openshift.io/v1"


@pytest.mark.parametrize(
    ("arguments", "uid"),
    [
        ([], 1000),
        ([OPENSHIFT], None),
        (["--set=runAsUser=none"], None),
        ([OPENSHIFT, "--set=runAsUser=1000680000"], 1000680000),
    ],
)
def test_the_ids_of_every_pod_are_left_to_openshift_or_chosen(arguments, uid):
    objects = render(*arguments)
    context = objects["Deployment"]["spec"]["template"]["spec"]["securityContext"]
    assert (context.get("runAsUser"), context.get("runAsGroup"), context["runAsNonRoot"]) == (uid, uid, True)
    build = parse_build(build_document(publish={"s3": {"uri": "s3://bucket"}}, **TWO_PODS))
    prepare, mpi_job, publish = planned_manifests(build, settings_of(objects))
    for job, role in ((prepare, "prepare"), (mpi_job, "launcher"), (mpi_job, "worker"), (publish, "publish")):
        context = pod_from(job, role)["spec"]["securityContext"]
        assert [context.get(name) for name in ("runAsUser", "runAsGroup", "fsGroup")] == [uid] * 3
    pruning = {"workspaces": [{"namespace": "team", "claimName": "work", "olderThan": "30d"}]}
    *_, job = documents("--show-only=templates/prune.yaml", *arguments, values={"prune": pruning})
    context = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["securityContext"]
    assert (context.get("runAsUser"), context.get("runAsGroup")) == (uid, uid)


def test_monitoring_comes_only_where_its_kinds_exist(defaults):
    assert not {"ServiceMonitor", "PrometheusRule"} & set(defaults)
    objects = render(*MONITORING, values={"serviceMonitor": {"labels": {"release": "prometheus"}}})
    monitor, service = objects["ServiceMonitor"], objects["Service"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert objects["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert "PrometheusRule" not in render(*MONITORING, "--set=prometheusRule.enabled=false")


@pytest.mark.parametrize("values", [{}, FULL], ids=["defaults", "full"])
def test_no_role_grants_anything_dangerous(values):
    rules = [rule for document in documents(values=values) for rule in document.get("rules", [])]
    granted = {word for rule in rules for words in rule.values() for word in words}
    assert granted >= {"mpijobs", "leases", "deletecollection"}
    assert not granted & {"*", "secrets", "configmaps", "pods/exec", "escalate", "bind", "impersonate"}


def test_a_namespaced_operator_has_no_right_outside_its_namespaces():
    bindings = [document for document in documents(values=FULL) if document["kind"].endswith("Binding")]
    assert {binding["roleRef"]["kind"] for binding in bindings} == {"Role"}
    assert {binding["metadata"]["namespace"] for binding in bindings} == {"default", "team-a", "team-b"}


def test_pruning_can_follow_a_volume_to_a_gpu_node():
    spot = {"key": "spot", "operator": "Exists"}
    workspace = {"namespace": "team", "claimName": "work", "olderThan": "30d"}
    values = {"prune": {"workspaces": [workspace]}, "gpu": {"profiles": {"L4": {"tolerations": [spot]}}}}
    *_, job = documents("--show-only=templates/prune.yaml", values=values)
    tolerations = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["tolerations"]
    assert tolerations == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}, spot]


def test_the_threat_model_tells_what_a_models_author_reaches_under_the_defaults():
    page = (CHART.parents[1] / "docs/security.md").read_text().partition("## Threat model")[2].partition("\n## ")[0]
    assert all(words in " ".join(page.split()) for words in ("chat template", "whole workspace", "off by default"))
    assert "NetworkPolicy" not in {document["kind"] for document in documents()}
