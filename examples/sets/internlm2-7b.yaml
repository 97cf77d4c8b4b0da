# internlm/internlm2-chat-7b under 54 combinations of plugins, context FMHA and beams, each gated on ROUGE.
# They need 2 conversions and 36 engines: float32 accumulation is a run-time option. Four beams need about 50 GB.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuildSet
metadata:
  name: internlm2-7b
spec:
  template:
    spec:
      model:
        volume: {claimName: models, path: internlm2-chat-7b}
        # Its tokenizer is Python code that comes with the model.
        trustRemoteCode: true
      limits: {maxBatchSize: 1, maxInputLen: 1024, maxSeqLen: 1280}
      validation:
        dataset:
          volume: {claimName: models, path: cnn_dailymail}
        rouge: {against: summaries}
  matrix:
    - name: dtype
      values:
        - {name: fp16, spec: {dtype: float16}}
        - {name: bf16, spec: {dtype: bfloat16}}
    - name: attention
      values:
        - name: attn
          spec:
            build: {plugins: {attention: auto}, removeInputPadding: true}
        # Only the Python runner can load these.
        - name: noattn
          spec:
            build: {plugins: {attention: disable}, removeInputPadding: false, kvCacheType: continuous}
    - name: gemm
      values:
        - {name: gemm, spec: {build: {plugins: {gemm: auto}}}}
        - {name: nogemm, spec: {build: {plugins: {gemm: disable}}}}
    - name: fmha
      values:
        - {name: fmha, spec: {build: {contextFmha: {enabled: true}}}}
        - {name: fmha32, spec: {build: {contextFmha: {enabled: true, fp32Accumulation: true}}}}
        - {name: nofmha, spec: {build: {contextFmha: {enabled: false}}}}
    - name: beams
      values:
        - {name: b1, spec: {limits: {maxBeamWidth: 1}}}
        - {name: b2, spec: {limits: {maxBeamWidth: 2}}}
        - {name: b4, spec: {limits: {maxBeamWidth: 4}}}
  exclude:
    - {dtype: bf16, gemm: nogemm}
