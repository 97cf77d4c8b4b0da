# No image is published. Build and push the three images, and name them here in full.
operator:
  image: localhost/enginebuild-operator:0.1.0
  # Secrets of the release's namespace, as [{name: ...}]. A build names its own in spec.run.imagePullSecrets.
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

builder:
  # Runs every prepare Job, and the MPIJob of a build without GPUs.
  cpuImage: localhost/enginebuild-builder-cpu:0.1.0
  gpuImage: localhost/enginebuild-builder-gpu:0.1.0
  # How long a job's pods may take to start. The default of spec.run.startTimeoutSeconds.
  startTimeoutSeconds: 1800
  # For each pod: the prepare pod, an MPIJob pod without GPUs, and one with them. The operator adds the GPUs,
  # and requests preflight's estimate of memory for an MPIJob pod that has no request or limit for it.
  resources:
    prepare:
      requests: {cpu: 100m, memory: 256Mi}
    cpu:
      requests: {cpu: 200m}
    gpu:
      requests: {cpu: 500m}

# For the operator and the builders.
imagePullPolicy: IfNotPresent

workspace:
  # The default of spec.workspace.claimName: a PersistentVolumeClaim of this name in the build's namespace.
  claimName: ""

gpu:
  # The default of spec.gpu.product, for TensorRTEngine builds only.
  product: ""
  # How to reach a product where its nvidia.com/gpu.product label is not enough. Every field is optional.
  #   NVIDIA-H100-80GB-HBM3:
  #     nodeSelector: {pool: h100}
  #     tolerations: [{key: spot, operator: Exists}]
  #     resourceName: nvidia.com/gpu
  #     perNode: 4
  #     # These two tell preflight about a GPU that its catalogue lacks.
  #     computeCapability: "9.0"
  #     memoryGiB: 80
  profiles: {}

# These three reach only the prepare pod.
huggingFace:
  # A mirror of the Hub.
  endpoint: ""
proxy:
  httpsProxy: ""
  httpProxy: ""
  noProxy: ""
extraCa:
  # A ConfigMap of this name in the build's namespace, with PEM certificates to trust beside the usual ones.
  configMapName: ""
  key: ca.crt

# For the Prometheus Operator. auto: only if the cluster has the kind.
serviceMonitor:
  enabled: auto
  labels: {}
  interval: 30s
prometheusRule:
  enabled: auto
  labels: {}
