import hashlib
import random

import pytest

from enginebuild_builder.system.files import sha256_of


@pytest.mark.parametrize("size", [0, 1, 4 << 20, (12 << 20) + 1])
def test_a_digest_covers_every_block_in_order(tmp_path, size):
    data = random.Random(size).randbytes(size)
    (tmp_path / "file").write_bytes(data)
    assert sha256_of(tmp_path / "file") == hashlib.sha256(data).hexdigest()
