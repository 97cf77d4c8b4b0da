"""An engine build starts the library on every rank's GPU before it converts anything."""

import pytest

from tests.support.cli import ready
from tests.support.engines import TINY, build_engine
from tests.support.models import write_model


@pytest.mark.parametrize(
    ("fault", "reason", "said", "rank"),
    [
        ("not-found", "VersionMismatch", "libnvinfer.so.10", None),
        ("no-gpu-1", "GPUMismatch", "did not get a GPU", 1),
        pytest.param("undefined-symbol", "VersionMismatch", "undefined symbol", None, marks=pytest.mark.full),
        pytest.param("old-driver", "VersionMismatch", "Upgrade the node's driver", None, marks=pytest.mark.full),
    ],
)
def test_a_library_that_cannot_start_ends_the_build_before_convert(tmp_path, fault, reason, said, rank):
    write_model(tmp_path / "model", **TINY)
    status = build_engine(tmp_path, {"STAND_IN_LIBRARY_FAULT": fault}, parallelism={"tensor": 2})
    assert ready(status)["reason"] == reason
    assert said in ready(status)["message"]
    assert status["diagnosis"]["stage"] == "gpus"
    assert rank in (None, status["diagnosis"]["rank"])
    assert not [*tmp_path.glob("workspace/**/convert.log"), *tmp_path.glob("workspace/**/rank*.safetensors")]
