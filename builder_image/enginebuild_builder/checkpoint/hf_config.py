"""Writes the files that describe a Hugging Face checkpoint."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enginebuild_api.models.shape import read_shape
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import without_code
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, INDEX_NAME, SINGLE_NAME

METADATA = {"format": "pt"}
_TIED = "tie_word_embeddings"


def write_description(
    job: Job, places: Mapping[str, str], size: int, quantization: Mapping[str, Any] | None = None
) -> None:
    """config.json, and an index if one is needed. `places` has the file of each tensor."""
    folder = Path(job.checkpoint_dir)
    config = json.loads(Path(job.source_dir, CONFIG_NAME).read_bytes())
    if not job.spec.model.trust_remote_code:
        config = without_code(config)
    if read_shape(config).tied_embeddings and not job.shape.tied_embeddings:
        # Most loaders would go by the flag, and skip the stored head.
        config[_TIED] = False
        if _TIED in (config.get("text_config") or ()):
            config["text_config"][_TIED] = False
    # transformers 5 reads the first and older versions the second.
    config |= {"dtype": job.dtype, "torch_dtype": job.dtype}
    write_json(folder / CONFIG_NAME, config | {"quantization_config": quantization} if quantization else config)
    if set(places.values()) != {SINGLE_NAME}:
        write_json(folder / INDEX_NAME, {"metadata": {"total_size": size}, "weight_map": dict(sorted(places.items()))})


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")
