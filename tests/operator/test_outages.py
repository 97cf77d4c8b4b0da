"""A namespaced operator behind a connection that fails. The tests named kopf_* are faults reported against kopf."""

import asyncio
import subprocess
from itertools import pairwise

import pytest
from kubernetes.aio import client

from enginebuild_api.resources.build import KIND
from enginebuild_operator.shell import kube
from tests.support.children import build_document
from tests.support.nodeless import Namespace, Operator, eventually
from tests.support.wire import wire


@pytest.fixture(scope="module")
def proxy(server):
    with wire(server) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def spaces(server):
    return {name: Namespace(server, name) for name in ("served", "doomed", "other")}


@pytest.fixture(scope="module")
def release(server, spaces):
    return Operator(server, "--set=workspace.claimName=work", "--set=watchNamespaces={served,doomed}")


@pytest.fixture(scope="module")
def operator(release, proxy):
    operator = release.replica("behind-proxy", proxy.url)
    try:
        operator.start()
        eventually(operator.leads)
        yield operator
    finally:
        operator.kill()


def is_served(space, name):
    build = space.create(build_document(name, suspend=True))
    return eventually(lambda: space.call("GET", build).get("status", {}).get("conditions"))


def call(server, proxy, work, **options):
    async def main():
        configuration = client.Configuration(host=proxy.url, ssl_ca_cert=str(server.ca_file))
        configuration.api_key["BearerToken"] = f"Bearer {server.token}"
        async with client.ApiClient(configuration) as api:
            return await work(kube.Kube(api, **options))

    return asyncio.run(main())


def test_kopf_handler_hang(server, proxy, monkeypatch):
    monkeypatch.setitem(kube.Kube._call.__kwdefaults__, "timeout", 1)
    monkeypatch.setattr(proxy, "swallow", "/hangs")
    with pytest.raises(TimeoutError):
        call(server, proxy, lambda api: api.get(KIND, "other", "hangs"))


def test_a_429_is_tried_again_no_sooner_than_the_server_asks(server, proxy, monkeypatch):
    monkeypatch.setattr(proxy, "throttle", "/busy")
    with pytest.raises(kube.ApiError, match="429"):
        call(server, proxy, lambda api: api.get(KIND, "other", "busy"))
    times = [time for time, line in proxy.requests if "/busy" in line]
    assert len(times) == 4
    assert all(later - earlier >= 1 for earlier, later in pairwise(times))


def test_without_the_lease_no_write_is_sent(server, proxy):
    with pytest.raises(kube.NotLeaderError):
        call(server, proxy, lambda api: api.delete("Job", "other", "fenced", "uid"), may_write=lambda: False)
    assert not [line for _, line in proxy.requests if "fenced" in line]


def test_only_its_namespaces_are_served(operator, spaces):
    ignored = spaces["other"].create(build_document())
    assert is_served(spaces["served"], "one")
    assert is_served(spaces["doomed"], "one")
    assert spaces["other"].call("GET", ignored) == ignored


@pytest.mark.full
def test_a_leader_that_cannot_renew_stands_down_and_a_standby_takes_over(release, operator, server, proxy, spaces):
    standby = release.replica("standby", server.url)
    try:
        standby.start()
        assert is_served(spaces["served"], "before")
        assert (standby.leads(), standby.samples("enginebuild_reconciles_total")[0].value) == (False, 0)
        proxy.swallow = "/leases/"
        eventually(standby.leads)
        assert not operator.leads()
        since = len(proxy.requests)
        assert is_served(spaces["served"], "after")
        assert all(line.startswith("GET") for _, line in proxy.requests[since:])
    finally:
        proxy.swallow = None
        standby.process.terminate()
        standby.process.wait(60)
    eventually(operator.leads)


@pytest.mark.full
def test_kopf_watch_stall_and_kopf_restart_needed(operator, proxy, spaces):
    """Half-open connections, the watches' among them, heal without a restart."""
    since = len(proxy.requests)
    proxy.go_half_open()
    eventually(lambda: any("served/enginebuilds?watch=true" in line for _, line in proxy.requests[since:]), 200)
    assert is_served(spaces["served"], "seen-again")
    assert (operator.process.poll(), operator.get("/healthz")) == (None, "ok\n")


def test_kopf_namespace_delete(server, operator, spaces):
    """The operator loses its Role first. Nothing of ours holds the namespace, and the others are still served."""
    build = spaces["doomed"].create(build_document("last"))
    spaces["doomed"].job("Job")
    server.kubectl("delete", "rolebindings,roles", "--all", "--namespace=doomed")
    spaces["doomed"].call("DELETE", build)
    assert "last" not in [left["metadata"]["name"] for left in spaces["doomed"].list("EngineBuild")]
    operator.process.terminate()
    operator.process.wait(60)
    operator.start()
    assert is_served(spaces["served"], "still")


def test_kopf_finalizer_stuck(operator, spaces):
    space = spaces["served"]
    for _ in range(10):
        space.call("DELETE", space.create(build_document("churn")))
    assert is_served(space, "after-churn")
    assert "churn" not in [build["metadata"]["name"] for build in space.list("EngineBuild")]
    assert not operator.samples("enginebuild_build_state", name="churn")


def test_kopf_timer_finalizer(server, operator, spaces):
    """Uninstalling keeps the resources, and they can still be deleted."""
    space = spaces["served"]
    assert is_served(space, "outlives")
    operator.kill()
    uninstall = ["helm", "--kubeconfig", server.kubeconfig, "uninstall", "enginebuild", "-n", "enginebuild-system"]
    subprocess.run(uninstall, check=True, capture_output=True)
    builds = space.list("EngineBuild")
    assert builds
    for build in builds:
        space.call("DELETE", build)
    assert space.list("EngineBuild") == []
