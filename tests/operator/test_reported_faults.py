"""Faults that users have reported of mpi-operator and of operators like ours. kopf's are in test_outages.py."""

import re

import pytest

from enginebuild_api.protocol.report import Failure
from tests.support.children import TWO_PODS, built, condition, failed, pod_ended, pod_evicted, pod_running
from tests.support.world import World


@pytest.mark.parametrize("details", [{"stage": "start"}, {"evidence": "ssh: Could not resolve hostname worker-0"}])
def test_mpi_dns_race(details):
    """github.com/kubeflow/mpi-operator/issues/481"""
    world = World(**TWO_PODS, run={"maxRetries": 0})
    launcher = world.launch()
    assert world.job("MPIJob")["spec"]["launcherCreationPolicy"] == "WaitForWorkersReady"
    failure = Failure(reason="CommunicationFailed", message="Cannot reach worker-0.", **details)
    launcher["status"] = pod_ended(failed(world.run_id).replace(failure=failure), world.now)
    world.back_off()
    assert world.succeed().status.retries.failures == 0


def test_mpi_evicted_leak():
    """github.com/kubeflow/mpi-operator/issues/647"""
    world = World(parallelism={"tensor": 9}, gpu={"perNode": 1})
    world.launch()
    workers = [world.add_pod("worker", pod_running()) for _ in range(8)]
    workers[3]["status"] = pod_evicted()
    assert world.settle() == "RetryBackoff"
    assert not any(worker in world.children for worker in workers)
    world.back_off()
    world.succeed()


def test_mpi_active_and_failed():
    """github.com/kubeflow/mpi-operator/issues/552"""
    world = World()
    launcher = world.launch()
    world.job("MPIJob")["status"] = condition("Running") | {"replicaStatuses": {"Launcher": {"active": 1, "failed": 1}}}
    assert not world.reconcile()
    world.succeed(launcher)


@pytest.mark.parametrize(("report", "reason"), [(built, "Built"), (failed, "SourceNotFound")])
def test_mpi_workers_linger(report, reason):
    """github.com/kubeflow/mpi-operator/issues/297"""
    world = World(**TWO_PODS, run={"ttlSecondsAfterFinished": -1})
    launcher = world.launch()
    launcher["status"] = pod_ended(report(world.run_id), world.now)
    world.add_pod("worker", pod_running())
    world.settle()
    assert world.job("MPIJob")["spec"]["runPolicy"]["cleanPodPolicy"] == "Running"
    while world.plan.requeue_after:
        world.wait(world.plan.requeue_after)
        world.settle()
    assert world.ready.reason == reason
    assert not world.of_kind("MPIJob")


def test_name_too_long():
    """github.com/kubeflow/trainer/issues/1101"""
    worlds = [World(name="7b." + "x" * 249 + end).succeed() for end in "ab"]
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{,62}", f"{world.run_id}-worker-1023") for world in worlds)
    assert worlds[0].run_id != worlds[1].run_id


@pytest.mark.parametrize("reach", [World.settle, World.prepare, World.launch])
def test_nim_pod_not_found(reach):
    """github.com/NVIDIA/k8s-nim-operator/issues/634: a child that the cache lacks is neither lost nor made twice."""
    world = World()
    reach(world)
    assert not world.reconcile(cached=[])


def test_nim_manifest_parse():
    """github.com/NVIDIA/k8s-nim-operator/issues/271"""
    world = World()
    world.launch()["status"] = pod_ended('{"version": 1, "outcome": [', world.now)
    assert world.settle() == "BuildFailed"
    assert "Check that the builder image is of the operator's release" in world.ready.message
