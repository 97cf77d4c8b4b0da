"""The converter against ModelOpt 0.37's export_tensorrt_llm_checkpoint."""

import json
import subprocess
from dataclasses import dataclass, field

import pytest
from safetensors.numpy import load_file

from enginebuild_api.hardware.layout import Layout
from tests.support.convert import convert
from tests.support.models import LLAMA3_ROPE, write_model


@dataclass
class Case:
    layout: Layout
    model: dict = field(default_factory=dict)
    dtype: str = "bfloat16"
    # The exporter's transformers reads only the older spelling of a config.
    exporter_model: dict | None = None


TIED = {"tie_word_embeddings": True}
MATRIX = [(1, 1, 1), (1, 4, 1), (4, 1, 1), (1, 2, 1), (2, 2, 1), (2, 1, 1), (1, 1, 2), (2, 1, 2)]
CASES = {str(Layout(*sizes)): Case(Layout(*sizes), TIED, "float16") for sizes in MATRIX} | {
    "untied, in three files": Case(Layout(2, 2), {"files": 3}),
    "mistral": Case(Layout(2, 2), {"family": "mistral", "sliding_window": 16}),
    "qwen2": Case(Layout(2, 2), {"family": "qwen2"}),
    "qwen2, tied, replicated KV heads": Case(Layout(4), {"family": "qwen2", "num_key_value_heads": 2, **TIED}),
    "qwen3": Case(Layout(2, 2), {"family": "qwen3"}),
    "mixtral": Case(Layout(2, 2), {"family": "mixtral"}),
    "replicated KV heads": Case(Layout(8)),
    "one KV head": Case(Layout(2), {"num_key_value_heads": 1}),
    "ungrouped heads": Case(Layout(2), {"num_key_value_heads": 8}),
    "nine heads": Case(Layout(3, 2), {"hidden_size": 288, "num_attention_heads": 9, "num_key_value_heads": 3, **TIED}),
    "head_dim": Case(Layout(2), {"head_dim": 48}),
    "every bias": Case(Layout(2), {"attention_bias": True, "mlp_bias": True}),
    "odd vocabulary": Case(Layout(4), {"vocab_size": 301}),
    "odd vocabulary, tied": Case(Layout(2, 2), {"vocab_size": 301, **TIED}),
    "rope_scaling": Case(Layout(), {"rope_scaling": LLAMA3_ROPE}),
    "rope_scaling with type": Case(Layout(), {"rope_scaling": {"type": "linear", "factor": 2.0}}),
    "rope_parameters": Case(
        Layout(),
        {"rope_parameters": {"rope_theta": 5e5, **LLAMA3_ROPE}},
        exporter_model={"rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE},
    ),
    "float32 to float16": Case(Layout(2), {"dtype": "float32"}, "float16"),
    "float32 to bfloat16": Case(Layout(2), {"dtype": "float32"}),
    "float16 to bfloat16": Case(Layout(2), {"dtype": "float16"}),
}
SAME_KEYS = """architecture dtype num_hidden_layers num_attention_heads num_key_value_heads hidden_size norm_epsilon
vocab_size max_position_embeddings hidden_act use_parallel_embedding embedding_sharding_dim head_size intermediate_size
position_embedding_type rotary_base"""


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory, pytestconfig):
    """Our folder and the exporter's for each case. One process exports them all, since its imports are slow."""
    folders, exports = {}, []
    for name, case in CASES.items():
        folder = tmp_path_factory.mktemp("oracle")
        model = write_model(folder / "model", **case.model)
        folders[name] = convert(model, folder / "ours", case.layout, case.dtype), folder / "theirs"
        if case.exporter_model:
            model = write_model(folder / "respelled", **case.exporter_model)
        sizes = {"tensor": case.layout.tensor, "pipeline": case.layout.pipeline}
        exports.append(json.dumps({"source": str(model), "target": str(folders[name][1]), "dtype": case.dtype} | sizes))
    root = pytestconfig.rootpath
    subprocess.run(
        [root / "dev", "exec-compat", "python", root / "benchmarks/modelopt_export.py", *exports], check=True
    )
    return folders


@pytest.mark.parametrize("name", CASES)
def test_shards_equal_the_exporters(checkpoints, name):
    ours, theirs = (
        {(path.name, key): array for path in folder.glob("*.safetensors") for key, array in load_file(path).items()}
        for folder in checkpoints[name]
    )
    assert len({file for file, _ in ours}) == CASES[name].layout.shards
    # The exporter writes no rotary table.
    ours = {key: array for key, array in ours.items() if key[1] != "embed_positions"}
    assert ours.keys() == theirs.keys()
    for key, array in ours.items():
        assert (array.dtype, array.shape) == (theirs[key].dtype, theirs[key].shape), key
        assert array.tobytes() == theirs[key].tobytes(), key


@pytest.mark.parametrize("name", CASES)
def test_config_means_the_same(checkpoints, name):
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in checkpoints[name])
    assert {key: ours[key] for key in SAME_KEYS.split()} == {key: theirs[key] for key in SAME_KEYS.split()}
    # transformers keeps `type` beside `rope_type`.
    scaling = {key: value for key, value in theirs.get("rotary_scaling", {}).items() if key != "type"}
    assert (ours["rotary_scaling"] or {}) == scaling
    assert ours["quantization"] == {key: theirs["quantization"].get(key) for key in ours["quantization"]}
    # The exporter knows no context parallelism, which multiplies the ranks and leaves the shards alone.
    layout = CASES[name].layout
    context = {"cp_size": layout.context, "world_size": theirs["mapping"]["world_size"] * layout.context}
    assert ours.get("moe") == theirs.get("moe")
    if "moe" in ours:
        # What TensorRT-LLM assumes where they are left out.
        ours["mapping"] |= {"moe_tp_size": layout.tensor, "moe_ep_size": 1}
    assert ours["mapping"] == theirs["mapping"] | context | {"gpus_per_node": layout.world}
