# mistralai/Mistral-7B-v0.1, reading a long prompt 2048 tokens at a time.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: mistral-7b-chunked
spec:
  model:
    volume: {claimName: models, path: Mistral-7B-v0.1}
  dtype: float16
  limits: {maxBatchSize: 1, maxInputLen: 6400, maxSeqLen: 6528, maxNumTokens: 2048}
  build:
    plugins: {attention: float16, gemm: float16}
    contextFmha: {enabled: true, paged: true}
  validation:
    dataset:
      volume: {claimName: models, path: cnn_dailymail}
    runtime: {attentionWindow: 4096, chunkedContext: true}
    rouge: {against: summaries, minScore: 21, samples: 3, promptTokens: 6400}
