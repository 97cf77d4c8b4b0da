"""Two replicas of the operator, scraped by a real Prometheus that has the chart's rules and a real Alertmanager."""

import json
import re
import signal
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from enginebuild_api.protocol.report import encode_progress
from enginebuild_api.resources.build import REFRESH_ANNOTATION
from enginebuild_api.resources.results import Check, Progress
from tests.support.chart import MONITORING, render
from tests.support.children import build_document, built, condition, failed, pod_evicted, pod_running, prepared
from tests.support.monitoring import monitoring
from tests.support.nodeless import Namespace, Operator, eventually, install_mpijob_crd, stand_in_kubelet

JOB = "enginebuild-operator"
ON_A_GPU = {"gpu": {"product": "NVIDIA-H100-80GB-HBM3"}}


@pytest.fixture(scope="module")
def chart():
    return render(*MONITORING, values={"grafanaDashboard": {"enabled": True}}, release="enginebuild")


@pytest.fixture(scope="module")
def replicas(server):
    install_mpijob_crd(server)
    first = Operator(server, "--set=workspace.claimName=work", "--set=builder.retryBackoffSeconds=3600")
    both = [first, first.replica("second", server.url)]
    try:
        for replica in both:
            replica.start()
        yield both
    finally:
        for replica in both:
            replica.kill()


@pytest.fixture(scope="module")
def prometheus(server, chart, replicas):
    # What the Prometheus Operator makes of the ServiceMonitor.
    targets = {"targets": [f"127.0.0.1:{r.port}" for r in replicas], "labels": {"namespace": "enginebuild-system"}}
    scrape = {
        "job_name": chart["Service"]["metadata"]["name"],
        "honor_labels": chart["ServiceMonitor"]["spec"]["endpoints"][0]["honorLabels"],
        "static_configs": [targets],
    }
    with monitoring(server.folder, scrape, chart["PrometheusRule"]["spec"]) as prometheus:
        prometheus.wait_for("count(enginebuild_leader) == 2")
        yield prometheus


def begin(server, name, report=prepared, **spec):
    space = Namespace(server, name)
    build = space.create(build_document(name, **spec))
    pod = space.start_pod(space.job("Job"), "prepare")
    run_id = space.call("GET", build)["status"]["attempts"][-1]["runId"]
    space.end_pod(pod, report(run_id))
    return SimpleNamespace(space=space, build=build, run_id=run_id)


def launch(server, name, **spec):
    run = begin(server, name, **spec)
    run.job = run.space.job("MPIJob")
    run.pod = run.space.start_pod(run.job, "launcher")
    run.space.set_status(run.pod, pod_running())
    run.space.wait_for(run.build, "Starting", "running")
    return run


def rejected(run_id):
    check = Check(name="logits-kl", result="Failed", value=3, threshold=0.1)
    validation = built(run_id).validation.replace(result="Failed", checks=[check])
    return failed(run_id, "ValidationFailed", "logits-kl is 3").replace(validation=validation)


@pytest.fixture(scope="module")
def builds(server, prometheus):
    """One of each kind that the dashboard shows."""
    with stand_in_kubelet(server) as logs:
        runs = {"working": launch(server, "working", **ON_A_GPU)}
        line = encode_progress(Progress(stage="convert", done=1, total=4))
        logs[runs["working"].pod["metadata"]["name"]] = f"{datetime.now(UTC).isoformat()} {line}\n"
        runs |= {name: launch(server, name) for name in ("good", "bad", "evicted")}
        good, bad, evicted = runs["good"], runs["bad"], runs["evicted"]
        good.space.end_pod(good.pod, built(good.run_id))
        good.space.set_status(good.job, condition("Succeeded"))
        bad.space.end_pod(bad.pod, rejected(bad.run_id))
        evicted.space.set_status(evicted.pod, pod_evicted())
        runs["hit"] = begin(server, "hit", lambda run_id: built(run_id, "CacheHit"))
        hit = runs["hit"]
        hit.space.call("PATCH", hit.build, {"metadata": {"annotations": {REFRESH_ANNOTATION: "now"}}})
        reasons = {"good": "Built", "bad": "ValidationFailed", "evicted": "RetryBackoff", "hit": "CacheHit"}
        for name, reason in (reasons | {"working": "Converting"}).items():
            prometheus.wait_for(f'enginebuild_build_state{{name="{name}", reason="{reason}"}}')
        yield runs


def test_sums_over_both_replicas_count_everything_once(prometheus, builds):
    expected = {
        "enginebuild_leader": 1,
        "enginebuild_resources": 5,
        "enginebuild_build_state": 5,
        "enginebuild_builds_total": 3,
        'enginebuild_builds_total{reason="CacheHit"}': 1,
        'enginebuild_retries_total{cause="interruption"}': 1,
        "enginebuild_build_retries": 1,
        "enginebuild_queue_duration_seconds_count": 3,
        "enginebuild_build_progress_ratio": 0.25,
    }
    for query, value in expected.items():
        prometheus.wait_for(f"sum({query}) == {value}")


def test_every_query_of_the_dashboard_finds_series(chart, prometheus, builds):
    dashboard = json.loads(chart["ConfigMap"]["data"]["enginebuild.json"])
    chosen = {"$__range": "1h", "$__rate_interval": "1m"}

    def filled(query):
        return re.sub(r"\$\w+", lambda name: chosen[name[0]], query)

    for variable in (variable for variable in dashboard["templating"]["list"] if variable["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        chosen[f"${variable['name']}"] = "|".join(prometheus.api(f"label/{label}/values", **{"match[]": selector}))
    assert (chosen["$job"], chosen["$namespace"]) == (JOB, "|".join(sorted(builds)))

    queries = [filled(target["expr"]) for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert queries
    for query in queries:
        prometheus.wait_for(query)


def test_every_series_that_a_rule_selects_exists(chart, prometheus, builds):
    rules = " ".join(rule["expr"] for rule in chart["PrometheusRule"]["spec"]["groups"][0]["rules"])
    # No build here is queued.
    selectors = set(re.findall(r"enginebuild_\w+(?:\{.*?\})?", rules.replace(', reason="Queued"', "")))
    assert selectors
    for selector in selectors:
        prometheus.wait_for(selector)


def test_a_failure_is_delivered_once_outlasts_a_failover_and_resolves_when_fixed(prometheus, replicas, builds):
    bad = builds["bad"]
    [alert] = eventually(lambda: prometheus.delivered(name="bad"))
    assert alert["status"] == "firing"
    assert alert["labels"] == {
        "alertname": "EngineBuildFailed",
        "job": JOB,
        "namespace": "bad",
        "name": "bad",
        "reason": "ValidationFailed",
        "severity": "warning",
    }
    assert alert["annotations"]["summary"] == "EngineBuild bad/bad failed: ValidationFailed"

    leader, standby = sorted(replicas, key=lambda replica: not replica.leads())
    leader.process.send_signal(signal.SIGTERM)
    prometheus.wait_for(f'enginebuild_build_check_value{{name="bad", instance=~".*:{standby.port}"}}')
    prometheus.wait_for("sum(enginebuild_build_state) == 5")
    assert prometheus.delivered() == [alert]

    bad.space.edit(bad.build, dtype="float32")
    eventually(lambda: len(prometheus.delivered()) > 1)
    assert [(sent["status"], sent["labels"], sent["startsAt"]) for sent in prometheus.delivered()] == [
        (status, alert["labels"], alert["startsAt"]) for status in ("firing", "resolved")
    ]


def test_a_deleted_build_leaves_no_series(prometheus, builds):
    good, query = builds["good"], '{__name__=~"enginebuild_.+", name="good"}'
    prometheus.wait_for(query)
    good.space.call("DELETE", good.build)
    prometheus.wait_for(f"absent({query}) and on () enginebuild_resources")
