# meta-llama/Llama-3.2-1B at TP1 x PP1 x CP2, on 2 GPUs.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: llama-3.2-1b-tp1-pp1-cp2
spec:
  model:
    volume: {claimName: models, path: Llama-3.2-1B}
  dtype: float16
  parallelism: {tensor: 1, pipeline: 1, context: 2}
  limits: {maxBatchSize: 32, maxInputLen: 40, maxSeqLen: 60, maxBeamWidth: 2}
  build:
    plugins: {attention: float16, gemm: float16}
    kvCacheType: paged
    removeInputPadding: true
    contextFmha: {paged: false}
