"""What a build costs while it prepares and once it has finished, and whether its memory returns when it is deleted."""

import base64
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any

import httpx

from benchmarks.fleet_site import FLEET, PATHS, Site
from enginebuild_api.protocol.report import Report
from enginebuild_api.resources.build import GROUP, KIND, PLURAL
from enginebuild_api.resources.results import Artifact, Check, MemoryEstimate, Metrics, Resolved, ValidationResult
from enginebuild_operator.build_metrics import BuildMetrics
from enginebuild_operator.cache import Cache

_CHECKS = ("config", "files", "weights", "scales", "logits-kl", "logits-top1", "perplexity", "greedy-text")
_HASH = "0123456789abcdef" * 4


def lifetimes(site: Site, rounds: int, builds: int) -> dict[str, Any]:
    """Each round applies builds, finishes them as cache hits, and deletes them."""
    site.drain()
    figures: dict[str, Any] = {"baseMiB": _mib(site), "buildsPerRound": builds, "miBAfterEachRound": []}
    _delete_all(site)
    for number in range(rounds):
        site.apply_many(f"round-{number}", builds)
        site.until(lambda: site.count("Job") == builds)
        if not number:
            figures["bytesPerPreparingBuild"] = _footprint(site)
        finish_all(site)
        site.until(lambda: site.metric('resources{state="succeeded"}') == builds)
        if not number:
            figures["bytesPerFinishedBuild"] = _footprint(site)
        _delete_all(site)
        figures["miBAfterEachRound"].append(_mib(site))
    return figures


def finish_all(site: Site) -> None:
    """Each prepare Job ends in a cache hit."""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(_finish, site), list(site.items("Job"))))


def _delete_all(site: Site) -> None:
    """No garbage collector runs here."""
    for path in PATHS.values():
        site.call("DELETE", path.format(FLEET), propagationPolicy="Background")
    site.until(lambda: not any(site.metric(f'resources{{state="{state}"}}') for state in ("working", "succeeded")))


def _mib(site: Site) -> float:
    return round(site.memory_bytes("VmRSS") / 2**20, 1)


def _finish(site: Site, job: dict[str, Any]) -> None:
    """Stands in for the Job controller and the kubelet."""
    name, template = job["metadata"]["name"], job["spec"]["template"]
    pod = template | {"metadata": template["metadata"] | {"name": name}}
    site.call("POST", PATHS["Pod"].format(FLEET), pod)
    report = _report(name.removesuffix("-prepare")).encode()
    end = {"exitCode": 0, "reason": "Completed", "message": report, "finishedAt": datetime.now(UTC).isoformat()}
    container = {"name": "builder", "state": {"terminated": end}}
    status = {"phase": "Succeeded", "containerStatuses": [container]}
    site.call("PATCH", f"{PATHS['Pod'].format(FLEET)}/{name}/status", {"status": status})


def _report(run_id: str) -> Report:
    """Made up, with eight checks, and nearly as long as a report may be."""
    path, size = f"artifacts/{_HASH}", 16_060_522_496
    return Report(
        run_id=run_id,
        outcome="CacheHit",
        resolved=Resolved(
            revision=_HASH[:40],
            source_digest=f"sha256:{_HASH}",
            architecture="LlamaForCausalLM",
            dtype="bfloat16",
            image=f"registry.example/enginebuild-builder-cpu@sha256:{_HASH}",
            estimates=MemoryEstimate(weights_bytes=size, host_bytes=size, shared_memory_bytes=size, disk_bytes=size),
            checkpoint_key=_HASH,
            key=_HASH,
        ),
        metrics=Metrics(stage_seconds={"prepare": 2.125}),
        validation=ValidationResult(
            result="Passed",
            runtime="reference",
            checks=[Check(name=name, result="Passed", value=0.01234, threshold=0.5, message=_HASH) for name in _CHECKS],
        ),
        artifact=Artifact(
            uri=f"pvc://work/{path}",
            path=path,
            digest=f"sha256:{_HASH}",
            output="TensorRTCheckpoint",
            size_bytes=size,
            validated=True,
        ),
    )


def _footprint(site: Site) -> dict[str, int]:
    """For each build: what the operator's cache allocates, the text of its series, and its objects in etcd."""
    texts = [(kind, json.dumps(item)) for kind in PATHS for item in site.items(kind)]
    builds = sum(kind == KIND for kind, _ in texts)
    # The first pass builds what all later ones share.
    for traced in (False, True):
        if traced:
            tracemalloc.start()
        cache = Cache(lambda _: None)
        for kind, text in texts:
            cache.put(kind, json.loads(text))
        metrics = BuildMetrics(cache)
        scraped = sum(map(len, metrics.exposition()))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    folders = {KIND: f"{GROUP}/{PLURAL}", "Job": "jobs", "Pod": "pods", "Event": "events"}
    stored = {f"etcd{kind}": _stored_bytes(site, f"/registry/{folder}/{FLEET}") for kind, folder in folders.items()}
    return {name: round(size / builds) for name, size in ({"cache": held, "metrics": scraped} | stored).items()}


def _stored_bytes(site: Site, folder: str) -> int:
    """Keys and values, without the history that etcd keeps until it is compacted."""
    first, beyond = (base64.b64encode(f"{folder}{end}".encode()).decode() for end in "/0")
    url = f"{site.operator.server.etcd_url}/v3/kv/range"
    found = httpx.post(url, json={"key": first, "range_end": beyond}, trust_env=False).raise_for_status().json()
    return sum(len(base64.b64decode(entry[part])) for entry in found.get("kvs", []) for part in ("key", "value"))
