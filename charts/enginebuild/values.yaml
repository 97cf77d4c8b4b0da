# No image is published. Build and push the three images, and name them here in full.
operator:
  image: localhost/enginebuild-operator:0.1.0
  # One holds the Lease and works. The others stand by.
  replicas: 2
  # Secrets of the release's namespace, as [{name: ...}]. A build names its own in spec.run.imagePullSecrets.
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# The namespaces to serve, each through a Role. Empty, it serves all of them through a ClusterRole.
watchNamespaces: []

builder:
  # Runs every prepare Job, and the MPIJob of a build without GPUs.
  cpuImage: localhost/enginebuild-builder-cpu:0.1.0
  gpuImage: localhost/enginebuild-builder-gpu:0.1.0
  # The defaults of the fields of spec.run with the same names.
  startTimeoutSeconds: 1800
  deadlineSeconds: 86400
  silenceTimeoutSeconds: 7200
  maxRetries: 2
  maxInterruptions: 20
  ttlSecondsAfterFinished: 86400
  queueName: ""
  # The pause before the first retry. It doubles with each, up to five minutes.
  retryBackoffSeconds: 10
  # The most MPIJobs at a time, not counting those that Kueue admits. 0 is no limit.
  maxConcurrentBuilds: 0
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

# The uid and gid of every pod, and the fsGroup of a build's. none leaves them to the cluster.
# auto is none on OpenShift, and 1000 elsewhere.
runAsUser: auto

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

# What an EngineBuild may ask for. Each list holds patterns with *, and one that starts with ! refuses.
# The chart's own images, workspace and queue are always allowed.
policy:
  images: ["*"]
  serviceAccounts: []
  secrets: ["*"]
  claims: ["*"]
  env: [NCCL_*, UCX_*, FI_*, TLLM_LOG_LEVEL, OMP_NUM_THREADS, PYTORCH_*ALLOC_CONF, CUDA_LAUNCH_BLOCKING]
  priorityClasses: ["*", "!system-*"]
  runtimeClasses: ["*"]
  # These four go by key or name.
  tolerations: ["*"]
  labels: ["*"]
  annotations: ["*"]
  resources: ["*"]
  queues: ["*"]
  # Of S3 sources and targets, as https://HOST[:PORT]. Under any other list a spec must name its endpoint, Amazon's too.
  s3Endpoints: ["*"]
  # Of spec.publish.oci.repository and image.base, as HOST or HOST/PATH.
  registries: ["*"]
  # Whether spec.model.trustRemoteCode may be set.
  remoteCode: true
  # For one build. 0 is no limit.
  maxGpus: 0

# The ClusterRoles NAME-view and NAME-edit, and whether the built-in view, edit and admin roles include them.
userRoles:
  create: true
  aggregate: true

networkPolicy:
  enabled: false
  # Where builds run, beside watchNamespaces. Each must exist.
  namespaces: []
  # Peers that may scrape the operator, and that serve DNS to the ranks. Empty, any.
  metricsFrom: []
  dns: []

# For the Prometheus Operator. auto: only if the cluster has the kind.
serviceMonitor:
  enabled: auto
  labels: {}
  interval: 30s
  metricRelabelings: []
prometheusRule:
  enabled: auto
  labels: {}
  # Where your copy of the runbooks is. Each alert adds its own anchor.
  runbookUrl: docs/monitoring.md
  # Changes to single alerts.
  #   EngineBuildQueuedTooLong: {for: 12h, labels: {severity: info}}
  #   EngineBuildStuck: {enabled: false}
  alerts: {}
# A ConfigMap with the dashboard, for Grafana's sidecar.
grafanaDashboard:
  enabled: false
  # Empty, the release's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Runs `enginebuild cache prune` on each workspace listed here. Each needs olderThan, maxSize or both.
#   - {namespace: team-a, claimName: enginebuild-workspace, olderThan: 30d, maxSize: 2Ti, imagePullSecrets: []}
prune:
  schedule: "17 3 * * *"
  workspaces: []
