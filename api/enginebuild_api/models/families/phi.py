"""Phi."""

from enginebuild_api.models.family import Family

_CLASS = "Phi3ForCausalLM"
_FUSED = ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")

FAMILIES = (
    Family("PhiForCausalLM", library_class="PhiForCausalLM", gated_mlp=False),
    Family(
        "Phi3ForCausalLM",
        library_class=_CLASS,
        pytorch_backend=True,
        mixed_fault="it looks for the format of qkv_proj under q_proj, which the files lack",
        adaptable=_FUSED,
    ),
    Family("Phi3SmallForCausalLM", library_class=_CLASS, adaptable=_FUSED),
    Family("PhiMoEForCausalLM", library_class=_CLASS),
)
