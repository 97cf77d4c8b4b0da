import pytest

from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.manifest import MANIFEST_NAME
from enginebuild_builder.transport.pull import pull
from enginebuild_builder.transport.remote import open_remote
from tests.support.stored import Stored


def test_a_manifest_that_lost_an_entry_is_not_pulled(tmp_path):
    stored = Stored(tmp_path / "workspace", {"config.json": 9, "rank0.safetensors": 9})
    shortened = stored.manifest.replace(files_digest=stored.manifest.digest, files=stored.manifest.files[:1])
    (stored.folder / MANIFEST_NAME).write_text(shortened.model_dump_json())
    with pytest.raises(BuildError, match="no longer lists"):
        pull(open_remote(stored.folder.as_uri(), plain_http=False), tmp_path / "pulled", lambda _: None)
    assert not (tmp_path / "pulled").exists()
