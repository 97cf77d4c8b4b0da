"""Many small builds on the local cluster, under random kills. It exits with 1 unless every promise held."""

import random
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Annotated

import typer
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.figures import Format, FormatOption
from benchmarks.models import write_llama
from benchmarks.on_cluster import engine_build, scratch_namespace, show
from enginebuild_builder.system.verify import NoManifestError, find_problems, read_manifest
from hack.cluster.builds import condition, is_finished
from hack.cluster.cluster import MODELS_CLAIM, WORKSPACE_CLAIM, Json
from hack.cluster.faults import evict, kill_leader, leader_metrics
from hack.cluster.local import VOLUMES, LocalCluster
from hack.cluster.shell import ClusterError, wait_for

_AT_ONCE = 8
_ROUND_SECONDS = 3
_FAULT_CHANCE = 0.3
_STALL_SECONDS = 600
_MOST_GROWTH_MIB = 10


def soak(
    builds: Annotated[int, typer.Option(min=10, help="How many builds to run.")] = 100,
    seed: Annotated[int, typer.Option(help="Chooses the kills.")] = 0,
    output: FormatOption = Format.TEXT,
) -> None:
    """Small builds under random kills: none lost, none wrongly Ready, no pod left, flat operator memory."""
    started = time.monotonic()
    with scratch_namespace() as (cluster, namespace):
        write_llama(VOLUMES / namespace / MODELS_CLAIM / "tiny", 2, tiny=True)
        run = _Run(cluster, namespace, builds, random.Random(seed))
        ended = run.to_the_end()
        with suppress(ClusterError):
            wait_for("the pods to go", lambda: not run.items("pods,jobs,mpijobs"))
        good = [b for b in ended if (condition(b, "Ready")["status"] == "True") != _doomed(b)]
        problems = {
            "lost": builds - len(ended) + sum(b not in good and not _doomed(b) for b in ended),
            "wronglyReady": sum(not _sound(b) for b in ended if condition(b, "Ready")["status"] == "True"),
            "childrenLeft": len(run.items("pods,jobs,mpijobs")),
            "duplicateMpiJobs": run.duplicates,
        }
    memory = {"first": run.memory[0], "most": max(run.memory), "last": run.memory[-1]} if run.memory else {}
    results = {
        "builds": builds,
        "seconds": round(time.monotonic() - started),
        "endings": dict(Counter(condition(build, "Ready")["reason"] for build in ended)),
        "faults": dict(run.faults),
        "interruptions": sum(build["status"].get("retries", {}).get("interruptions", 0) for build in ended),
        **problems,
        "leaderMiBAfterItsLastKill": memory,
    }
    show("soak", results, output)
    if any(problems.values()) or not memory or memory["last"] - memory["first"] > _MOST_GROWTH_MIB:
        raise typer.Exit(1)


def _spec(number: int) -> Json:
    """Of each ten, one has no model, one has two pods, and two repeat the build before them."""
    place = number % 10
    spec = {
        "model": {"volume": {"claimName": MODELS_CLAIM, "path": "absent" if place == 9 else "tiny"}},
        "output": "TensorRTCheckpoint",
        "validation": {"skip": True},
        "cache": {"rebuild": str(number - (place in (3, 6)))},
        "run": {"ttlSecondsAfterFinished": 0},
    }
    return spec | ({"parallelism": {"tensor": 2}, "gpu": {"perNode": 1}} if place == 0 else {})


def _doomed(build: Json) -> bool:
    return bool(build["spec"]["model"]["volume"]["path"] == "absent")


def _sound(build: Json) -> bool:
    """Whether a Ready build's artifact is its own, and hashes to its manifest."""
    status = build["status"]
    folder = VOLUMES / build["metadata"]["namespace"] / WORKSPACE_CLAIM / status["artifact"]["path"]
    try:
        manifest = read_manifest(folder)
    except NoManifestError:
        return False
    its_own = manifest.inputs["rebuild"] == build["spec"]["cache"]["rebuild"]
    return its_own and not _doomed(build) and not find_problems(folder, manifest)


class _Run:
    def __init__(self, cluster: LocalCluster, namespace: str, count: int, chance: random.Random) -> None:
        self._cluster, self._namespace, self._count, self._chance = cluster, namespace, count, chance
        # Early, so that one process lives through most of the run and its memory means something.
        self._leader_kills = [count // 10, count // 4]
        self.faults: Counter[str] = Counter()
        self.memory: list[int] = []
        self.duplicates = 0

    def items(self, kinds: str) -> list[Json]:
        return list(self._cluster.get(kinds, f"--namespace={self._namespace}")["items"])

    def to_the_end(self) -> list[Json]:
        """The builds that finished, once all have or none has for long."""
        applied, done, moved_at = 0, 0, time.monotonic()
        while True:
            objects = self.items("enginebuilds,mpijobs,pods")
            ended = [item for item in objects if item["kind"] == "EngineBuild" and is_finished(item)]
            if len(ended) > done:
                done, moved_at = len(ended), time.monotonic()
                print(f"{done} of {self._count} finished; faults: {dict(self.faults)}", file=sys.stderr)
            if done == self._count or time.monotonic() - moved_at > _STALL_SECONDS:
                with suppress(ClusterError):
                    self._sample_memory()
                return ended
            if numbers := range(applied, min(done + _AT_ONCE, self._count)):
                self._cluster.apply(*(engine_build(self._namespace, f"soak-{n}", _spec(n)) for n in numbers))
                applied = numbers.stop
            owners = Counter(job["metadata"]["ownerReferences"][0]["uid"] for job in objects if job["kind"] == "MPIJob")
            self.duplicates += sum(count > 1 for count in owners.values())
            # The victim may have gone by itself, and for a while there is no leader to ask.
            with suppress(ClusterError):
                self._disturb(objects, done)
            time.sleep(_ROUND_SECONDS)

    def _sample_memory(self) -> None:
        families = text_string_to_metric_families(leader_metrics(self._cluster))
        self.memory += [
            round(f.samples[0].value / 2**20) for f in families if f.name == "process_resident_memory_bytes"
        ]

    def _disturb(self, objects: list[Json], done: int) -> None:
        if not self._leader_kills and done >= self._count // 3:
            self._sample_memory()
        elif self._leader_kills and done >= self._leader_kills[0]:
            kill_leader(self._cluster)
            self._leader_kills.pop(0)
            self.faults["leader killed"] += 1
        running = [item for item in objects if item["kind"] == "MPIJob" or item["status"].get("phase") == "Running"]
        if running and self._chance.random() < _FAULT_CHANCE:
            victim = self._chance.choice(running)
            kind, name = victim["kind"], victim["metadata"]["name"]
            if kind == "Pod" and self._chance.random() < 0.5:
                evict(self._cluster, self._namespace, name)
                self.faults["Pod evicted"] += 1
            else:
                self._cluster.kubectl("delete", f"{kind}/{name}", f"--namespace={self._namespace}", "--wait=false")
                self.faults[f"{kind} deleted"] += 1
