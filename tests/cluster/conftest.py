import itertools
import secrets

import pytest

from hack.cluster import images
from hack.cluster.choose import borrowed, chosen_cluster
from hack.cluster.local import LocalCluster
from hack.cluster.nodes import FIRST_NODE, GPU_LABEL, GPU_NODE
from hack.cluster.shell import run
from hack.cluster.volumes import volumes
from tests.stand_in import FOLDER, GPU_PRODUCT
from tests.support.cluster import REPO, TOKEN, Builds, hub_in, on_volume
from tests.support.models import write_model


def pytest_collection_modifyitems(config, items):
    if not isinstance(chosen_cluster(), LocalCluster):
        intrusive = [item for item in items if "local_cluster" in item.fixturenames]
        config.hook.pytest_deselected(items=intrusive)
        items[:] = [item for item in items if item not in intrusive]


@pytest.fixture(scope="session")
def cluster():
    """The running cluster, or one that is started for these tests and stopped after them."""
    cluster = chosen_cluster()
    with borrowed(cluster):
        yield cluster


@pytest.fixture(scope="session")
def local_cluster(cluster):
    """For tests that alter nodes or other projects' CRDs. They never run on a cluster of the user's."""
    return cluster


@pytest.fixture
def four_fake_gpus(local_cluster):
    """On the first node."""
    local_cluster.kubectl("label", f"node/{FIRST_NODE.name}", f"{GPU_LABEL}={GPU_PRODUCT}", "--overwrite")
    local_cluster.advertise_gpus(FIRST_NODE, 4)
    yield
    local_cluster.kubectl("label", f"node/{FIRST_NODE.name}", f"{GPU_LABEL}-")
    local_cluster.advertise_gpus(FIRST_NODE, None)


@pytest.fixture(scope="module")
def gpu_node(local_cluster):
    """For tests that add, remove or break the second node. It is left as it was found."""
    was_there = GPU_NODE in local_cluster.nodes()
    yield GPU_NODE
    (local_cluster.add_node if was_there else local_cluster.remove_node)(GPU_NODE)


@pytest.fixture(scope="session")
def stand_in_image(local_cluster):
    """The CPU builder, with the stand-ins for TensorRT-LLM and nvidia-smi."""
    inside, tag = local_cluster.command(), "localhost/enginebuild-stand-in"
    base = local_cluster.images[images.CPU_BUILDER]
    container = run(*inside, *images.BUILDAH, "from", "--tls-verify=false", base).strip()
    run(*images.BUILDAH, "copy", "--chmod=755", container, FOLDER, "/opt/stand_in")
    variables = ["PYTHONPATH=/opt/stand_in", "PATH=/opt/stand_in/bin:$PATH", "TRT_LLM_VERSION=1.2.1"]
    run(*images.BUILDAH, "config", *(f"--env={variable}" for variable in variables), container)
    run(*images.BUILDAH, "commit", "--rm", container, tag)
    repository = f"{local_cluster.registry}/enginebuild-stand-in"
    digest = images.push(tag, f"{repository}:latest", inside)
    run(*images.BUILDAH, "rmi", tag)
    return f"{repository}@{digest}"


@pytest.fixture(scope="session")
def namespace(cluster):
    name = f"enginebuild-test-{secrets.token_hex(3)}"
    cluster.create_namespace(name)
    yield name
    cluster.delete_namespace(name)


@pytest.fixture(scope="session")
def files(cluster, namespace):
    with volumes(cluster, namespace) as files:
        yield files


@pytest.fixture(scope="session")
def builds(cluster, namespace):
    return Builds(cluster, namespace)


@pytest.fixture(scope="session")
def new_model(files, tmp_path_factory):
    """Puts a tiny model on the models claim. Each has other weights, so that no build is a cache hit by chance."""
    seeds = itertools.count()

    def new_model(**config):
        seed = next(seeds)
        files.upload(write_model(tmp_path_factory.mktemp("model"), seed=seed, **config), f"model-{seed}")
        return on_volume(f"model-{seed}")

    return new_model


@pytest.fixture
def hub_as_endpoint(builds, files, new_model):
    """A Hub in the namespace. Yields the folder of its model."""
    folder = f"/models/{new_model(files=2)['volume']['path']}"
    with hub_in(builds, files, f"{REPO}={folder}", f"--token={TOKEN}"):
        yield folder
