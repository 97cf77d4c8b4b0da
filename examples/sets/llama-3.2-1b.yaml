# meta-llama/Llama-3.2-1B in eight layouts of up to 4 GPUs, and once more with lookahead decoding.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuildSet
metadata:
  name: llama-1b
spec:
  template:
    spec:
      model:
        volume: {claimName: models, path: Llama-3.2-1B}
      dtype: float16
      limits: {maxBatchSize: 32, maxInputLen: 40, maxSeqLen: 60, maxBeamWidth: 2}
      build:
        plugins: {attention: float16, gemm: float16}
        kvCacheType: paged
        removeInputPadding: true
  matrix:
    - name: tp
      values:
        - {name: tp1, spec: {parallelism: {tensor: 1}}}
        - {name: tp2, spec: {parallelism: {tensor: 2}}}
        - {name: tp4, spec: {parallelism: {tensor: 4}}}
    - name: pp
      values:
        - {name: pp1, spec: {parallelism: {pipeline: 1}}}
        - {name: pp2, spec: {parallelism: {pipeline: 2}}}
        - {name: pp4, spec: {parallelism: {pipeline: 4}}}
    # Paged context FMHA is turned off here and not in the template, so that lookahead keeps the default.
    - name: cp
      values:
        - {name: cp1, spec: {parallelism: {context: 1}, build: {contextFmha: {paged: false}}}}
        - {name: cp2, spec: {parallelism: {context: 2}, build: {contextFmha: {paged: false}}}}
  exclude:
    - {tp: tp2, pp: pp4}
    - {tp: tp4, pp: pp2}
    - {tp: tp4, pp: pp4}
    - {cp: cp2, tp: tp4}
    - {cp: cp2, pp: pp2}
    - {cp: cp2, pp: pp4}
  include:
    - name: lookahead
      spec:
        speculative:
          lookahead: {windowSize: 5, ngramSize: 5, verificationSetSize: 5}
  maxParallel: 2
