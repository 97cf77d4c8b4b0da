"""An artifact as a container image, in a real registry. tests/cluster/test_image_volume.py mounts and runs one."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile

import httpx
import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.system.files import files_under
from enginebuild_builder.system.verify import find_problems
from enginebuild_builder.transport import oci, tar_layers
from enginebuild_builder.transport.pull import manifest_of, pull, small_file
from enginebuild_builder.transport.registry import INDEX_TYPE, MANIFEST_TYPE
from enginebuild_builder.transport.remote import open_remote
from hack.servers.registry import CREDENTIALS, login
from tests.support.relay import relay
from tests.support.stored import LARGE, MIB, SMALL, Stored

# Too long for a plain tar header.
ODD = f"more/naïve $name {'x' * 120}"
SIZES = {LARGE: 3 * MIB + 1, SMALL: 512, ODD: 7, "more/empty": 0}
DOCKER = "application/vnd.docker"


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Api:
    """One repository, without oras."""

    def __init__(self, http, name):
        self.http, self.name = http, name

    def get(self, path):
        return self.http.get(f"{self.name}/{path}", headers={"Accept": f"{INDEX_TYPE}, {MANIFEST_TYPE}"})

    def images(self, tag="v1"):
        """By architecture, its manifest and config."""
        found = {}
        for entry in self.get(f"manifests/{tag}").json()["manifests"]:
            image = self.get(f"manifests/{entry['digest']}").json()
            found[entry["platform"]["architecture"]] = image, json.loads(self.blob(image["config"]))
        return found

    def blob(self, descriptor):
        return self.get(f"blobs/{descriptor['digest']}").raise_for_status().content

    def put_blob(self, media_type, data):
        place = httpx.URL(self.http.post(f"{self.name}/blobs/uploads/").headers["Location"])
        self.http.put(place.copy_add_param("digest", digest_of(data)), content=data).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

    def put_manifest(self, document, tag):
        data, media_type = json.dumps({"schemaVersion": 2} | document).encode(), document["mediaType"]
        headers = {"Content-Type": media_type}
        self.http.put(f"{self.name}/manifests/{tag}", content=data, headers=headers).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


@pytest.fixture
def stored(tmp_path, registry, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", login(tmp_path, registry.host)["DOCKER_CONFIG"])
    monkeypatch.setattr(tar_layers, "SHARED_LAYER_BYTES", MIB)
    stored = Stored(tmp_path / "workspace", SIZES)
    stored.repository = f"{registry.host}/{stored.name}"
    stored.uri = f"oci://{stored.repository}:v1"
    return stored


@pytest.fixture
def api(registry, stored):
    with httpx.Client(base_url=f"http://{registry.host}/v2", auth=CREDENTIALS) as http:
        yield Api(http, stored.name)


def publish(stored, repository=None, show=lambda _: None, **image):
    target = {"repository": repository or stored.repository, "tag": "v1", "plainHttp": True, "image": image}
    return stored.publish({"oci": target}, show)


def assert_pulls(stored, folder, uri=None):
    shown = []
    pull(open_remote(uri or stored.uri, plain_http=True), folder, shown.append)
    assert not find_problems(folder, stored.manifest)
    assert shown[-1].done == shown[-1].total


def put_base(api, architectures):
    """In Docker's formats, as :all and as a tag for each architecture. Its layer is a tar file with no entry."""
    base, entries = Api(api.http, f"{api.name}/base"), []
    for number, architecture in enumerate(architectures):
        layer, platform = bytes(1024 + 512 * number), {"architecture": architecture, "os": "linux"}
        config = platform | {
            "config": {"Env": ["PATH=/bin"], "Entrypoint": ["/serve"], "Volumes": {"/models": {}}},
            "rootfs": {"type": "layers", "diff_ids": [digest_of(layer)]},
        }
        image = {
            "mediaType": f"{DOCKER}.distribution.manifest.v2+json",
            "config": base.put_blob(f"{DOCKER}.container.image.v1+json", json.dumps(config).encode()),
            "layers": [base.put_blob(f"{DOCKER}.image.rootfs.diff.tar.gzip", gzip.compress(layer))],
        }
        entries.append(base.put_manifest(image, architecture) | {"platform": platform})
    index = {"mediaType": f"{DOCKER}.distribution.manifest.list.v2+json", "manifests": entries}
    return base.put_manifest(index, "all")["digest"]


def test_tar_finds_the_files_under_models_for_anyone_to_read(stored, api, tmp_path):
    (stored.folder / SMALL).chmod(0o600)
    shown = []
    artifact = publish(stored, show=shown.append).artifact
    assert artifact.image == f"{stored.repository}@{digest_of(api.get('manifests/v1').content)}"
    assert (artifact.uri, shown[-1].done) == (f"oci://{artifact.image}", shown[-1].total)

    images = api.images()
    (image, config), models = images["amd64"], tmp_path / "root/models"
    assert (images["arm64"][0]["layers"], images["arm64"][1]["architecture"]) == (image["layers"], "arm64")
    layers = [api.blob(layer) for layer in image["layers"]]
    assert config["rootfs"]["diff_ids"] == [digest_of(layer) for layer in layers]
    models.parent.mkdir()
    for layer in layers:
        subprocess.run(["tar", "-xpf", "-", "-C", models.parent], input=layer, check=True)
    assert {name: (models / name).read_bytes() for name in files_under(models)} == {
        name: (stored.folder / name).read_bytes() for name in [*SIZES, "manifest.json"]
    }
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in models.parent.rglob("*")}
    assert modes == {(True, 0o755), (False, 0o644)}

    assert_pulls(stored, tmp_path / "pulled", artifact.uri)
    (tmp_path / "pulled" / ODD).write_text("damaged")
    assert_pulls(stored, tmp_path / "pulled")


def test_a_second_publish_uploads_nothing_and_a_new_manifest_only_its_own_layer(stored, api, registry):
    first, layers = publish(stored).artifact, api.images()["amd64"][0]["layers"]
    (stored.folder / LARGE).touch()
    writes = registry.log.read_text().count('"PUT ')
    assert publish(stored).artifact == first
    assert registry.log.read_text().count('"PUT ') == writes > 0
    stored.revise(warnings=["A later validation."])
    assert publish(stored).artifact.image != first.image
    assert api.images()["amd64"][0]["layers"][:-1] == layers[:-1]


def test_a_damaged_file_gets_no_tag(stored, api):
    (stored.folder / SMALL).write_bytes(bytes(SIZES[SMALL]))
    failure = publish(stored).failure
    assert (f"damaged ({SMALL}: its SHA-256" in failure.message, failure.retryable) == (True, True)
    assert api.get("manifests/v1").status_code == 404


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:MIB] + bytes(9) + data[MIB + 9 :], lambda data: data[:MIB], lambda data: data[::-1]],
    ids=["changed", "short", "no tar file"],
)
def test_damaged_weights_are_not_pulled_and_small_files_are_read_without_them(stored, api, registry, tmp_path, damage):
    publish(stored)
    weights = max(api.images()["amd64"][0]["layers"], key=lambda layer: layer["size"])
    (blob,) = registry.storage.glob(f"**/blobs/sha256/*/{weights['digest'].removeprefix('sha256:')}/data")
    blob.write_bytes(damage(blob.read_bytes()))
    assert manifest_of(open_remote(stored.uri, plain_http=True)) == stored.manifest
    assert small_file(open_remote(stored.uri, plain_http=True), SMALL) == (stored.folder / SMALL).read_bytes()
    with pytest.raises(BuildError, match=f"{LARGE} does not match"):
        assert_pulls(stored, tmp_path / "pulled")
    assert not {LARGE, "manifest.json"} & set(files_under(tmp_path / "pulled"))


def test_a_copy_whose_layers_were_compressed_is_pulled_unless_it_lacks_one(stored, api, tmp_path):
    publish(stored)
    image, _ = api.images()["amd64"]
    for layer in image["layers"]:
        layer |= api.put_blob(f"{layer['mediaType']}+gzip", gzip.compress(api.blob(layer), 0))
    api.put_manifest(image, "v1")
    assert_pulls(stored, tmp_path / "pulled")
    del image["layers"][1]
    api.put_manifest(image, "v1")
    with pytest.raises(BuildError, match=f"{LARGE} does not match"):
        assert_pulls(stored, tmp_path / "lacking")


def test_a_broken_connection_is_not_taken_for_damage(stored, registry, tmp_path):
    publish(stored)
    with relay(registry.port, on_answered=over(MIB)) as port:
        login(tmp_path, host := f"127.0.0.1:{port}")
        with pytest.raises(BuildError) as caught:
            assert_pulls(stored, tmp_path / "pulled", f"oci://{host}/{stored.name}:v1")
    assert (caught.value.reason, caught.value.retryable) == (Reason.SOURCE_NOT_FOUND, True)


def over(limit):
    """A relay's hook that cuts every connection once so many bytes have passed."""
    sizes = []
    return lambda size: sizes.append(size) or sum(sizes) > limit


def test_a_large_layer_that_a_registry_cuts_off_is_named(stored, registry, tmp_path, monkeypatch):
    monkeypatch.setattr(oci, "MAX_LAYER_BYTES", MIB)
    # So that the cut meets no other layer.
    monkeypatch.setattr("enginebuild_builder.system.threads._MAP_THREADS", 1)
    with relay(registry.port, on_sent=over(2 * MIB)) as port:
        login(tmp_path, host := f"127.0.0.1:{port}")
        failure = publish(stored, f"{host}/{stored.name}").failure
    assert f"The layer with {LARGE}" in failure.remedy
    assert "remove spec.publish.oci.image" in failure.remedy


def test_a_base_gives_its_layers_and_platforms_but_not_its_entrypoint(stored, api, registry, tmp_path):
    pinned = f"{stored.repository}/base:ignored@{put_base(api, ['s390x', 'arm64', 'amd64'])}"
    first = publish(stored, base=pinned)
    assert first.failure is None
    images = api.images()
    assert list(images) == ["arm64", "amd64"]
    for architecture, (image, config) in images.items():
        below, *ours = image["layers"]
        assert below["mediaType"] == "application/vnd.oci.image.layer.v1.tar+gzip"
        layers = [gzip.decompress(api.blob(below)), *map(api.blob, ours)]
        assert config["rootfs"]["diff_ids"] == [digest_of(layer) for layer in layers]
        assert (config["architecture"], set(config["config"])) == (architecture, {"Env", "Labels"})

    writes = registry.log.read_text().count('"PUT ')
    assert publish(stored, base=f"{stored.repository}/base:all").artifact == first.artifact
    assert registry.log.read_text().count('"PUT ') == writes
    assert publish(stored, base=f"{stored.repository}/base:arm64").failure is None
    assert list(api.images()) == ["arm64"]
    shutil.rmtree(registry.storage / "docker/registry/v2/repositories" / stored.name / "base")
    assert_pulls(stored, tmp_path / "pulled")


@pytest.mark.parametrize(
    ("tag", "words"), [("absent", "not found"), ("all", "for Linux on"), ("s390x", "for Linux on")]
)
def test_a_base_that_will_not_do_is_refused_before_any_upload(stored, api, registry, tag, words):
    put_base(api, ["s390x"])
    failure = publish(stored, base=f"{stored.repository}/base:{tag}").failure
    assert (failure.field, failure.retryable, words in failure.message) == ("spec.publish.oci.image.base", False, True)
    assert f"/v2/{stored.name}/blobs/" not in registry.log.read_text()


def test_an_image_that_is_not_ours_is_not_pulled(stored, api):
    put_base(api, ["amd64"])
    with pytest.raises(BuildError, match="not an enginebuild artifact"):
        manifest_of(open_remote(f"oci://{stored.repository}/base:all", plain_http=True))


def test_a_name_that_a_runtime_would_take_for_a_deletion_is_refused(stored, tmp_path):
    odd = Stored(tmp_path / "odd", {"more/.wh.notes": 1})
    assert "cannot hold more/.wh.notes" in publish(odd, stored.repository).failure.message


@pytest.mark.parametrize(("shards", "layers", "most"), [(4, 5, 1), (99, 100, 1), (163, 82, 2), (1000, 100, 10)])
def test_shards_share_layers_only_as_far_as_the_limit_on_layers_demands(shards, layers, most):
    sizes = {f"shard-{number}": 4 << 30 for number in range(shards)} | {"config.json": 900, "tokenizer.json": 9 * MIB}
    files = [FileEntry(path=path, size=size, sha256="") for path, size in sizes.items()]
    packed = tar_layers.packed(files)
    assert packed == tar_layers.packed(reversed(files))
    assert sorted(file.path for layer in packed for file in layer.files) == sorted(sizes)
    assert (len(packed), max(sum(file.size >> 32 for file in layer.files) for layer in packed)) == (layers, most)


def test_a_file_too_large_for_a_plain_tar_header_keeps_its_size(tmp_path):
    (tmp_path / LARGE).touch()
    layer = tar_layers.TarLayer([FileEntry(path=LARGE, size=70 << 30, sha256="")])
    with tarfile.open(fileobj=io.BytesIO(b"".join(layer.chunks(tmp_path, lambda *_: None)))) as archive:
        assert [archive.next().size for _ in range(2)] == [0, 70 << 30]
