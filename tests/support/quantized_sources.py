"""Rewrites a tiny model as one that is published quantized."""

import json
import re
from functools import partial

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, NVFP4QTensor

from tests.support.architectures import save_tiny
from tests.support.models import write_model
from tests.support.sources import change_tensors

LINEAR = r".*layers\.\d+\.(self_attn|attn|mlp|ffn)\.(.*_proj|.*\.w[123]|w[qo]_b|wq_a|wkv)\.weight"
EXPERTS = r".*\.experts\.\d+\..*\.weight"
TILES = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def block_fp8(folder):
    _rewrite(folder, LINEAR, lambda weight: dict(zip(("weight", "weight_scale_inv"), _tiles(weight), strict=True)))
    return _declare(folder, TILES)


def deepseek_v4(folder):
    def parts(codes, scale):
        return {"weight": codes, "scale": scale.view(torch.float8_e8m0fnu)}

    def expert(weight):
        codes, scale = _mxfp4(weight)
        return parts(codes.view(torch.int8), scale)

    def other(weight):
        codes, scale = _tiles(weight, powers=True)
        return parts(codes, scale.to(torch.float8_e8m0fnu))

    _rewrite(folder, EXPERTS, expert)
    _rewrite(folder, LINEAR, other)
    return _declare(folder, TILES | {"scale_fmt": "ue8m0"})


def mxfp4(folder):
    def change(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            codes, tensors[f"{name}_scales"] = _mxfp4(tensors.pop(name).mT.contiguous())
            tensors[f"{name}_blocks"] = codes.unflatten(-1, (-1, 16))

    change_tensors(folder, change)
    return _declare(folder, {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]})


def compressed(folder, preset, form, modules=LINEAR):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    settings = scheme.weights
    if settings.group_size == 128:
        settings.group_size = 32

    def parts(weight):
        groups = weight.float().unflatten(1, (-1, settings.group_size or weight.shape[1]))
        overall = generate_gparam(groups.min(), groups.max()) if preset.startswith("NVFP4") else None
        scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), settings, overall)
        plain = {"weight": weight.float(), "weight_scale": scale, "weight_zero_point": zero}
        plain |= {} if overall is None else {"weight_global_scale": overall, "input_global_scale": torch.ones(1)}
        return BaseCompressor.get_value_from_registry(form).compress(plain, scheme)

    _rewrite(folder, modules, parts)
    (folder / "recipe.yaml").write_text(f"scheme: {preset}\n")
    groups = {"group_0": scheme.model_dump(mode="json")}
    description = {"quant_method": "compressed-tensors", "format": form, "config_groups": groups, "ignore": ["lm_head"]}
    return _declare(folder, description)


def modelopt_mixed(folder):
    """NVFP4 MLPs beside FP8 attention and KV cache, declared only in ModelOpt's own file, as older exports are."""
    one = torch.tensor(0.05)

    def nvfp4(weight):
        packed, scale, scale_2 = NVFP4QTensor.quantize(weight, 16)
        return {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": scale_2, "input_scale": one}

    def fp8(weight):
        packed, scale = FP8QTensor.quantize(weight.float())
        return {"weight": packed._quantized_data, "weight_scale": scale, "input_scale": one}

    layers = {name: {"quant_algo": "NVFP4"} for name in _rewrite(folder, r".*\.mlp\..*_proj\.weight", nvfp4)}
    layers |= {name: {"quant_algo": "FP8"} for name in _rewrite(folder, LINEAR, fp8)}
    cached = {f"{name}.{name[-6]}_scale": torch.ones(()) for name in layers if name.endswith(("k_proj", "v_proj"))}
    change_tensors(folder, lambda tensors: tensors.update(cached))
    settings = {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8", "quantized_layers": layers}
    (folder / "hf_quant_config.json").write_text(
        json.dumps({"producer": {"name": "modelopt"}, "quantization": settings})
    )
    (folder / "quant_cfg.json").write_text(json.dumps(settings))
    return folder


packed = partial(compressed, preset="W4A16_ASYM", form="pack-quantized")
# By name: the architecture, and what quantizes it.
SOURCES = {
    "block FP8": ("llama", block_fp8),
    "block FP8 with experts and MTP": ("deepseek_v3", block_fp8),
    "FP4 experts": ("deepseek_v4", deepseek_v4),
    "MXFP4": ("gpt_oss", mxfp4),
    "packed integers": ("llama", packed),
    "packed experts in a wrapper": ("kimi_k25", partial(packed, preset="W4A16", modules=EXPERTS)),
    "FP8 rows": ("llama", partial(compressed, preset="FP8_DYNAMIC", form="float-quantized")),
    "INT8 rows": ("llama", partial(compressed, preset="W8A8", form="int-quantized")),
    "NVFP4": ("llama", partial(compressed, preset="NVFP4", form="nvfp4-pack-quantized")),
    "ModelOpt's mixed precision": ("llama", modelopt_mixed),
}


def source_of(name, folder):
    architecture, quantize = SOURCES[name]
    if architecture == "llama":
        return quantize(write_model(folder / "model", num_hidden_layers=1))
    return quantize(save_tiny(architecture, folder / "model"))


def _tiles(weight, powers=False):
    rows, columns = weight.shape
    tiles = torch.nn.functional.pad(weight.float(), (0, -columns % 128, 0, -rows % 128))
    scale = torch.nn.functional.max_pool2d(tiles.abs()[None], 128)[0] / 448
    scale = scale.log2().ceil().exp2() if powers else scale
    return (tiles / scale.kron(torch.ones(128, 128)))[:rows, :columns].to(torch.float8_e4m3fn), scale


def _mxfp4(weight):
    packed, scale = MXFP4QTensor.quantize(weight, 32)
    return packed._quantized_data, scale.reshape(*weight.shape[:-1], -1)


def _rewrite(folder, pattern, parts):
    """Returns the modules that were still plain, and now are not."""
    modules = []

    def change(tensors):
        for name in [name for name in tensors if re.fullmatch(pattern, name) and tensors[name].element_size() > 1]:
            modules.append(module := name.removesuffix(".weight"))
            tensors |= {f"{module}.{part}": tensor for part, tensor in parts(tensors.pop(name)).items()}

    change_tensors(folder, change)
    assert modules
    return modules


def _declare(folder, description):
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["quantization_config"] = description
    (folder / "config.json").write_text(json.dumps(config))
    return folder
