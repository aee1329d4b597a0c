# DeepSeek's published layout: prefill units of 4 nodes and decode units of 18, with 8 GPUs each and
# 32 redundant experts. Change the claim, the RDMA resource and Prometheus' address to your cluster's.
image: {tag: 0.1.0-cuda}

model: /models/DeepSeek-V3
volumes:
  - name: models
    persistentVolumeClaim: {claimName: models, readOnly: true}
volumeMounts:
  - {name: models, mountPath: /models, readOnly: true}

router:
  replicas: 3
  flags:
    served-name: deepseek-v3
    max-queue: 16384
    ttft-target: 5000
    tpot-target: 50
  # As long as the workers', or a router would cut off answers that they are still finishing.
  drainSeconds: 1800
  resources:
    requests: {cpu: 8, memory: 16Gi}

workers:
  ranksPerNode: 8
  gpu: nvidia.com/gpu
  rdma: {rdma/ib: 1}
  flags: {redundant-experts: 32, device-hour-price: 2}
  resources:
    requests: {cpu: 32, memory: 256Gi}
  sharedMemory: 16Gi
  drainSeconds: 1800
  podSpec:
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

prefill:
  nodes: 4
  # A rank's experts need thousands of tokens to be efficient. The default is for small machines.
  flags: {chunk-tokens: 8192}
  maxUnits: 24

decode:
  nodes: 18
  # As in DeepSeek's published profile. Their mean of about 88 requests a GPU is more than the default
  # allows. The unit measures from which batch size on it pays to overlap two micro-batches.
  flags: {max-batch: 128}
  maxUnits: 10

monitoring: {enabled: true, dashboard: true}
autoscaling:
  enabled: true
  prometheus: http://prometheus-operated.monitoring:9090
