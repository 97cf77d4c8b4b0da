"""Models of any architecture as people save them, and their builds inside the caller's process."""

import json
from pathlib import Path

from safetensors.torch import load_file, save_file

from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.convert.hugging_face import copy_model
from enginebuild_builder.convert.rank_files import write_rank_files
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare


def tensors_in(folder):
    files = Path(folder).glob("*.safetensors")
    return {name: each.clone() for path in files for name, each in load_file(path).items()}


def change_tensors(folder, change):
    """Of a folder with one weight file."""
    change(tensors := tensors_in(folder))
    (path := Path(folder, "model.safetensors")).unlink()
    save_file({name: each.clone().contiguous() for name, each in tensors.items()}, path, {"format": "pt"})


def change_json(path, drop=(), **values):
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(kept | values))
    return kept | values


def prepared(source, workspace=None, trusted=False, **spec):
    """The report and the job."""
    model = {"volume": {"claimName": "m", "path": source.name}, "trustRemoteCode": trusted}
    settings = EngineBuildSpec.model_validate({"model": model, "output": "PyTorchCheckpoint"} | spec)
    request = local_request(settings, workspace or source.parent / "workspace", {"m": source.parent})
    return prepare(request, lambda _: None)


def built(source, **spec):
    """The job of a converted or quantized checkpoint that has not been validated."""
    from tests.support.quantize import quantize_here

    if "quantization" in spec:
        spec["quantization"] = {"calibration": {"samples": 4, "maxLength": 32}} | spec["quantization"]
    report, job = prepared(source, **spec)
    assert job, report.failure
    Path(job.artifact_dir).mkdir(parents=True, exist_ok=True)
    if job.spec.quantization.enabled:
        quantize_here(job)
    elif job.spec.output == "PyTorchCheckpoint":
        copy_model(job, 0, 1, lambda *_: None)
    else:
        write_rank_files(job, range(job.spec.parallelism.layout.shards), lambda *_: None)
    add_companions(job)
    return job
