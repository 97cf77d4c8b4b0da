"""Remembered digests, on mounts that make up their inode numbers."""

import hashlib
import os
from types import SimpleNamespace

import pytest

from enginebuild_builder.system import stamps
from enginebuild_builder.workspace import digests
from enginebuild_builder.workspace.digests import Digests
from tests.support.attempts import request_in


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Every file has the same times and inode, as objects of one second can on different mounts of buckets."""
    mount, fstat = SimpleNamespace(inode=2, hashed=[]), os.fstat
    times = {"st_mtime_ns": 10**18, "st_ctime_ns": 10**18}

    def made_up(descriptor):
        return SimpleNamespace(
            st_size=fstat(descriptor).st_size, st_dev=os.makedev(0, 999), st_ino=mount.inode, **times
        )

    def of_type(kind):
        (tmp_path / "mountinfo").write_text(f"36 35 0:999 / /volumes/0 ro,relatime shared:1 - {kind} bucket ro\n")
        stamps._type_of.cache_clear()

    sha256, mount.of_type = digests.sha256_of_open, of_type
    monkeypatch.setattr(digests, "os", SimpleNamespace(fstat=made_up, pread=os.pread))
    monkeypatch.setattr(digests, "sha256_of_open", lambda file: mount.hashed.append(file.name) or sha256(file))
    monkeypatch.setattr(stamps, "_MOUNTS", tmp_path / "mountinfo")
    yield mount
    stamps._type_of.cache_clear()


def digest_in_pod(folder, data, claim="models", name="weights", namespace="team", mounted="0"):
    path = folder / mounted / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    request = request_in(folder).replace(namespace=namespace, volumes={claim: str(path.parent)})
    assert Digests.for_request(request).of(path) == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("kind", ["fuse", "cifs"])
@pytest.mark.parametrize("other", [{"claim": "other"}, {"name": "other"}, {"namespace": "other"}])
def test_files_alike_in_inode_size_and_times_keep_their_own_digests(tmp_path, mount, kind, other):
    mount.of_type(kind)
    digest_in_pod(tmp_path, bytes(1 << 20))
    digest_in_pod(tmp_path, bytes(5000) + b"\1" + bytes((1 << 20) - 5001), **other)


def test_a_bucket_that_is_mounted_again_is_not_hashed_again(tmp_path, mount):
    mount.of_type("fuse.gcsfuse")
    digest_in_pod(tmp_path, b"a" * 100_000)
    mount.inode += 1
    digest_in_pod(tmp_path, b"a" * 100_000, mounted="1")
    assert len(mount.hashed) == 1
    digest_in_pod(tmp_path, b"b" * 100_000)


def test_a_file_does_not_get_the_digest_of_one_that_took_its_place_for_a_moment(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights").write_text(name)

    def while_swapped(file, sha256=digests.sha256_of_open):
        (tmp_path / "a").rename(tmp_path / "kept")
        (tmp_path / "b").rename(tmp_path / "a")
        digest = sha256(file)
        (tmp_path / "a").rename(tmp_path / "b")
        (tmp_path / "kept").rename(tmp_path / "a")
        return digest

    monkeypatch.setattr(digests, "sha256_of_open", while_swapped)
    assert Digests(tmp_path / "digests").of(tmp_path / "a/weights") == hashlib.sha256(b"a").hexdigest()
