"""Options of trtllm-build. One that is unset keeps TensorRT-LLM's default, unless its description says otherwise."""

from typing import Annotated, Literal

from pydantic import Field

from enginebuild_api.records import Input
from enginebuild_api.resources.spec.limits import TokenCount

PluginType = Literal["auto", "float16", "bfloat16", "float32", "disable"]


class Plugins(Input):
    attention: PluginType = Field("auto", description="The GPT attention plugin. auto takes the model's dtype.")
    gemm: Literal["auto", "float16", "bfloat16", "float32", "fp8", "nvfp4", "disable"] | None = Field(
        None, description="The GEMM plugin. Unset, it is auto, or without adapters disable for fp8 and nvfp4 for nvfp4."
    )
    lora: PluginType | None = Field(None, description="The LoRA plugin. Unset, it is auto when there are adapters.")
    moe: PluginType | None = Field(None, description="The mixture-of-experts plugin.")
    gemm_swiglu: Literal["fp8", "disable"] | None = Field(None, description="Fuses the gated MLP's GEMMs with SwiGLU.")
    low_latency_gemm: Literal["fp8", "disable"] | None = Field(None, description="FP8 GEMM for small batches.")
    low_latency_gemm_swiglu: Literal["fp8", "disable"] | None = Field(None, description="The same, fused with SwiGLU.")
    gemm_all_reduce: Literal["float16", "bfloat16", "disable"] | None = Field(
        None, description="Overlaps a GEMM with the all-reduce that follows it."
    )


class ContextFmha(Input):
    enabled: bool = Field(True, description="Fused attention over the prompt.")
    paged: bool | None = Field(
        None,
        description="Let it read the paged KV cache, for chunked context and KV reuse. "
        "Unset, it is on where the other settings allow, and off with context parallelism.",
    )
    fp8: bool | None = Field(
        None, description="Compute it in FP8. Unset, it is on where the quantization and the GPU allow."
    )
    fp32_accumulation: bool = Field(
        False, description="Accumulate in float32. This applies at run time, so it does not change the engine."
    )


class Logits(Input):
    dtype: Literal["float16", "float32"] | None = Field(None, description="Type of the logits. Unset, float32.")
    gather_context: bool = Field(
        False, description="Return the logits of every prompt token. Not with speculative decoding."
    )
    gather_generation: bool = Field(False, description="Return the logits of every generated token.")


class Build(Input):
    plugins: Plugins = Field(default_factory=Plugins, description="TensorRT-LLM's plugins.")
    context_fmha: ContextFmha = Field(default_factory=ContextFmha, description="Attention over the prompt.")
    remove_input_padding: bool | None = Field(
        None, description="Pack a batch's tokens. Unset, it is on when the attention plugin is."
    )
    kv_cache_type: Literal["paged", "continuous", "disabled"] | None = Field(
        None,
        description="Layout of the KV cache. With disabled, a request gets one token. Unset, it is paged with "
        "the attention plugin and continuous without.",
    )
    tokens_per_block: int | None = Field(
        None, ge=1, le=4096, description="Tokens in a block of the paged KV cache: a power of two. Unset, 32."
    )
    fused_mlp: bool | None = Field(None, description="Fuse the gated MLP's two input GEMMs. Unset, it is on.")
    reduce_fusion: bool | None = Field(
        None, description="Fuse the all-reduce with the norm that follows it. Unset, it is off."
    )
    logits: Logits = Field(default_factory=Logits, description="The logits that the engine returns.")
    multiple_profiles: bool | None = Field(
        None, description="Optimize for several batch sizes. The build takes longer."
    )
    opt_num_tokens: TokenCount | None = Field(
        None, description="The tokens per step to optimize for. Not with multipleProfiles."
    )
    refit: bool = Field(False, description="Make an engine whose weights can be replaced.")
    timing_cache: bool = Field(
        True, description="Reuse TensorRT's kernel timings from earlier builds with the same GPU and image."
    )
    extra_args: list[Annotated[str, Field(max_length=256)]] = Field(
        default_factory=list,
        max_length=64,
        description="More flags for trtllm-build, each written in full, with each flag and value an item of its own. "
        "They cannot set a path or what a field sets.",
    )

    @property
    def has_attention_plugin(self) -> bool:
        return self.plugins.attention != "disable"

    @property
    def fuses_attention(self) -> bool:
        return self.has_attention_plugin and self.context_fmha.enabled

    @property
    def packs_input(self) -> bool:
        return self.has_attention_plugin if self.remove_input_padding is None else self.remove_input_padding

    @property
    def kv_cache(self) -> str:
        return self.kv_cache_type or ("paged" if self.has_attention_plugin else "continuous")

    @property
    def runs_in_executor(self) -> bool:
        """Whether TensorRT-LLM's C++ executor, which the servers use, can load the engine."""
        return self.has_attention_plugin and self.packs_input and self.kv_cache != "continuous"


class Lookahead(Input):
    window_size: int = Field(5, ge=1, le=256, description="Positions that are guessed in each step.")
    ngram_size: int = Field(5, ge=1, le=256, description="Length of the guessed n-grams.")
    verification_set_size: int = Field(5, ge=0, le=256, description="Guesses that are verified in each step.")

    @property
    def draft_len(self) -> int:
        window, ngram, guesses = self.window_size, self.ngram_size, self.verification_set_size
        return max(ngram - 2, 0) + (window - 1 + guesses) * (ngram - 1)


class Speculative(Input):
    lookahead: Lookahead = Field(description="Lookahead decoding. The engine's draft length follows from it.")
