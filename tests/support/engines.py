"""The workload examples, and engine builds with the stand-in."""

from pathlib import Path

import yaml

from enginebuild_api.models.adapters import AdapterShape
from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_job
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import EngineBuildSpec
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support.cli import run_build
from tests.support.models import model_config

WORKLOADS = Path(__file__).parents[2] / "examples" / "workloads"
TINY = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}


def example(name):
    return yaml.safe_load((WORKLOADS / f"{name}.yaml").read_text())["spec"]


def job_of(spec, config=None, workspace="/workspace", adapters_read=True):
    """An engine's job, of a tiny Llama unless a config is given. Its adapters have rank 8, on q and v."""
    spec = EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "models"}}, **spec})
    adapters = [AdapterShape(field=field, rank=8, modules=["attn_q", "attn_v"]) for field in spec.adapters()]
    facts = Facts(shape=read_shape(spec.model.config or config or model_config()), adapters=adapters * adapters_read)
    request = BuildRequest(run_id="run", spec=spec, workspace=str(workspace), workspace_uri="file://")
    inputs = {field: Fetched(folder=f"{workspace}/{field}") for field in spec.sources()}
    return resolve_job(request, facts, Resolved(), inputs)


def flags_of(argv):
    """The words after each flag, joined by spaces."""
    flags = {}
    for word in argv[argv.index("trtllm-build") + 1 :]:
        if word.startswith("--"):
            assert word[2:] not in flags, f"{word} is given twice"
            values = flags[word[2:]] = []
        else:
            values.append(word)
    return {name: " ".join(values) for name, values in flags.items()}


def build_engine(folder, env=None, **spec):
    """Through `enginebuild run`. As with `run_build`, it is unvalidated unless the spec says otherwise."""
    spec = {"output": "TensorRTEngine", **spec, "gpu": {"product": GPU_PRODUCT} | spec.get("gpu", {})}
    return run_build(folder, stand_in_environment() | (env or {}), **spec)
