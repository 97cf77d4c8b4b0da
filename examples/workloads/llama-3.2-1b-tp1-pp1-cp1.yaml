# meta-llama/Llama-3.2-1B at TP1 x PP1 x CP1, on 1 GPU.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: llama-3.2-1b-tp1-pp1-cp1
spec:
  model:
    volume: {claimName: models, path: Llama-3.2-1B}
  dtype: float16
  parallelism: {tensor: 1, pipeline: 1, context: 1}
  limits: {maxBatchSize: 32, maxInputLen: 40, maxSeqLen: 60, maxBeamWidth: 2}
  build:
    plugins: {attention: float16, gemm: float16}
    kvCacheType: paged
    removeInputPadding: true
    contextFmha: {paged: false}
