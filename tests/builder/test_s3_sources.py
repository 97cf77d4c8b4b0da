"""Where a Secret's credentials may go, and when an earlier download may be used again."""

from pathlib import Path

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol import request
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.inputs.sources.bucket import BucketFiles
from enginebuild_builder.transport.s3 import S3Folder
from enginebuild_builder.workspace.digests import Digests
from hack.servers.disk_s3 import disk_s3_server

NAME = "sub/weights"


@pytest.fixture
def open_source(tmp_path, monkeypatch):
    monkeypatch.setattr(request, "CREDENTIALS_MOUNT", str(tmp_path / "secrets"))
    (mount := Path(request.credentials_folder("spec.model"))).mkdir(parents=True)

    def open_source(endpoint, show=lambda _: None, **secret):
        for key, value in ({"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "made-up"} | secret).items():
            (mount / key).write_text(value)
        bucket = S3Folder("spec.model", S3Source(uri="s3://bucket/model", endpoint=endpoint))
        return BucketFiles(bucket, tmp_path / "sources", Digests(tmp_path / "digests"), show, nested=True)

    return open_source


@pytest.fixture
def server():
    with disk_s3_server({f"model/{NAME}": (b"old", 0)}) as server:
        yield server


def fetched(source):
    source.fetch([NAME])
    return (source.folder([NAME]) / NAME).read_bytes()


@pytest.mark.parametrize("case", ["another server", "TLS", "a token and no endpoint"])
def test_a_spec_cannot_send_a_secret_elsewhere(open_source, server, case):
    with disk_s3_server({}) as other, pytest.raises(BuildError, match=r"s3\.endpoint: .*AWS_ENDPOINT_URL") as caught:
        open_source(
            server.url,
            **{
                "another server": {"AWS_ENDPOINT_URL": other.url},
                "TLS": {"AWS_ENDPOINT_URL": server.url.replace("http", "https")},
            }.get(case, {"AWS_SESSION_TOKEN": "made-up"}),
        )
    assert (caught.value.reason, server.requests) == (Reason.INVALID_SPEC, 0)


def test_the_spec_the_secret_or_both_may_name_the_endpoint(open_source, server):
    assert fetched(open_source(server.url)) == b"old"
    saved = {"AWS_ENDPOINT_URL": f"\ufeff{server.url.upper()}/\r\n", "AWS_SESSION_TOKEN": "made-up\n"}
    assert fetched(open_source(server.url, **saved)) == fetched(open_source(None, **saved)) == b"old"


@pytest.mark.parametrize("etag", ["00000000000000000000000000000000-1", "", None])
def test_an_etag_that_never_changes_hides_no_new_weights(open_source, server, etag):
    server.etag = etag
    assert fetched(open_source(server.url)) == b"old"
    assert (fetched(again := open_source(server.url)), again.downloaded_bytes) == (b"old", 0)
    server.objects[f"model/{NAME}"] = (b"new", 1)
    assert fetched(open_source(server.url)) == b"new"
    with disk_s3_server({f"model/{NAME}": (b"far", 1)}) as other:
        other.etag = etag
        assert fetched(open_source(other.url)) == b"far"


def test_such_an_etag_hides_no_change_during_a_download(open_source, server):
    with pytest.raises(BuildError, match="changed while it was read"):
        fetched(open_source(server.url, lambda _: server.objects.update({f"model/{NAME}": (b"new", 1)})))


def test_the_right_to_list_does_not_give_what_another_build_fetched(open_source, server):
    fetched(open_source(server.url))
    server.readable = False
    with pytest.raises(BuildError) as caught:
        fetched(open_source(server.url))
    assert caught.value.reason is Reason.SOURCE_ACCESS_DENIED
