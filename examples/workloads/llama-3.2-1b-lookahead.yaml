# meta-llama/Llama-3.2-1B with lookahead decoding. These three sizes give a draft length of 39.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: llama-3.2-1b-lookahead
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
  speculative:
    lookahead: {windowSize: 5, ngramSize: 5, verificationSetSize: 5}
