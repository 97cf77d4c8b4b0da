"""Builds and validates a real model: on a cluster, or with `enginebuild run` where this machine cannot host one."""

import argparse
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME
from hack.cluster.builds import condition, is_finished, watch
from hack.cluster.choose import borrowed, chosen_cluster
from hack.cluster.cluster import MODELS_CLAIM, WORKSPACE_CLAIM, Cluster, Json
from hack.cluster.shell import HOME, ROOT, ClusterError
from hack.cluster.volumes import MOUNTS, volumes

EXAMPLE = ROOT / "examples/smollm2.yaml"
NAME = "smollm2"
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def step(message: str) -> None:
    print(f"\n==> {message}", flush=True)


def download_model() -> Path:
    folder = HOME / "models" / REPO.split("/")[1]
    step(f"Downloading {REPO}")
    patterns = ["config.json", "generation_config.json", "*.safetensors", "*token*.json", "vocab.json", "merges.txt"]
    snapshot_download(REPO, local_dir=folder, allow_patterns=patterns, ignore_patterns=["*/*"])
    return folder


def build_here(model: Path) -> bool:
    arguments = [
        "-f",
        str(EXAMPLE),
        "--workspace",
        str(ROOT / "workspace"),
        "--volume",
        f"{MODELS_CLAIM}={model.parent}",
    ]
    step(f"enginebuild run {' '.join(arguments)}")
    return subprocess.run(["enginebuild", "run", *arguments]).returncode == 0


def apply_and_follow(cluster: Cluster, namespace: str) -> Json:
    step(f"kubectl apply -f {EXAMPLE.relative_to(ROOT)}")
    target = [f"--filename={EXAMPLE}", f"--namespace={namespace}"]
    cluster.kubectl("delete", *target, "--ignore-not-found", "--cascade=foreground")
    cluster.kubectl("apply", *target)
    shown = None
    for build in watch(cluster, namespace, NAME, timeout=1800):
        if (ready := condition(build, "Ready")) and ready["reason"] != shown:
            shown = ready["reason"]
            print(f"{shown}: {ready['message']}", flush=True)
        if is_finished(build):
            break
    return build


def build_on(cluster: Cluster, namespace: str, model: Path) -> bool:
    step(f"Copying the model to the claim {MODELS_CLAIM}")
    cluster.create_namespace(namespace)
    with volumes(cluster, namespace) as files:
        files.upload(model, model.name)
        build = apply_and_follow(cluster, namespace)
        if condition(build, "Ready")["reason"] == Reason.CACHE_HIT:
            step("An earlier demo left this artifact. Removing it, to show a whole build")
            artifact = f"{MOUNTS[WORKSPACE_CLAIM]}/{build['status']['artifact']['path']}"
            files.run("rm", "-r", f"{artifact}/{MANIFEST_NAME}", artifact)
            build = apply_and_follow(cluster, namespace)
    for kind in ("mpijobs", "enginebuilds"):
        step(f"kubectl get {kind}")
        print(cluster.kubectl("get", kind, f"--namespace={namespace}"), end="", flush=True)
    return bool(condition(build, "Ready")["status"] == "True")


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--namespace", help="where to build; default, or enginebuild-demo on a cluster of your own")
    arguments = parser.parse_args()
    cluster = chosen_cluster()
    model = download_model()
    if problem := cluster.why_unavailable():
        step(f"This machine cannot host the cluster: {problem}. Running the same build without one")
        return build_here(model)
    if cluster.is_running():
        step("Using the running cluster")
    else:
        step("Starting a cluster for this demo alone. To keep one, run ./dev cluster up first")
    with borrowed(cluster):
        return build_on(cluster, arguments.namespace or cluster.demo_namespace, model)


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except ClusterError as error:
        sys.exit(f"demo: {error}")
