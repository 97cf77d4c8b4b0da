# mistralai/Mistral-7B-v0.1 on long prompts, with the default batch size.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: mistral-7b-long-default-batch
spec:
  model:
    volume: {claimName: models, path: Mistral-7B-v0.1}
  dtype: float16
  limits: {maxInputLen: 6400, maxSeqLen: 6528}
  build:
    plugins: {attention: float16, gemm: float16}
    contextFmha: {enabled: true, paged: false}
  validation:
    dataset:
      volume: {claimName: models, path: cnn_dailymail}
    runtime: {attentionWindow: 4096, multiBlock: true}
    rouge: {against: source, minScore: 90, samples: 3, promptTokens: 6400}
