"""Builds one of vLLM's models and has it load a checkpoint. Only the choice of kernels and workers is replaced."""

from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file
from vllm import config, distributed, platforms
from vllm.model_executor.layers.quantization import modelopt
from vllm.model_executor.model_loader.utils import initialize_model, set_default_torch_dtype
from vllm.model_executor.models import registry

from tests.support.vllm_loader.ledger import Ledger


def start(scratch):
    torch.set_grad_enabled(False)
    platforms.current_platform.check_and_update_config = MagicMock()
    modelopt.select_linear_kernel = MagicMock()
    modelopt.select_fp8_moe_backend = modelopt.select_nvfp4_moe_backend = lambda **_: (MagicMock(), MagicMock())
    # vLLM would import itself again in a new process for each architecture.
    registry._run_in_subprocess = lambda inspect: inspect()
    with config.set_current_vllm_config(config.VllmConfig()):
        distributed.init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
        distributed.initialize_model_parallel()


def load(folder, overrides):
    parsed = config.ModelConfig(str(folder), skip_tokenizer_init=True, enforce_eager=True, hf_overrides=overrides)
    settings = config.VllmConfig(model_config=parsed)
    stored = {name: each.clone() for path in folder.glob("*.safetensors") for name, each in load_file(path).items()}
    with config.set_current_vllm_config(settings), set_default_torch_dtype(parsed.dtype):
        model = initialize_model(settings)
        with Ledger(stored, dict(model.named_parameters()), model.buffers()) as ledger:
            model.load_weights(stored.items())
    quantization = settings.quant_config
    kv_cache = getattr(quantization, "kv_cache_quant_algo", None) or getattr(
        quantization, "kv_cache_quant_method", None
    )
    # vLLM takes 1 for a scale that is absent. ModelOpt's format has none for queries or attention weights, and
    # TensorRT-LLM reads none for the cache of latent attention.
    cache_scales = kv_cache and not parsed.use_mla
    optional = (".q_scale", ".prob_scale", *(() if cache_scales else (".k_scale", ".v_scale")))
    missing = [f"{name} is missing, or a part of it" for name in ledger.unfilled() if not name.endswith(optional)]
    return {
        "model": type(model).__name__,
        "format": getattr(quantization, "quant_method", None),
        "kvCache": kv_cache,
        "quantized": ledger.quantized(),
        "faults": missing + ledger.faults(ignored=_mtp_prefixes(parsed.hf_text_config)),
    }


def _mtp_prefixes(text_config):
    """To vLLM, the layer for multi-token prediction is a model of its own."""
    return "mtp.", "model.mtp.", f"model.layers.{text_config.num_hidden_layers}."
