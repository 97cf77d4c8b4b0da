"""Does to the operator what the kubelet and Prometheus do, and watches its Lease and its CPU time."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from itertools import count, pairwise

from benchmarks.fleet_site import Site
from enginebuild_operator.shell.service import RESYNC_SECONDS
from hack.operator_process import NAMESPACE

_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/enginebuild-operator"
# The chart's periods, in seconds.
_PERIODS = {"/readyz": 5, "/healthz": 20, "/metrics": 30}


class Monitor:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._renewals: set[datetime] = set()
        self._slowest = dict.fromkeys(_PERIODS, 0.0)

    def run(self, stop: threading.Event) -> None:
        self._site.until(lambda: self._site.operator.get("/readyz") or stop.is_set())
        for second in count():
            self._renewals.add(datetime.fromisoformat(self._site.call("GET", _LEASE)["spec"]["renewTime"]))
            for path in (path for path, period in _PERIODS.items() if not second % period):
                started = time.monotonic()
                if self._site.operator.get(path) is None:
                    raise RuntimeError(f"{path} failed.")
                self._slowest[path] = max(self._slowest[path], time.monotonic() - started)
            if stop.wait(1):
                return

    def worst(self) -> dict[str, float]:
        gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(sorted(self._renewals))]
        figures = self._slowest | {"betweenLeaseRenewals": max(gaps, default=0)}
        return {name: round(seconds, 3) for name, seconds in figures.items()}


@contextmanager
def monitored(site: Site) -> Iterator[Monitor]:
    monitor, stop = Monitor(site), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(monitor.run, stop)
        try:
            yield monitor
        finally:
            stop.set()
        running.result()


class Idling:
    """The operator's CPU time from now on."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._listed_at = site.metric("last_sync_timestamp_seconds")
        self._since, self._cpu_seconds = time.monotonic(), site.cpu_seconds()

    def percent(self) -> float:
        return 100 * (self._site.cpu_seconds() - self._cpu_seconds) / (time.monotonic() - self._since)

    def through_a_listing(self) -> dict[str, float]:
        """Waits for the next periodic listing. The average is that over a whole period."""
        time.sleep(max(self._listed_at + RESYNC_SECONDS - 1 - time.time(), 0))
        between, before, seconds = self.percent(), self._site.cpu_seconds(), time.monotonic() - self._since
        self._site.until(lambda: self._site.metric("last_sync_timestamp_seconds") > self._listed_at, 3)
        listing = self._site.cpu_seconds() - before
        return {
            "percent": round(between + 100 * listing / RESYNC_SECONDS, 2),
            "percentBetweenListings": round(between, 2),
            "secondsWatchedBetweenListings": round(seconds),
            "cpuSecondsPerListing": round(listing, 2),
        }
