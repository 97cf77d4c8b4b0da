# internlm/internlm2-chat-7b with both plugins, summarizing with two beams.
# Vary dtype, the plugins, contextFmha and maxBeamWidth for the rest of the matrix. Four beams need about 50 GB.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: internlm2-7b
spec:
  model:
    volume: {claimName: models, path: internlm2-chat-7b}
    # Its tokenizer is Python code that comes with the model.
    trustRemoteCode: true
  dtype: bfloat16
  limits: {maxBatchSize: 1, maxInputLen: 1024, maxSeqLen: 1280, maxBeamWidth: 2}
  build:
    plugins: {attention: bfloat16, gemm: bfloat16}
    contextFmha: {enabled: true, fp32Accumulation: true}
    removeInputPadding: true
  validation:
    dataset:
      volume: {claimName: models, path: cnn_dailymail}
    rouge: {against: summaries}
