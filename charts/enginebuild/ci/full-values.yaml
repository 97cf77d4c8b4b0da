# Every option turned on. The namespaces team-a and team-b must exist.
operator:
  image: registry.example.com/enginebuild-operator:0.1.0
  replicas: 3
  imagePullSecrets: [{name: registry}]
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: system, operator: Exists}]
  priorityClassName: system-cluster-critical
watchNamespaces: [team-a, team-b]
builder:
  cpuImage: registry.example.com/enginebuild-builder-cpu:0.1.0
  gpuImage: registry.example.com/enginebuild-builder-gpu:0.1.0
  startTimeoutSeconds: 3600
  deadlineSeconds: 43200
  silenceTimeoutSeconds: 3600
  maxRetries: 0
  maxInterruptions: 50
  ttlSecondsAfterFinished: 0
  queueName: builds
  retryBackoffSeconds: 30
  maxConcurrentBuilds: 4
  resources:
    prepare:
      requests: {cpu: 1, memory: 1Gi}
    cpu:
      requests: {cpu: 2, memory: 8Gi}
    gpu:
      requests: {cpu: 8}
      limits: {memory: 256Gi}
imagePullPolicy: Always
runAsUser: 1000680000
workspace:
  claimName: enginebuild-workspace
gpu:
  product: NVIDIA-H100-80GB-HBM3
  profiles:
    NVIDIA-H100-80GB-HBM3:
      nodeSelector: {pool: h100}
      tolerations: [{key: spot, operator: Exists}]
      resourceName: nvidia.com/gpu
      perNode: 4
      computeCapability: "9.0"
      memoryGiB: 80
huggingFace:
  endpoint: https://hub.example.com
proxy:
  httpsProxy: http://proxy.example.com:3128
  httpProxy: http://proxy.example.com:3128
  noProxy: .svc,.example.com
extraCa:
  configMapName: corporate-ca
  key: bundle.pem
policy:
  images: [registry.example.com/builders/*]
  serviceAccounts: [model-reader]
  secrets: [enginebuild-*]
  claims: [models]
  env: [NCCL_DEBUG]
  priorityClasses: [batch-*]
  runtimeClasses: [nvidia]
  tolerations: [spot]
  labels: [team, kueue.x-k8s.io/priority-class]
  annotations: [k8s.v1.cni.cncf.io/networks]
  resources: [cpu, memory, ephemeral-storage, rdma/*]
  queues: [builds-*]
  s3Endpoints: ["https://s3.us-east-1.amazonaws.com", "https://objects.example.com"]
  registries: [registry.example.com/engines/*]
  remoteCode: false
  maxGpus: 16
userRoles:
  create: true
  aggregate: true
networkPolicy:
  enabled: true
  namespaces: [team-a]
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
serviceMonitor:
  enabled: true
  labels: {release: prometheus}
  interval: 15s
  metricRelabelings:
    - {sourceLabels: [__name__], regex: enginebuild_build_check_threshold, action: drop}
prometheusRule:
  enabled: true
  labels: {release: prometheus}
  runbookUrl: https://wiki.example.com/enginebuild
  alerts:
    EngineBuildQueuedTooLong: {enabled: true, for: 12h, labels: {severity: info}}
grafanaDashboard:
  enabled: true
  namespace: monitoring
  labels: {grafana_dashboard: "1"}
  annotations: {grafana_folder: Builds}
prune:
  schedule: "0 4 * * 0"
  workspaces:
    - {namespace: team-a, claimName: enginebuild-workspace, olderThan: 30d, maxSize: 2Ti, imagePullSecrets: [{name: registry}]}
