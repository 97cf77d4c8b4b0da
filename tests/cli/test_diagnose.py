import gzip
import json
import subprocess
import sys

from tests.support.cli import enginebuild

LOG = "[1,0]<stdout>:fine\n[1,1]<stderr>:OSError: No space left on device\n"


def test_a_log_is_diagnosed_from_a_file_an_archive_or_a_pipe(tmp_path):
    (tmp_path / "build.log").write_text(LOG)
    (tmp_path / "build.log.gz").write_bytes(gzip.compress(LOG.encode()))
    expected = {"reason": "StorageFull", "retryable": False, "evidence": "OSError: No space left on device", "rank": 1}
    for name in ("build.log", "build.log.gz"):
        result = enginebuild("diagnose", tmp_path / name, "-o", "json")
        assert (result.returncode, json.loads(result.stdout).items() >= expected.items()) == (0, True)
    lines = enginebuild("logs", "--folder", tmp_path).stdout
    assert "Rank:     1" in enginebuild("diagnose", "-", stdin=lines).stdout


def test_only_an_unreadable_log_is_an_error(tmp_path):
    empty = enginebuild("diagnose", "-", "-o", "json", stdin="")
    assert (empty.returncode, json.loads(empty.stdout)["reason"]) == (0, "BuildFailed")
    assert json.loads(empty.stdout).keys() >= {"reason", "retryable", "evidence", "remedy"}
    assert enginebuild("diagnose", tmp_path).returncode == 2


def test_help_imports_no_heavy_library():
    script = "import sys, enginebuild_cli.main; print(*{'pydantic', 'rich', 'yaml', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
