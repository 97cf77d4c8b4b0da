"""Files that are larger than a registry allows a layer to be, against a real registry."""

import hashlib
import json
import subprocess

import httpx
import pytest

from enginebuild_api.errors import BuildError
from enginebuild_builder.system.verify import find_problems
from enginebuild_builder.transport import oci as layers
from enginebuild_builder.transport.pull import pull
from enginebuild_builder.transport.remote import open_remote
from hack.servers.registry import CREDENTIALS, login
from tests.support.stored import Stored

LIMIT = 100_000
SPLIT = "more/rank0.engine"
SIZES = {SPLIT: 2 * LIMIT + 1, "twice": 2 * LIMIT, "at the limit": LIMIT, "empty": 0}
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


@pytest.fixture
def stored(tmp_path, registry, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", login(tmp_path, registry.host)["DOCKER_CONFIG"])
    monkeypatch.setattr(layers, "MAX_LAYER_BYTES", LIMIT)
    stored = Stored(tmp_path / "workspace", SIZES)
    stored.repository = f"{registry.host}/{stored.name}"
    stored.target = {"oci": {"repository": stored.repository, "tag": "v1", "plainHttp": True}}
    assert stored.publish(stored.target).failure is None
    return stored


@pytest.fixture
def http(registry, stored):
    headers = {"Accept": MANIFEST_TYPE, "Content-Type": MANIFEST_TYPE}
    with httpx.Client(base_url=f"http://{registry.host}/v2/{stored.name}", auth=CREDENTIALS, headers=headers) as http:
        yield http


def assert_pulls(stored, folder, tag="v1"):
    shown = []
    pull(open_remote(f"oci://{stored.repository}:{tag}", plain_http=True), folder, shown.append)
    assert not find_problems(folder, stored.manifest)
    assert shown[-1].done == shown[-1].total


def test_no_layer_is_over_the_limit_and_pull_joins_them(stored, http, registry, tmp_path):
    sizes = [layer["size"] for layer in http.get("manifests/v1").json()["layers"]]
    assert sizes[:-1] == [LIMIT, LIMIT, 1, LIMIT, LIMIT, LIMIT, 0]
    assert_pulls(stored, tmp_path / "pulled")
    uploads = registry.log.read_text().count("/blobs/uploads/")
    assert stored.publish(stored.target).failure is None
    assert registry.log.read_text().count("/blobs/uploads/") == uploads


def test_oras_alone_gives_parts_that_cat_joins(stored, tmp_path):
    subprocess.run(["oras", "pull", "--plain-http", "-o", tmp_path / "oras", f"{stored.repository}:v1"], check=True)
    parts = sorted((tmp_path / "oras").glob(f"{SPLIT}.part-*"))
    assert b"".join(part.read_bytes() for part in parts) == (stored.folder / SPLIT).read_bytes()
    assert (tmp_path / "oras/at the limit").read_bytes() == (stored.folder / "at the limit").read_bytes()


def test_a_large_file_in_one_layer_as_the_first_release_wrote_it(stored, tmp_path):
    names = [*SIZES, "manifest.json"]
    push = ["oras", "push", "--plain-http", "--artifact-type", "application/vnd.enginebuild.artifact.v1"]
    subprocess.run([*push, f"{stored.repository}:old", *names], cwd=stored.folder, check=True)
    assert_pulls(stored, tmp_path / "pulled", "old")


@pytest.mark.parametrize("order", [[1, 0, 2], [0, 1], [0, 1, 2, 2]], ids=["swapped", "one missing", "one more"])
def test_whole_layers_that_do_not_make_the_file_are_refused(stored, http, tmp_path, order):
    index = http.get("manifests/v1").json()
    index["layers"][:3] = [index["layers"][number] for number in order]
    http.put("manifests/v1", content=json.dumps(index)).raise_for_status()
    with pytest.raises(BuildError, match=f"{SPLIT} does not match"):
        assert_pulls(stored, tmp_path / "pulled")
    assert not (tmp_path / "pulled" / SPLIT).exists()


def test_a_damaged_part_is_neither_pulled_nor_published(stored, http, registry, tmp_path):
    data = (stored.folder / SPLIT).read_bytes()
    (blob,) = registry.storage.glob(f"**/blobs/sha256/*/{hashlib.sha256(data[:LIMIT]).hexdigest()}/data")
    blob.write_bytes(bytes(LIMIT))
    with pytest.raises(BuildError, match=f"{SPLIT} does not match"):
        assert_pulls(stored, tmp_path / "pulled")
    (stored.folder / SPLIT).write_bytes(data[::-1])
    assert "damaged" in stored.publish({"oci": stored.target["oci"] | {"tag": "v2"}}).failure.text()
    assert http.get("manifests/v2").status_code == 404
