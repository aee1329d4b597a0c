# docs/deploying.md explains the chart, and docs/running.md the flags.

image:
  # No image is published. Build deploy/Dockerfile, and push it where your nodes can pull it.
  repository: tandem
  # The chart's version, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Hugging Face name, or a folder such as /models/DeepSeek-V3.
model: HuggingFaceTB/SmolLM2-135M-Instruct
# For a Hugging Face name, the commit that every pod serves. If empty, each takes the newest.
revision: ""

# These are added to every pod, in the format of a pod's and a container's spec. Use them for the
# model's folder, HF_TOKEN and the like.
volumes: []
volumeMounts: []
env: []

secrets:
  # A Secret of yours with the keys cluster-token and api-key. If empty, the chart makes one up and
  # keeps it across upgrades, which `helm template` and tools that use it cannot do.
  existing: ""
  # Whether clients must send an API key. If not, the routers run with --insecure-api, and whoever
  # reaches them may use the model.
  requireApiKey: true
  # The key of the Secret that Prometheus sends, to be shown cost and revenue. It must hold a single
  # secret. If empty, it is metrics-token in the chart's Secret, and cluster-token in yours.
  scrapeWith: ""

router:
  replicas: 2
  # Flags are written without their leading dashes, such as {ttft-target: 2000}.
  flags: {}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  # How long open requests may take to finish when a pod is stopped.
  drainSeconds: 600
  service:
    type: ClusterIP
    annotations: {}
  podAnnotations: {}
  # More fields of the pod's spec, such as nodeSelector, tolerations or affinity.
  podSpec: {}

# Settings for both pools. `prefill` and `decode` take the same keys, and override these.
workers:
  # The number of units in the pool. With autoscaling, minUnits and maxUnits bound it instead.
  units: 1
  minUnits: 1
  maxUnits: 4
  # A unit is this many pods, each with this many ranks.
  nodes: 1
  ranksPerNode: 1
  # The resource of which each rank takes one, such as nvidia.com/gpu. If empty, ranks use the CPU.
  gpu: ""
  # A pod's RDMA resources, such as {rdma/ib: 8}. With any, it runs as root with only IPC_LOCK.
  rdma: {}
  flags: {}
  # A pod's resources, other than GPUs and RDMA.
  resources: {}
  # The size of /dev/shm, for NCCL.
  sharedMemory: 1Gi
  # The volume at /cache, which holds downloads. If empty, it lasts as long as the pod.
  cache: {}
  # How long a unit may take to download, load and join, and to finish its requests when stopped.
  startSeconds: 3600
  drainSeconds: 600
  # These count units. By default an upgrade needs room for one more unit, and never lowers
  # capacity.
  rollout: {maxSurge: 1, maxUnavailable: 0}
  env: []
  podAnnotations: {}
  podSpec: {}
prefill: {}
decode: {}

# KV links and the ranks' process group are not encrypted, so only this release's pods may reach
# them.
networkPolicy: true

monitoring:
  # A ServiceMonitor for the routers, a PodMonitor for the ranks, and the alerts. Needs the
  # Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects them, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 10s
  # A ConfigMap for Grafana's sidecar. One serves all releases.
  dashboard: false

autoscaling:
  # KEDA keeps each pool at tandem_desired_workers. Needs monitoring.
  enabled: false
  # The URL of the Prometheus that scrapes the routers.
  prometheus: ""
  # The same as `behavior` in a HorizontalPodAutoscaler. The metric is already damped.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 60
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
