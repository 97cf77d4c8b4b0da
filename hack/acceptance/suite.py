"""Runs the workloads on a cluster, one at a time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from enginebuild_api.resources.build import EngineBuild
from enginebuild_operator.naming import UID_LABEL
from hack.acceptance.cases import Gpus, Outcome, adapted, judge, why_skipped
from hack.cluster.builds import is_finished
from hack.cluster.cluster import Cluster, Json
from hack.cluster.shell import ClusterError

_POLL_SECONDS = 3
_LOG_LINES = 200


@dataclass(frozen=True)
class Suite:
    cluster: Cluster
    namespace: str
    gpus: Gpus
    claim: str
    timeout_seconds: float
    # Fields that every spec gets.
    more: Json = field(default_factory=dict)

    def run(self, builds: Sequence[EngineBuild]) -> Iterator[Outcome]:
        for build in builds:
            name = build.metadata.name
            if why := why_skipped(build, self.gpus):
                yield Outcome(name, "Skipped", why)
                continue
            try:
                yield self._run_one(name, adapted(build, self.gpus, self.namespace, self.claim, self.more))
            except ClusterError as error:
                yield Outcome(name, "Failed", str(error))

    def _run_one(self, name: str, resource: Json) -> Outcome:
        where = [f"enginebuild/{resource['metadata']['name']}", f"--namespace={self.namespace}"]
        deadline, seen = time.monotonic() + self.timeout_seconds, resource
        self.cluster.apply(resource)
        try:
            while not is_finished(seen) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                with suppress(ClusterError):  # An hour's build should outlast a moment without the API server.
                    seen = self.cluster.get(*where)
            late = Outcome(name, "Failed", f"Not finished after {self.timeout_seconds:g} s.", seen.get("status", {}))
            outcome = judge(name, seen) if is_finished(seen) else late
            return replace(outcome, log=self._log(seen)) if outcome.result == "Failed" else outcome
        finally:
            # Frees its GPUs, also after Ctrl-C. The artifact and the logs stay in the workspace.
            self.cluster.kubectl("delete", *where, "--ignore-not-found")

    def _log(self, build: Json) -> str:
        options = [f"--selector={UID_LABEL}={build['metadata'].get('uid')}", f"--tail={_LOG_LINES}", "--ignore-errors"]
        try:
            return self.cluster.kubectl("logs", f"--namespace={self.namespace}", *options)
        except ClusterError as error:
            return str(error)
