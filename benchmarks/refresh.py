"""When many builds with one interval start their look-ups, beside their prepare Jobs, which nothing spreads."""

import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Annotated

import typer

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, Report, Spread, Target
from benchmarks.fleet_lifetime import finish_all
from benchmarks.fleet_site import FLEET, PATHS, Site, site
from benchmarks.harness import FolderOption, TinyOption
from enginebuild_api.resources.build import KIND
from enginebuild_operator.naming import PREPARE, REFRESH, ROLE_LABEL

_INTERVAL, _WINDOW = 60, 6
# An even spread has a tenth in the window. After an outage, those whose time has only just passed come on top.
_MOST_PERCENT = 25
HEADER = ("Jobs", "Builds", "First to last, seconds", f"In the busiest {_WINDOW} seconds")


def refresh(
    builds: Annotated[int, typer.Option(min=1)] = 1000,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """1,000 builds that refresh every minute: after they have ended together, and after an outage of the operator."""
    builds = 50 if tiny else builds
    with harness.scratch(folder) as work, site(work, builds) as overdue, site(work, builds) as together:
        overdue.drain()
        details = {"Prepare, for builds that are applied together": _spread(overdue, PREPARE)}
        _finish(overdue)
        overdue.until(lambda: overdue.metric('resources{state="succeeded"}') == builds, 1)
        overdue.operator.kill()
        _set_interval(overdue)

        together.drain()
        together.operator.kill()
        _set_interval(together)
        _finish(together)
        details["Look-ups, of builds that end together"] = _look_ups(together)
        time.sleep(_WINDOW)
        details["Look-ups, all overdue after an outage"] = _look_ups(overdue)
    targets = [
        Target(
            name=f"{name}: in the busiest tenth of the interval",
            measured=Spread.of([100 * each["busiest"] / builds]),
            limit=_MOST_PERCENT,
            unit="%",
        )
        for name, each in list(details.items())[1:]
    ]
    settings = {"builds": builds, "intervalSeconds": _INTERVAL}
    report = Report(benchmark="refresh", settings=settings, results=[], targets=targets, details=details)
    report.show_rows(HEADER, rows_of(report), output)


def rows_of(report: Report) -> list[list[str]]:
    return [[name, *(f"{value:,}" for value in figures.values())] for name, figures in report.details.items()]


def _finish(served: Site) -> None:
    """The Jobs too, as their controller would. Otherwise the operator is busy removing them."""
    finish_all(served)
    now = f"{datetime.now(UTC):%FT%TZ}"
    conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    _patch_all(served, "Job", {"status": status}, "/status")


def _set_interval(served: Site) -> None:
    _patch_all(served, KIND, {"spec": {"refresh": {"interval": f"{_INTERVAL}s"}}})


def _patch_all(served: Site, kind: str, patch: object, part: str = "") -> None:
    paths = [f"{PATHS[kind].format(FLEET)}/{each['metadata']['name']}{part}" for each in served.items(kind)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: served.call("PATCH", path, patch), paths))


def _look_ups(served: Site) -> dict[str, int]:
    """No look-up ends here, so each build starts one, after its prepare Job."""
    served.operator.launch()
    served.until(lambda: served.writes()["POST jobs 201"] >= 2 * served.builds, 3)
    served.operator.kill()
    return _spread(served, REFRESH)


def _spread(served: Site, role: str) -> dict[str, int]:
    """By the API server's clock."""
    jobs = [job["metadata"] for job in served.items("Job") if job["metadata"]["labels"][ROLE_LABEL] == role]
    times = sorted(int(datetime.fromisoformat(job["creationTimestamp"]).timestamp()) for job in jobs)
    return {
        "builds": len({job["ownerReferences"][0]["uid"] for job in jobs}),
        "seconds": times[-1] - times[0],
        "busiest": max(bisect_left(times, start + _WINDOW) - index for index, start in enumerate(times)),
    }
