"""The models of the accuracy benchmark, and the ways in which each is quantized."""

from enum import StrEnum


class Model(StrEnum):
    SMOL = "SmolLM2"
    GRANITE = "granite"
    GPT2 = "gpt2"
    TINY = "tiny"


REPOS = {
    Model.SMOL: "HuggingFaceTB/SmolLM2-135M-Instruct",
    Model.GRANITE: "ibm-granite/granite-3.1-1b-a400m-instruct",
    Model.GPT2: "openai-community/gpt2",
}
# Of calibration, each of ROW_TOKENS.
ROWS = {Model.SMOL: 32, Model.GRANITE: 16, Model.GPT2: 32, Model.TINY: 4}
ROW_TOKENS = 256

# One of ours is a format, or `plain` for NVFP4 by `algorithm: max`. The peer's is its kind of weights and its steps.
PLAIN, NVFP4, AUTO = "plain", "nvfp4", "auto"
CASES = {
    Model.SMOL: (
        *(PLAIN, NVFP4, "nvfp4/gptq", "nvfp4/imatrix+gptq", AUTO),
        *("int4_awq", "w4a8_awq", "int4_wo", "int4/gptq", "int4/awq"),
    ),
    # A PyTorchCheckpoint has no other INT4 experts.
    Model.GRANITE: (PLAIN, NVFP4, "nvfp4/gptq", "nvfp4/imatrix+gptq", AUTO, "w4a8_awq", "int4/gptq", "int4/awq"),
    # It had no part in the design of the rounding, and so shows what carries over to another model.
    Model.GPT2: (PLAIN, NVFP4),
    Model.TINY: (PLAIN, NVFP4, "nvfp4/gptq", AUTO, "int4_awq", "int4/awq"),
}
# Of plain rounding's KL divergence: what NVFP4 must reach, and the budget of auto.
NVFP4_SHARE, BUDGET_SHARE = 0.6, 0.35
AUTO_BITS, AUTO_TIME = 6, 3


def is_peers(case: str) -> bool:
    return "/" in case
