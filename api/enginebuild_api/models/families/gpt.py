"""GPT-2, and the other decoders whose MLP has no gate."""

from functools import partial

from enginebuild_api.models.family import Family

_ungated = partial(Family, gated_mlp=False)
_gpt = partial(_ungated, library_class="GPTForCausalLM")

FAMILIES = (
    _gpt("GPT2LMHeadModel GPT2LMHeadCustomModel Starcoder2ForCausalLM"),
    _gpt("GPTBigCodeForCausalLM", defaults={"multi_query": True}),
    _gpt("NemotronForCausalLM", pytorch_backend=True),
    _gpt("JAISLMHeadModel", gated_mlp=True),
    _ungated("GPTJForCausalLM", library_class="GPTJForCausalLM"),
    _ungated("FalconForCausalLM", library_class="FalconForCausalLM", defaults={"multi_query": True}),
    _ungated("RWForCausalLM", library_class="FalconForCausalLM"),
    _ungated("BloomForCausalLM GPTNeoXForCausalLM MPTForCausalLM MptForCausalLM OPTForCausalLM", script_only=True),
    _ungated("NemotronNASForCausalLM", pytorch_backend=True),
    _ungated("NemotronHForCausalLM", pytorch_backend=True, needs_transformers_5=True),
    _ungated("GPT* Nemotron* Falcon*"),
)
