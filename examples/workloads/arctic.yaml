# Arctic's network, a Llama with a residual MLP, from a config alone. It needs no model files: the weights are random,
# so validation checks the shape of the logits and that they are finite.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: arctic
spec:
  model:
    config:
      architectures: [LlamaForCausalLM]
      residual_mlp: true
      num_hidden_layers: 2
      num_attention_heads: 56
      num_key_value_heads: 56
      hidden_size: 1792
      intermediate_size: 4800
      vocab_size: 128
      max_position_embeddings: 64
      hidden_act: silu
  dtype: bfloat16
  limits: {maxBatchSize: 4, maxInputLen: 4, maxSeqLen: 6, maxNumTokens: 16, maxBeamWidth: 1}
  build:
    plugins: {attention: bfloat16, gemm: bfloat16}
    contextFmha: {enabled: false}
    removeInputPadding: false
    kvCacheType: continuous
    fusedMlp: false
    logits: {dtype: float32}
    refit: false
    timingCache: true
  validation: {newTokens: 2}
