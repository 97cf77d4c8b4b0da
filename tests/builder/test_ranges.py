"""The source's ranges, measured a layer at a time."""

import pytest
import torch
import transformers

from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.modeling.lockstep import Pass, advance, pooled
from enginebuild_builder.validate.probes import measure_ranges
from enginebuild_builder.validate.source_model import load_source_model
from tests.support.convert import shape_in

CPU = torch.device("cpu")
BATCHES = dict(enumerate(torch.arange(rows * size).view(rows, size) for rows, size in [(2, 19), (1, 40), (3, 5)]))
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def load(folder):
    return load_source_model(folder, shape_in(folder), False, CPU, torch.float32)


@torch.no_grad()
def whole_ranges(folder):
    model, seen = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), {}

    def keep(name, values):
        seen.setdefault(name, []).append(values)

    def see_experts(layer, module, args):
        keep(f"experts.{layer}.in", args[0].flatten())
        gate, up = torch.einsum("ti,tkoi->tko", args[0], module.gate_up_proj[args[1]]).chunk(2, dim=-1)
        keep(f"experts.{layer}.out", (module.act_fn(gate) * up).flatten())

    for name, module in model.model.layers.named_modules(prefix="model.layers"):
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, args, name=name: keep(name, args[0].flatten(0, -2)))
        elif name.endswith(".experts"):
            module.register_forward_pre_hook(lambda it, args, name=name: see_experts(name.split(".")[2], it, args))
    for batch in BATCHES.values():
        for layer, cached in enumerate(
            model(batch, past_key_values=transformers.DynamicCache()).past_key_values.layers
        ):
            keep(f"keys.{layer}", cached.keys.flatten())
            keep(f"values.{layer}", cached.values.flatten())
    return {name: torch.cat(parts).abs().amax(0) for name, parts in seen.items()}


@pytest.mark.parametrize(
    ("family", "config"), [("qwen3", {}), ("mistral", {"sliding_window": 8}), ("gemma", {}), ("qwen3_moe", EXPERTS)]
)
def test_ranges_are_those_of_whole_passes_and_each_weight_is_read_once(tmp_path, family, config):
    model, read = load(folder := write_tiny_model(tmp_path / "model", family, seed=0, **config)), []
    model.weights.read = lambda names, *rest, own=model.weights.read: read.extend(names) or own(names, *rest)
    torch.testing.assert_close(measure_ranges(model, BATCHES, None, cache=True), whole_ranges(folder))
    last = [name for name in read if name.startswith("model.layers.1.")]
    assert sorted(last) == sorted(name for name in model.weights if name.startswith("model.layers.1."))


def test_batches_that_do_not_fit_together_go_in_waves(tmp_path):
    folder = write_tiny_model(tmp_path / "model", "qwen3_moe", seed=0, **EXPERTS)
    torch.testing.assert_close(measure_ranges(load(folder), BATCHES, 1, cache=True), whole_ranges(folder))


@pytest.mark.parametrize("failing", ["model.embed_tokens", "model.layers.1.mlp.down_proj"])
def test_a_failure_leaves_no_layer_on_the_device_and_the_model_whole(tmp_path, failing):
    def fail(*_):
        raise torch.OutOfMemoryError

    model = load(write_tiny_model(tmp_path / "model", "llama", seed=0))
    passes = [lambda batch=batch: model.module(batch).logits for batch in BATCHES.values()]
    expected = model.run(passes)
    with model.module.get_submodule(failing).register_forward_hook(fail), pytest.raises(torch.OutOfMemoryError):
        model.run(passes)
    assert all(parameter.isnan().all() for parameter in model.module.model.layers.parameters())
    torch.testing.assert_close(model.run(passes), expected)


def test_pooled_work_is_done_once_for_all_passes_that_ask_for_it():
    done = []

    def asks(*orders):
        return [pooled((order,), lambda items: done.append(items) or items, order) for order in orders]

    advance(passes := [Pass(lambda orders=orders: asks(*orders)) for orders in [(1, 3), (2, 3), (), (1, 2)]])
    assert [each.result for each in passes] == [[1, 3], [2, 3], [], [1, 2]]
    assert done == [[1, 1], [2, 2], [3, 3]]
