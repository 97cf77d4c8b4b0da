"""spec.publish.latest, against a real registry and S3."""

import json
import re

import boto3
import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.results import ValidationResult
from enginebuild_builder.system.verify import find_problems
from enginebuild_builder.transport.pull import manifest_of, pull, small_file
from enginebuild_builder.transport.remote import open_remote
from hack.servers.registry import login
from hack.servers.s3 import BUCKET
from tests.support.stored import LARGE, SMALL, Stored

KINDS = pytest.mark.parametrize("kind", ["s3", "artifact", "image"])


@pytest.fixture(autouse=True)
def _logged_in(monkeypatch, tmp_path, s3, registry):
    for name, value in (s3.environment | login(tmp_path, registry.host)).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def client():
    return boto3.Session().client("s3")


@pytest.fixture
def nights(tmp_path):
    """Two validated artifacts."""
    both = [Stored(tmp_path / f"{tmp_path.name}-{night}/workspace", {LARGE: 5000, SMALL: 100}) for night in (1, 2)]
    for stored in both:
        stored.revise(validation=ValidationResult(result="Passed"), files_digest=stored.manifest.digest)
    return both


@pytest.fixture
def places(nights, registry):
    """For each kind of copy, spec.publish and the URI of its `latest`."""
    oci, prefix = (
        {"repository": f"{registry.host}/{nights[0].name}", "plainHttp": True},
        f"s3://{BUCKET}/{nights[0].name}",
    )
    return {
        "s3": ({"s3": {"uri": f"{prefix}/"}, "latest": True}, f"{prefix}/latest"),
        "artifact": ({"oci": oci, "latest": True}, f"oci://{oci['repository']}:latest"),
        "image": ({"oci": oci | {"image": {}}, "latest": True}, f"oci://{oci['repository']}:latest"),
    }


def digest_at(uri):
    return manifest_of(open_remote(uri, plain_http=True)).digest


@KINDS
def test_it_moves_on_and_back_to_a_pass_of_an_earlier_gate(nights, places, registry, client, tmp_path, kind):
    (first, second), (target, latest) = nights, places[kind]
    first.revise(gate_revision=1, files_digest=None)

    def uploads():
        weights = client.list_objects_v2(Bucket=BUCKET).get("Contents", [])
        return registry.log.read_text().count("/blobs/uploads/"), [it for it in weights if it["Key"].endswith(LARGE)]

    published = first.publish(target).artifact
    assert second.publish(target).failure is None
    pull(open_remote(latest, plain_http=True), tmp_path / "pulled", lambda _: None)
    assert not find_problems(tmp_path / "pulled", second.manifest)

    before = uploads()
    assert first.publish(target).artifact == published
    assert uploads() == before
    assert small_file(open_remote(latest, plain_http=True), SMALL) == (first.folder / SMALL).read_bytes()
    assert small_file(open_remote(latest, plain_http=True), "absent") is None
    with pytest.raises(BuildError, match=f"not {second.manifest.digest}"):
        pull(open_remote(latest, plain_http=True), tmp_path / "pinned", lambda _: None, second.manifest.digest)


@KINDS
def test_it_stays_unless_it_is_asked_for_and_the_files_are_whole(nights, places, kind):
    (first, second), (target, latest) = nights, places[kind]
    first.publish(target)
    assert second.publish(target | {"latest": False}).failure is None
    (second.folder / LARGE).write_bytes(bytes(5000))
    assert "damaged" in second.publish(target).failure.text()
    assert digest_at(latest) == first.manifest.digest


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"validation": ValidationResult(result="Skipped")}, "is Skipped"),
        ({"validation": ValidationResult(result="Failed")}, "is Failed"),
    ],
)
def test_an_unvalidated_artifact_is_refused_before_any_upload(nights, places, client, changes, words):
    nights[0].revise(**changes)
    failure = nights[0].publish(places["s3"][0]).failure
    assert (failure.reason, failure.field, failure.retryable) == (Reason.PUBLISH_FAILED, "spec.publish.latest", False)
    assert words in failure.message
    assert not client.list_objects_v2(Bucket=BUCKET, Prefix=nights[0].name)["KeyCount"]


def test_a_folder_that_holds_another_artifact_by_now_is_refused(nights, places):
    first, second = nights
    first.manifest = second.manifest
    assert f"not {second.manifest.digest}" in first.publish(places["s3"][0]).failure.message


def test_the_tag_is_the_last_write(nights, places, registry):
    target, _ = places["image"]
    nights[0].publish(target | {"oci": target["oci"] | {"tag": "v1"}})
    writes = re.findall(rf'"PUT /v2/{nights[0].name}/(\S+)', registry.log.read_text())
    assert writes[-2:] == ["manifests/v1", "manifests/latest"]


def test_the_pointer_names_a_copy_beside_it_whose_digest_is_checked(nights, places, client):
    (first, second), (target, latest) = nights, places["s3"]
    uri, address = first.publish(target).artifact.uri, {"Bucket": BUCKET, "Key": f"{first.name}/latest"}
    pointer = json.load(client.get_object(**address)["Body"])
    assert pointer == {"uri": uri, "digest": first.manifest.digest}

    client.put_object(**address, Body=json.dumps(pointer | {"uri": f"s3://the-original/of/{first.name}"}))
    assert digest_at(latest) == first.manifest.digest
    client.put_object(**address, Body=json.dumps(pointer | {"digest": second.manifest.digest}))
    with pytest.raises(BuildError, match=f"not {second.manifest.digest}"):
        digest_at(latest)
    client.put_object(**address, Body=b"v3")
    with pytest.raises(BuildError, match="does not name an artifact"):
        digest_at(latest)


def test_a_folder_that_is_called_latest_is_still_read(nights, places, client):
    stored, latest = nights[0], places["s3"][1]
    with pytest.raises(BuildError, match=f"NoSuchKey for {latest}"):
        digest_at(latest)
    client.upload_file(stored.folder / "manifest.json", BUCKET, f"{stored.name}/latest/manifest.json")
    assert digest_at(latest) == stored.manifest.digest
