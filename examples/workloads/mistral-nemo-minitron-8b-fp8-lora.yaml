# nvidia/Mistral-NeMo-Minitron-8B-Instruct in FP8, with two rank-8 adapters that are served in one batch.
# It needs compute capability 8.9. docs/acceptance.md shows how to make the adapters.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: mistral-nemo-minitron-8b-fp8-lora
  annotations: {enginebuild.dev/min-gpu-memory-gib: "80"}
spec:
  model:
    volume: {claimName: models, path: Mistral-NeMo-Minitron-8B-Instruct}
  dtype: bfloat16
  quantization:
    format: fp8
    kvCache: fp8
    calibration:
      samples: 32
      dataset:
        volume: {claimName: models, path: cnn_dailymail}
  lora:
    adapters:
      - name: first
        volume: {claimName: models, path: minitron-lora-0}
      - name: second
        volume: {claimName: models, path: minitron-lora-1}
    maxRank: 8
    targetModules: [attn_q, attn_k, attn_v]
  build:
    plugins: {lora: auto, gemm: auto}
