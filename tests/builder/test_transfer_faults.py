"""Damage and broken connections while files are hashed and moved at once, against real servers."""

import itertools

import boto3
import httpx
import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.inputs.sources.bucket import BucketFiles
from enginebuild_builder.system import incoming
from enginebuild_builder.system.verify import DamagedError, find_problems, read_manifest
from enginebuild_builder.transport import s3 as s3_module
from enginebuild_builder.transport.pull import pull
from enginebuild_builder.transport.remote import open_remote
from enginebuild_builder.transport.s3 import S3Folder
from enginebuild_builder.workspace.digests import Digests
from hack.servers.registry import login
from hack.servers.s3 import BUCKET
from tests.support.relay import relay
from tests.support.stored import LARGE, MIB, SIZES, SMALL, Stored


@pytest.fixture(autouse=True)
def _logged_in_with_small_parts(monkeypatch, tmp_path, s3, registry):
    for name, value in (s3.environment | login(tmp_path, registry.host)).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3_module, "DOWNLOAD_PART_BYTES", MIB)
    monkeypatch.setattr(incoming, "STEP_BYTES", 2 * MIB)


@pytest.fixture
def stored(tmp_path):
    return Stored(tmp_path / "workspace")


@pytest.fixture
def targets(stored, registry):
    """For each kind of server, spec.publish and the URI that it leads to."""
    repository = f"{registry.host}/{stored.name}"
    return {
        "s3": ({"s3": {"uri": f"s3://{BUCKET}"}}, f"s3://{BUCKET}/{stored.name}"),
        "oci": ({"oci": {"repository": repository, "tag": "v1", "plainHttp": True}}, f"oci://{repository}:v1"),
    }


@pytest.fixture
def client():
    return boto3.Session().client("s3")


def pull_whole(uri, folder):
    shown = []
    manifest = pull(open_remote(uri, plain_http=True), folder, shown.append)
    assert read_manifest(folder) == manifest
    assert not find_problems(folder, manifest)
    assert shown[-1].done == shown[-1].total


def pull_fails(uri, folder):
    with pytest.raises(BuildError) as caught:
        pull_whole(uri, folder)
    assert not (folder / MANIFEST_NAME).exists()
    assert not (folder / LARGE).exists()
    return caught.value


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def flip(path):
    with path.open("r+b") as file:
        file.seek(-1, 2)
        last = file.read()
        file.seek(-1, 2)
        file.write(flipped(last))


def cutting(after_bytes, times):
    """A relay's hook that lets so much pass, and then cuts so many connections."""
    passed, cuts = [0], itertools.count()

    def hook(size):
        passed[0] += size
        return passed[0] > after_bytes and next(cuts) < times

    return hook


@pytest.mark.parametrize("name", [LARGE, SMALL])
@pytest.mark.parametrize("kind", ["s3", "oci"])
def test_a_damaged_file_is_not_published(stored, targets, tmp_path, kind, name):
    (target, uri), path = targets[kind], stored.folder / name
    flip(path)
    # As after a fault of the disk, which changes no file's times.
    digests = Digests(stored.workspace / "digests")
    digests.remember(path, right := next(file.sha256 for file in stored.manifest.files if file.path == name))
    failure = stored.publish(target).failure
    assert (failure.reason, failure.retryable) == (Reason.PUBLISH_FAILED, True)
    assert f"damaged ({name}: its SHA-256" in failure.text()
    assert digests.of(path) != right
    assert pull_fails(uri, tmp_path / "pulled").reason is Reason.SOURCE_NOT_FOUND

    flip(path)
    assert stored.publish(target).outcome == "Built"
    pull_whole(uri, tmp_path / "pulled")
    flip(path)
    assert "damaged" in stored.publish(target).failure.text()


@pytest.mark.parametrize("kind", ["s3", "oci"])
def test_a_stray_or_missing_file_stops_a_publish(stored, targets, kind):
    (stored.folder / "stray").touch()
    assert "stray: not in the manifest" in stored.publish(targets[kind][0]).failure.text()
    (stored.folder / SMALL).unlink()
    assert f"{SMALL}: missing" in stored.publish(targets[kind][0]).failure.text()


def test_a_file_that_changes_during_its_upload_leaves_nothing_in_s3(stored, client, monkeypatch):
    monkeypatch.setattr(s3_module, "UPLOAD_THREADS", 1)
    bucket, sent = S3Folder("spec.publish", S3Source(uri=f"s3://{BUCKET}/{stored.name}")), []

    def after_a_part(size):
        if not sent:
            flip(stored.folder / LARGE)
        sent.append(size)

    with pytest.raises(DamagedError, match=LARGE):
        bucket.upload(stored.folder, stored.manifest.files[0], after_a_part)
    assert len(sent) == 2
    assert not bucket.objects(nested=True)
    assert not client.list_multipart_uploads(Bucket=BUCKET, Prefix=stored.name).get("Uploads")


@pytest.mark.parametrize(
    ("damage", "words"),
    [(flipped, "does not match"), (lambda data: data[:-1], "is shorter"), (lambda data: data[:-9], "is shorter")],
    ids=["flipped", "a part short", "short within a part"],
)
def test_a_damaged_object_is_not_pulled(stored, targets, client, tmp_path, damage, words):
    target, uri = targets["s3"]
    stored.publish(target)
    client.put_object(Bucket=BUCKET, Key=f"{stored.name}/{LARGE}", Body=damage((stored.folder / LARGE).read_bytes()))
    error = pull_fails(uri, tmp_path / "pulled")
    assert (error.reason, LARGE in error.message, words in error.message) == (Reason.SOURCE_CORRUPT, True, True)


@pytest.mark.parametrize(
    "damage", [flipped, lambda data: data[:-1], lambda data: data + b"more"], ids=["flipped", "short", "long"]
)
def test_a_damaged_blob_or_stored_file_is_not_pulled(stored, targets, registry, tmp_path, damage):
    target, uri = targets["oci"]
    stored.publish(target)
    (blob,) = registry.storage.glob(f"**/blobs/sha256/*/{stored.manifest.files[0].sha256}/data")
    for path, source in ((blob, uri), (stored.folder / LARGE, stored.folder.as_uri())):
        path.write_bytes(damage(path.read_bytes()))
        error = pull_fails(source, tmp_path / "pulled")
        assert (error.field, error.message) == ("URI", f"{LARGE} does not match the manifest.")
        assert error.remedy == "Publish the artifact again."


def test_a_pull_from_s3_goes_on_after_broken_connections(stored, targets, s3, tmp_path, monkeypatch):
    target, uri = targets["s3"]
    stored.publish(target)
    with relay(httpx.URL(s3.url).port, on_answered=cutting(4 * MIB, times=3)) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        pull_whole(uri, tmp_path / "pulled")


def test_a_pull_fails_if_the_connections_stay_broken(stored, targets, s3, registry, tmp_path, monkeypatch):
    for target, _ in targets.values():
        stored.publish(target)
    with relay(httpx.URL(s3.url).port, on_answered=cutting(4 * MIB, times=1000)) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        assert pull_fails(targets["s3"][1], tmp_path / "pulled").retryable
    with relay(registry.port, on_answered=cutting(4 * MIB, times=1000)) as port:
        login(tmp_path, host := f"127.0.0.1:{port}")
        assert pull_fails(f"oci://{host}/{stored.name}:v1", tmp_path / "pulled").retryable


@pytest.mark.parametrize("kind", ["s3", "oci", "file"])
def test_the_parts_of_a_killed_pull_are_not_trusted(stored, targets, tmp_path, kind):
    uri = stored.folder.as_uri() if kind == "file" else stored.publish(targets[kind][0]).artifact.uri
    (scratch := tmp_path / "pulled/.enginebuild-pull").mkdir(parents=True)
    for number in range(len(SIZES)):
        (scratch / str(number)).write_bytes(bytes(10 * MIB))
    pull_whole(uri, tmp_path / "pulled")


def test_a_source_in_s3_that_changes_or_was_left_in_part(stored, client, tmp_path):
    data, key = (stored.folder / LARGE).read_bytes(), f"{stored.name}/{LARGE}"

    def open_source(show):
        bucket = S3Folder("spec.model", S3Source(uri=f"s3://{BUCKET}/{stored.name}"))
        return BucketFiles(bucket, tmp_path / "sources", Digests(tmp_path / "digests"), show, nested=False)

    client.put_object(Bucket=BUCKET, Key=key, Body=flipped(data))
    with pytest.raises(BuildError, match="changed while it was read"):
        open_source(lambda _: client.put_object(Bucket=BUCKET, Key=key, Body=data)).fetch([LARGE])

    source = open_source(lambda _: None)
    (folder := source.folder([LARGE])).mkdir()
    (folder / f".{LARGE}.part").write_bytes(bytes(10 * MIB))
    assert source.digests([LARGE]) == {LARGE: stored.manifest.files[0].sha256}
    assert (folder / LARGE).read_bytes() == data


def test_a_server_that_ignores_ranges_is_noticed(stored, client, tmp_path, monkeypatch):
    """A source has no digest that would show it."""
    client.put_object(Bucket=BUCKET, Key=f"{stored.name}/{LARGE}", Body=(stored.folder / LARGE).read_bytes())
    bucket = S3Folder("spec.model", S3Source(uri=f"s3://{BUCKET}/{stored.name}"))
    monkeypatch.setattr(bucket._client, "get_object", lambda Range, **address: client.get_object(**address))
    with pytest.raises(BuildError, match="ignores ranges"):
        bucket.download(LARGE, SIZES[LARGE], tmp_path / "part", lambda _: None)
