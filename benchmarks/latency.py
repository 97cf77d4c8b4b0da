"""What a build costs on the local cluster beyond its work, beside the least that Kubernetes takes to run anything."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness, page_cache
from benchmarks.bare_jobs import bare_job, bare_mpi_job
from benchmarks.figures import Format, FormatOption, Report, Spread, Target, time_target
from benchmarks.harness import RepeatsOption, Sample, TinyOption
from benchmarks.models import LayersOption, write_llama
from benchmarks.on_cluster import engine_build, scratch_namespace
from enginebuild_api.errors import Reason
from hack.cluster import images
from hack.cluster.builds import condition
from hack.cluster.cluster import MODELS_CLAIM, WORKSPACE_CLAIM, Json
from hack.cluster.local import VOLUMES, LocalCluster
from hack.cluster.shell import wait_for

_ENDS = {"EngineBuild": "Finished", "MPIJob": "Succeeded", "Job": "Complete"}


def latency(
    layers: LayersOption = 16, repeats: RepeatsOption = 5, tiny: TinyOption = False, output: FormatOption = Format.TEXT
) -> None:
    """Apply to Ready beside a bare MPIJob, and a cache hit of a 3 GB model beside a bare Job."""
    with scratch_namespace() as (cluster, namespace):
        models, image = VOLUMES / namespace / MODELS_CLAIM, cluster.images[images.CPU_BUILDER]
        write_llama(models / "tiny", 2, tiny=True)
        write_llama(models / "large", layers, tiny=tiny)
        on = _Namespace(cluster, namespace)
        trials = {"enginebuild": on.new_build, "bare MPIJob": lambda: on.time(bare_mpi_job(on.metadata(), image))}
        built = harness.compare(trials, repeats, check=lambda: None)
        stages = {stage: Spread.of(seconds[stage] for seconds in on.stages[1:]).show() for stage in on.stages[0]}
        on.build(_spec("large"), Reason.BUILT)
        trials = {"enginebuild, cache hit": on.cache_hit, "bare Job": lambda: on.time(bare_job(on.metadata(), image))}
        hits = harness.compare(trials, repeats, check=lambda: None)
    extra = (ours - bare for ours, bare in zip(hits[0].seconds.runs, hits[1].seconds.runs, strict=True))
    Report(
        benchmark="latency",
        settings={"layers": layers, "tiny": tiny, "repeats": repeats},
        results=[*built, *hits],
        targets=[
            time_target("Apply to Ready, beside a bare MPIJob", built[1], 2.5),
            Target(name="Cache hit, beyond a bare Job", measured=Spread.of(extra), limit=3, unit="s"),
            # Reading a file's header also brings in the pages that follow it.
            Target(name="Cache hit, weights read", measured=Spread.of([max(on.read_mib)]), limit=1, unit="MiB"),
        ],
        details={"stageSeconds": stages},
    ).show(output)


def _spec(model: str) -> Json:
    """Two ranks, each in a pod of its own."""
    return {
        "model": {"volume": {"claimName": MODELS_CLAIM, "path": model}},
        "output": "TensorRTCheckpoint",
        "parallelism": {"tensor": 2},
        "gpu": {"perNode": 1},
        "validation": {"skip": True},
    }


class _Namespace:
    """Runs one thing at a time, and raises unless it ended as it should."""

    def __init__(self, cluster: LocalCluster, name: str) -> None:
        self._cluster, self._name, self._where = cluster, name, f"--namespace={name}"
        self._numbers = itertools.count()
        self.stages: list[dict[str, float]] = []
        self.read_mib: list[float] = []

    def metadata(self) -> Json:
        return {"name": f"run-{next(self._numbers)}", "namespace": self._name}

    def time(self, resource: Json, check: Callable[[Json], None] = lambda ended: None) -> Sample:
        name = f"{resource['kind']}/{resource['metadata']['name']}"
        started = time.perf_counter()
        self._cluster.apply(resource)
        self._cluster.kubectl("wait", name, self._where, f"--for=condition={_ENDS[resource['kind']]}", "--timeout=5m")
        sample = Sample(time.perf_counter() - started)
        check(self._cluster.get(name, self._where))
        self._cluster.kubectl("delete", name, self._where)
        wait_for("the pods to go", lambda: not self._count("pods,jobs,mpijobs"))
        return sample

    def build(self, spec: Json, expected: Reason) -> Sample:
        def check(build: Json) -> None:
            if (ready := condition(build, "Ready"))["reason"] != expected:
                raise RuntimeError(f"A build ended with {ready['reason']}, not {expected}: {ready['message']}")
            if expected is Reason.CACHE_HIT and self._count("mpijobs"):
                raise RuntimeError("A cache hit made an MPIJob.")
            self.stages.append(build["status"]["metrics"]["stageSeconds"])

        return self.time(engine_build(self._name, self.metadata()["name"], spec), check)

    def new_build(self) -> Sample:
        return self.build(_spec("tiny") | {"cache": {"rebuild": self.metadata()["name"]}}, Reason.BUILT)

    def cache_hit(self) -> Sample:
        weights = self._weights()
        for path in weights:
            page_cache.evict(path)
            if page_cache.resident_bytes(path):
                raise RuntimeError(f"{path} stays in memory. Set ENGINEBUILD_DEV_HOME to a folder on a disk.")
        sample = self.build(_spec("large"), Reason.CACHE_HIT)
        self.read_mib.append(sum(map(page_cache.resident_bytes, weights)) / 2**20)
        return sample

    def _weights(self) -> list[Path]:
        claims = (VOLUMES / self._name / claim for claim in (MODELS_CLAIM, WORKSPACE_CLAIM))
        return [path for claim in claims for path in claim.rglob("*.safetensors")]

    def _count(self, kinds: str) -> int:
        return len(self._cluster.get(kinds, self._where)["items"])
