"""One mixture of `format: auto`, written inside the test's process."""

from pathlib import Path

from mpi4py import MPI

from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize.start import quantize
from tests.support.gate import QUICK
from tests.support.sources import prepared

CALIBRATION = {"samples": 4, "maxLength": 64}
AUTO = {"format": "auto", "calibration": CALIBRATION}


def chosen(source, target, quantization=None, **spec):
    """The job and its choices."""
    report, job = prepared(source, quantization=AUTO | (quantization or {}), validation=QUICK, **spec)
    assert job, report.failure
    for path in Path(job.artifact_dir).glob("*"):
        path.unlink()
    choices = quantize(job.replace(loss_target=target), Group(MPI.COMM_SELF), lambda *_: None).quantization
    add_companions(job)
    return job, choices
