"""The launcher's wait for its workers, on a clock that only its own pauses move."""

import socket
from types import SimpleNamespace

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.system import mpirun

WORKER = "127.0.0.1"


@pytest.fixture
def wait(tmp_path, monkeypatch):
    """Takes the seconds after which the worker's pod runs and its sshd listens. Returns the error and the time."""

    def wait(runs_at, listens_at):
        clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
        (tmp_path / "hostfile").write_text(f"launcher slots=1\n{WORKER} slots=1\n")
        with socket.socket() as sshd:
            sshd.bind((WORKER, 0))

            def sleep(_):
                clock.now += 10
                hosts = ["launcher", WORKER][: 1 + (clock.now >= runs_at)]
                (tmp_path / "discover_hosts.sh").write_text("#!/bin/sh\n" + "".join(f"echo {h}\n" for h in hosts))
                if clock.now >= listens_at:
                    sshd.listen()

            clock.sleep = sleep
            monkeypatch.setattr(mpirun, "time", clock)
            monkeypatch.setattr(mpirun, "SSH_PORT", sshd.getsockname()[1])
            try:
                mpirun.Launcher(1, tmp_path / "hostfile", start_timeout_seconds=1800).wait_for_peers()
            except BuildError as error:
                return error.reason, clock.now
        return None, clock.now

    return wait


def test_a_worker_may_start_minutes_late(wait):
    assert wait(runs_at=900, listens_at=910) == (None, 910)


def test_a_worker_that_runs_and_cannot_be_reached_holds_the_gpus_for_two_minutes_only(wait):
    assert wait(runs_at=300, listens_at=9999) == (Reason.COMMUNICATION_FAILED, 430)


def test_a_worker_that_never_starts_is_not_blamed_on_dns(wait):
    assert wait(runs_at=9999, listens_at=9999) == (Reason.START_TIMEOUT, 1930)
