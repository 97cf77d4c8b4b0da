"""A stand-in for tests. This is not TensorRT-LLM: its engines are checkpoints, which the reference runtime runs.

interface.json records the options of 1.2.1's trtllm-build, its model map, and the keyword arguments of its Mapping and
runners, with their defaults. Anything else is refused.
"""

import json
from pathlib import Path

import tensorrt

if tensorrt.FAULT == "undefined-symbol":
    raise ImportError("tensorrt_llm/libs/libth_common.so: undefined symbol: _ZN3c104cuda9SetDeviceEa")

__version__ = "1.2.1"

INTERFACE = json.loads(Path(__file__).with_name("interface.json").read_text())


class Mapping:
    def __init__(self, world_size=1, rank=0, gpus_per_node=8, **sizes):
        if unknown := sizes.keys() - INTERFACE["Mapping"].keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        vars(self).update(INTERFACE["Mapping"] | sizes, world_size=world_size, rank=rank, gpus_per_node=gpus_per_node)
        if self.tp_size * self.pp_size * self.cp_size != world_size:
            raise ValueError("world_size must equal to tp_size * pp_size * cp_size")
        if not 0 <= rank < world_size:
            raise ValueError(f"Rank should be an integer between 0 and {world_size - 1}, but got {rank}.")
        self.moe_ep_size = max(self.moe_ep_size, 1)
        self.moe_tp_size = self.tp_size // self.moe_ep_size if self.moe_tp_size == -1 else self.moe_tp_size
        if self.moe_tp_size * self.moe_ep_size != self.tp_size:
            raise ValueError("moe_tp_size * moe_ep_size must equal to tp_size")
        if self.attn_tp_size == -1:
            self.attn_tp_size, self.attn_cp_size = self.tp_size * self.cp_size, 1
        if self.attn_tp_size * self.attn_cp_size != self.tp_size * self.cp_size:
            raise ValueError("tp_size * cp_size must equal to attn_tp_size * attn_cp_size")

    def to_dict(self):
        return {name: value for name, value in vars(self).items() if name != "rank"}
