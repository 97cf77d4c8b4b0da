# davidkim205/komt-mistral-7b-v1 in FP8, with its adapter davidkim205/komt-mistral-7b-v1-lora.
# It needs compute capability 8.9. maxSeqLen is above the model's 32768 positions, which draws a warning.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: mistral-7b-korean-fp8-lora
spec:
  model:
    volume: {claimName: models, path: komt-mistral-7b-v1}
  dtype: float16
  quantization:
    format: fp8
    kvCache: fp8
    calibration:
      samples: 512
      dataset:
        volume: {claimName: models, path: cnn_dailymail}
  lora:
    adapters:
      - name: korean
        volume: {claimName: models, path: komt-mistral-7b-v1-lora}
  limits: {maxBatchSize: 8, maxInputLen: 32256, maxSeqLen: 33280}
  build:
    plugins: {lora: auto, gemm: auto}
    contextFmha: {paged: true}
  validation:
    prompts: ["[INST]비 오는 날 집에서 만들기 좋은 음식을 알려 줘.[/INST]"]
    newTokens: 1024
    sampling: {temperature: 0.8, topP: 0.8, topK: 100, seed: 0}
    runtime: {attentionWindow: 4096}
    longPrompts: {tokens: 6400}
