# internlm/internlm2-chat-7b on TensorRT's own layers. Only the Python runner can load this engine.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: internlm2-7b-no-plugins
spec:
  model:
    volume: {claimName: models, path: internlm2-chat-7b}
    # Its tokenizer is Python code that comes with the model.
    trustRemoteCode: true
  dtype: float16
  limits: {maxBatchSize: 1, maxInputLen: 1024, maxSeqLen: 1280, maxBeamWidth: 1}
  build:
    plugins: {attention: disable, gemm: disable}
    contextFmha: {enabled: false}
    removeInputPadding: false
    kvCacheType: continuous
  validation:
    dataset:
      volume: {claimName: models, path: cnn_dailymail}
    rouge: {against: summaries}
