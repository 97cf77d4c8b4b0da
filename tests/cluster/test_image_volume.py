"""A published image on containerd: as an image volume, and run in the way of KServe's modelcar. KServe does not run."""

import json

import pytest

from hack.cluster.images import BASE, BUILDAH, CPU_BUILDER, push
from hack.cluster.shell import run, wait_for
from tests.support.cluster import TIMEOUT, message, ready

pytestmark = [pytest.mark.cluster, pytest.mark.full]

# KServe's uidModelcar. It owns nothing in the image.
UID = 1010
MODEL = "/mnt/models"
VERIFY = f"enginebuild verify {MODEL}/"


def container(name, image, **fields):
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {"name": name, "image": image, "securityContext": security, **fields}


def verdict_in(builds, name, script, mount, volume, containers=(), **spec):
    """What the script prints, in a pod where it takes the server's place."""
    server = container("server", builds.cluster.images[CPU_BUILDER], command=["sh", "-c", script], volumeMounts=[mount])
    spec |= {
        "containers": [server, *containers],
        "volumes": [{"name": mount["name"], **volume}],
        "securityContext": {"runAsNonRoot": True, "runAsUser": UID, "seccompProfile": {"type": "RuntimeDefault"}},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
    }
    metadata = {"name": name, "namespace": builds.namespace}
    builds.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def ended():
        status = json.loads(builds.kubectl("get", f"pod/{name}", "--output=json"))["status"]
        states = {each["name"]: each["state"] for each in status.get("containerStatuses", [])}
        assert status["phase"] != "Failed" or "terminated" in states["server"], status
        assert "Err" not in str([state.get("waiting") for state in states.values()]), status
        return "terminated" in states.get("server", {})

    wait_for(f"the pod {name}", ended, TIMEOUT)
    log = builds.kubectl("logs", name, "--container=server")
    builds.kubectl("delete", f"pod/{name}", "--wait=false")
    return log


def mounted(builds, name, image):
    """As KServe's oci+native:// does."""
    mount = {"name": "model", "mountPath": MODEL, "subPath": "models", "readOnly": True}
    return verdict_in(builds, name, VERIFY, mount, {"image": {"reference": image}})


def through_a_modelcar(builds, name, image):
    """The sidecar links its own root into a shared volume, and the server reads through /proc."""
    mount, small = {"name": "shared", "mountPath": "/mnt"}, {"limits": {"memory": "15Mi"}}
    # The kubelet turns each $$ into $.
    link = f"ln -sf /proc/$$$$/root/models {MODEL} && sleep infinity"
    sidecar = container("modelcar", image, args=["sh", "-c", link], volumeMounts=[mount], resources=small)
    check = container("modelcar-init", image, args=["sh", "-c", '[ "$$(ls -A /models)" ]'], resources=small)
    script = f"timeout 60 sh -c 'until [ -e {MODEL} ]; do sleep 0.2; done'; {VERIFY}"
    return verdict_in(
        builds, name, script, mount, {"emptyDir": {}}, [sidecar], initContainers=[check], shareProcessNamespace=True
    )


def littered_base(cluster, reference):
    """A small Debian with an entrypoint that fails, and a file in /models. Neither may reach the published image."""
    working, tag = run(*BUILDAH, "from", "--pull-never", BASE).strip(), "localhost/enginebuild-littered"
    run(*BUILDAH, "copy", working, __file__, "/models/stray")
    run(*BUILDAH, "config", '--entrypoint=["/bin/false"]', working)
    run(*BUILDAH, "commit", "--rm", working, tag)
    push(tag, reference, cluster.command())
    run(*BUILDAH, "rmi", tag)
    return reference


def test_a_published_image_mounts_and_on_a_base_also_runs(local_cluster, builds, new_model):
    repository = f"{local_cluster.registry}/{builds.namespace}/model"
    target = {"repository": repository, "plainHttp": True, "image": {}}
    builds.apply("image", new_model(), validation={}, publish={"oci": target, "latest": True})
    bare = builds.built("image")["status"]["artifact"]
    assert (bare["image"].partition("@sha256:")[0], bare["uri"]) == (repository, f"oci://{bare['image']}")
    verdicts = [mounted(builds, "bare", bare["image"])]

    base = littered_base(local_cluster, f"{repository}-base:littered")
    builds.edit("image", publish={"oci": {"image": {"base": base}}})
    build = builds.finished("image")
    assert ready(build) == ("True", "CacheHit"), message(build)
    assert build["status"]["artifact"]["image"] != bare["image"]
    verdicts.append(mounted(builds, "based", build["status"]["artifact"]["image"]))
    verdicts.append(through_a_modelcar(builds, "modelcar", f"{repository}:latest"))
    for verdict in verdicts:
        assert verdict.startswith("OK:"), verdicts
        assert f", validated, {bare['digest']})" in verdict
