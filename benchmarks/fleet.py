"""The operator with thousands of builds on a real API server: beside a minimal kopf operator, and at ten times that."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, Report, Spread, Target, memory_target, time_target
from benchmarks.fleet_lifetime import lifetimes
from benchmarks.fleet_monitor import Idling, monitored
from benchmarks.fleet_site import FLEET, OTHER, Site, site, templates
from benchmarks.harness import FolderOption, Sample, TinyOption

_SCALE = 10
_PROBES = 5
_LINEAR = 1.25


@dataclass
class _Pair:
    """The two trials. Each has a fresh API server, and must leave on it what the template says."""

    folder: Path
    builds: int
    template: Path
    writes: dict[str, dict[str, int]]

    def ours(self) -> Sample:
        return self._trial("enginebuild")

    def peer(self) -> Sample:
        return self._trial("kopf", str(Path(__file__).with_name("kopf_operator.py")), str(self.template))

    def _trial(self, name: str, *program: str) -> Sample:
        with site(self.folder, self.builds) as served:
            sample = served.drain(*program)
            served.operator.kill()
            self.writes[name] = dict(served.writes())
            if not self.template.exists():
                self.template.write_text(next(iter(templates(served))))
            _check(served, self.template.read_text())
        return sample


def fleet(
    builds: Annotated[int, typer.Option(min=1, help="The large run has ten times as many.")] = 1000,
    repeats: Annotated[int, typer.Option(min=1, help="Timed rounds beside the peer. Each checks the outputs.")] = 3,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """1,000 builds until each has its Job and status, beside a minimal kopf operator. Then 10,000."""
    builds = 3 if tiny else builds
    with harness.scratch(folder) as work, ExitStack() as stack:
        pair = _Pair(work, builds, work / "template.json", {})
        ours, peer = harness.summarize(harness.rounds({"enginebuild": pair.ours, "kopf": pair.peer}, repeats))
        small = stack.enter_context(site(work, builds))
        small.drain()
        cpu_seconds = small.cpu_seconds()
        stack.enter_context(monitored(small))
        large = stack.enter_context(site(work, builds * _SCALE))
        _settle(small, builds, tiny)
        idling = Idling(small)
        details = _at_scale(large, small, work, tiny)
        idle_percent = idling.percent()

    base_mib, start_seconds = details["lifetime"]["baseMiB"], small.start_seconds
    small_mib, large_mib = (ours.peak_mib or 0) - base_mib, details["peakMiB"] - base_mib
    slowdowns = [(details["seconds"] - start_seconds) / _SCALE / (run - start_seconds) for run in ours.seconds.runs]
    few, many = f"{builds:,} builds", f"{builds * _SCALE:,} builds"
    targets = [
        time_target(f"{few}, beside a minimal kopf operator", peer, 1.5),
        memory_target(f"{few}, the operator's memory", ours, 300),
        _target(f"{few}, idle CPU", [idle_percent], 1, "%"),
        _target(f"{many}, time per build beside {builds:,}", slowdowns, _LINEAR, "x"),
        _target(f"{many}, memory per build beside {builds:,}", [large_mib / _SCALE / max(small_mib, 1)], _LINEAR, "x"),
        _target(f"{many}, a new one's first status", details["firstStatusSeconds"]["settled"], 2, "s"),
    ]
    details = {
        "writes": pair.writes,
        "startSeconds": round(start_seconds, 2),
        "cpuSecondsPerBuild": round(cpu_seconds / builds, 4),
        "kiBPerFurtherBuild": round((large_mib - small_mib) * 1024 / (builds * (_SCALE - 1)), 1),
        "lifetime": details.pop("lifetime"),
        "large": details,
    }
    settings = {"builds": builds, "largeBuilds": builds * _SCALE, "repeats": repeats}
    Report(benchmark="fleet", settings=settings, results=[ours, peer], targets=targets, details=details).show(output)


def _at_scale(large: Site, small: Site, work: Path, tiny: bool) -> dict[str, Any]:
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        drain = pool.submit(large.drain)
        while not (drain.done() or large.count("Job")):
            time.sleep(0.5)
        monitor = stack.enter_context(monitored(large))
        in_burst = _probes(large, "early", OTHER)
        seconds, cpu_seconds = drain.result().seconds, large.cpu_seconds()
        print(f"{large.builds} builds: {seconds:.2f} s", file=sys.stderr)
        with site(work, 1) as another:
            lifetime = lifetimes(another, *((2, 3) if tiny else (8, 100)))
        _settle(large, large.builds + _PROBES, tiny)
        idling = Idling(large)
        _check(large, next(iter(templates(small))))
        idle = {} if tiny else idling.through_a_listing()
    settled = _probes(large, "late", FLEET)
    started, scraped = time.monotonic(), len(large.operator.get("/metrics") or "")
    return {
        "seconds": round(seconds, 2),
        "cpuSecondsPerBuild": round(cpu_seconds / large.builds, 4),
        "scrape": {"bytes": scraped, "seconds": round(time.monotonic() - started, 3)},
        "peakMiB": round(large.memory_bytes("VmHWM") / 2**20, 1),
        "firstStatusSeconds": {"settled": settled, "inAnotherNamespaceDuringTheBurst": in_burst},
        "idleCpu": idle,
        "longestSeconds": monitor.worst(),
        "restart": _restart(large),
        "lifetime": lifetime,
    }


def _settle(served: Site, builds: int, tiny: bool) -> None:
    """No controller makes pods here. After a minute each build's status says so, and then nothing more happens."""
    if not tiny:
        served.until(lambda: served.status_writes() >= 2 * builds, 2)
        print(f"{served.builds} builds: settled", file=sys.stderr)


def _probes(served: Site, name: str, namespace: str) -> list[float]:
    return [round(served.first_status_seconds(f"{name}-{number}", namespace), 3) for number in range(_PROBES)]


def _restart(served: Site) -> dict[str, float]:
    served.operator.process.terminate()
    served.operator.process.wait()
    written, started = served.status_writes(), time.monotonic()
    served.operator.launch()
    served.until(lambda: served.operator.get("/readyz"))
    ready = time.monotonic() - started
    # Only a watch can tell of this one.
    first_status = ready + served.first_status_seconds("after-restart", FLEET)
    served.until(lambda: served.metric("reconcile_queue_depth") == 0, 0.5)
    return {
        "secondsToReady": round(ready, 2),
        "secondsToANewBuildsStatus": round(first_status, 2),
        "secondsUntilAllAreReconciled": round(time.monotonic() - started, 2),
        "otherStatusesWritten": served.status_writes() - written - 1,
        "peakMiB": round(served.memory_bytes("VmHWM") / 2**20, 1),
    }


def _check(served: Site, template: str) -> None:
    if (found := templates(served)) != {template: served.builds}:
        raise RuntimeError(f"The Jobs and statuses should all be\n{template}\nbut are\n{found.most_common(2)}")


def _target(name: str, runs: list[float], limit: float, unit: Any) -> Target:
    return Target(name=name, measured=Spread.of(runs), limit=limit, unit=unit)
