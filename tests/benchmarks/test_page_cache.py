import tempfile
from pathlib import Path

from benchmarks import page_cache
from benchmarks.harness import DEFAULT_FOLDER


def test_only_a_read_brings_an_evicted_file_back():
    with tempfile.NamedTemporaryFile(dir=DEFAULT_FOLDER) as file:
        path = Path(file.name)
        path.write_bytes(bytes(1 << 20))
        page_cache.evict(path)
        assert page_cache.resident_bytes(path) == 0
        path.read_bytes()
        assert page_cache.resident_bytes(path) == 1 << 20
