"""What the benchmarks on the local cluster share."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from benchmarks.figures import Format
from enginebuild_api.resources.build import API_VERSION, KIND
from hack.cluster.choose import borrowed
from hack.cluster.cluster import Json
from hack.cluster.local import LocalCluster


@contextmanager
def scratch_namespace() -> Iterator[tuple[LocalCluster, str]]:
    cluster, namespace = LocalCluster(), f"enginebuild-bench-{secrets.token_hex(3)}"
    with borrowed(cluster):
        cluster.create_namespace(namespace)
        try:
            yield cluster, namespace
        finally:
            cluster.delete_namespace(namespace)


def engine_build(namespace: str, name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def show(name: str, results: Mapping[str, Any], output: Format) -> None:
    if output is Format.JSON:
        print(json.dumps({"benchmark": name, "results": results}, indent=2))
    else:
        print(name, *(f"  {key}: {value}" for key, value in results.items()), sep="\n")
