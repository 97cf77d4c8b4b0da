# The build of `./dev demo`: a small real model, split over two ranks, converted and validated on CPU.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: smollm2
spec:
  model:
    # In a cluster that reaches the Hub: huggingFace: {repo: HuggingFaceTB/SmolLM2-135M-Instruct}
    volume: {claimName: models, path: SmolLM2-135M-Instruct}
  output: TensorRTCheckpoint
  dtype: bfloat16
  # Its nine attention heads do not divide by two, so it is split by layers.
  parallelism: {pipeline: 2}
  # Keeps the finished MPIJob, to look at.
  run: {ttlSecondsAfterFinished: -1}
