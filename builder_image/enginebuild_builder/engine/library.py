"""Converts the architectures that only TensorRT-LLM reads: its own class loads and saves each shard."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

from enginebuild_api.models.rotary import rope_type, table_rows
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.rank_config import rank_mapping
from enginebuild_builder.modeling.versions import rope_keys_for_4
from enginebuild_builder.system.progress import Reporter

# A value of MoeConfig's normalization_mode.
_RENORMALIZE = 1


def convert_with_library(job: Job, shards: Sequence[int], progress: Reporter) -> StageResult:
    with _model_folder(job) as folder:
        for shard in shards:
            progress(f"Converting shard {shard} with TensorRT-LLM")
            _write_shard(job, folder, shard)
    return StageResult()


def _write_shard(job: Job, folder: str, shard: int) -> None:
    from tensorrt_llm import Mapping, models

    family, layout = job.shape.family, job.spec.parallelism.layout
    model_class = getattr(models, str(family.library_class))
    sizes = rank_mapping(job.shape, layout, job.spec.gpus_per_node)
    # Context-parallel ranks share a shard, and the loaders would split the weights among them.
    options = {
        "dtype": job.dtype,
        "mapping": Mapping(**sizes | {"world_size": layout.shards, "cp_size": 1}, rank=shard),
    }
    if family.library_needs_quant_config:
        options["quant_config"] = models.modeling_utils.QuantConfig()
    if job.spec.weightless:
        config = model_class.config_class.from_hugging_face(folder, **options)
    else:
        # Otherwise some classes spread the whole model over all the GPUs, on every rank at once.
        model = model_class.from_hugging_face(folder, load_model_on_cpu=True, **options)
        model.save_checkpoint(job.checkpoint_dir, save_config=False)
        config = model.config
    if shard == 0:
        # The mapping is replaced whole, so that trtllm-build derives the attention sizes for the real world.
        path = Path(job.checkpoint_dir, CONFIG_NAME)
        config.to_json_file(str(path))
        written = json.loads(path.read_bytes()) | {"mapping": sizes}
        # Some classes do not read this key, and others have modes of their own.
        renormalizes = json.loads(Path(folder, CONFIG_NAME).read_bytes()).get("norm_topk_prob")
        if renormalizes and written.get("moe") and not written["moe"].get("normalization_mode"):
            written["moe"]["normalization_mode"] = _RENORMALIZE
        path.write_text(json.dumps(written, indent=2))


@contextmanager
def _model_folder(job: Job) -> Iterator[str]:
    """Links to the model's files, under a name of our choice.

    TensorRT-LLM runs any code that it finds beside a model, and picks a loader by words in the path.
    """
    name = job.shape.family.library_folder
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for file in job.inputs[MODEL].files:
            Path(name, file).parent.mkdir(parents=True, exist_ok=True)
            if file != CONFIG_NAME:
                Path(name, file).symlink_to(Path(job.source_dir, file))
        config = json.loads(Path(job.source_dir, CONFIG_NAME).read_bytes())
        config |= rope_keys_for_4(config.pop("rope_parameters", None))
        if rope_type(job.shape) == "yarn":
            # The library sizes its tables by this as it loads, and saves them in the shards.
            config["max_position_embeddings"] = table_rows(job.shape)
        if not job.shape.tied_embeddings:
            # A head that is stored is used, whatever the source's flag says.
            config["tie_word_embeddings"] = False
        if not job.spec.model.trust_remote_code:
            config.pop("auto_map", None)
        Path(name, CONFIG_NAME).write_text(json.dumps(config))
        yield name
