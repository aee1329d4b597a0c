{{- $notice := include "tandem.workerNotice" . }}
{{- range $name := list "prefill" "decode" }}
{{- $pool := include "tandem.pool" (list $ $name) | fromJson }}
{{- $ranks := mul $pool.nodes $pool.ranksPerNode }}
{{- if gt $ranks 512 }}{{ fail (printf "%s: a unit has at most 512 ranks, not %d" $name $ranks) }}{{ end }}
{{- $devices := deepCopy $pool.rdma }}
{{- with $pool.gpu }}{{ $_ := set $devices . $pool.ranksPerNode }}{{ end }}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {{- include "tandem.metadata" (list $ $name) | nindent 2 }}
spec:
  {{- if not $.Values.autoscaling.enabled }}
  replicas: {{ $pool.units }}
  {{- end }}
  # No rank is ready until all ranks have connected to each other.
  startupPolicy: LeaderCreated
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson $pool.rollout }}
  leaderWorkerTemplate:
    size: {{ $pool.nodes }}
    restartPolicy: RecreateGroupOnPodRestart
    {{- /* The leader listens on its own address: DNS caches may still hold the previous pod's. */}}
    {{- range $template, $leader := dict "leaderTemplate" "$(POD_IP)" "workerTemplate" "$(LWS_LEADER_ADDRESS)" }}
    {{ $template }}:
      {{- include "tandem.pod" (list $ $pool $name) | nindent 6 }}
        terminationGracePeriodSeconds: {{ add $pool.drainSeconds $notice }}
        containers:
          - name: ranks
            command: [tandem-node, $(LWS_WORKER_INDEX), {{ quote $pool.ranksPerNode }}, "$(POD_IP):9101", {{ $name }}]
            args:
              {{- include "tandem.model" $ | nindent 14 }}
              - --router={{ $.Release.Name }}-join.{{ $.Release.Namespace }}.svc:50052
              - --ranks={{ $ranks }}
              {{- if gt $ranks 1 }}
              - --leader={{ $leader }}:7000
              {{- end }}
              {{- /* With `auto`, a pod whose GPUs are missing would serve on its CPU. */}}
              {{- $device := dict "device" (ternary "cpu" "cuda" (empty $pool.gpu)) }}
              {{- include "tandem.flags" (mergeOverwrite $device $pool.flags) | nindent 14 }}
            {{- include "tandem.container" (list $ $pool) | nindent 12 }}
              - name: POD_IP
                valueFrom: {fieldRef: {fieldPath: status.podIP}}
            ports:
              {{- range until (int $pool.ranksPerNode) }}
              - {name: metrics-{{ . }}, containerPort: {{ add 9101 . }}}
              {{- end }}
            resources: {{ mergeOverwrite (dict "limits" (deepCopy $devices)) $pool.resources | toJson }}
            # Probing one rank is enough: it is ready when the whole unit has joined a router, and
            # it ends when any other rank does.
            startupProbe:
              httpGet: {path: /ready, port: metrics-0}
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: {{ div (add $pool.startSeconds 4) 5 }}
            livenessProbe:
              httpGet: {path: /ready, port: metrics-0}
              timeoutSeconds: 5
              failureThreshold: 6
            lifecycle:
              preStop:
                sleep: {seconds: {{ $notice }}}
    {{- end }}
{{- if $.Values.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tandem.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tandem.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "tandem.selector" (list $ "") | nindent 14 }}
    - ports:
        {{- range until (int $pool.ranksPerNode) }}
        - port: {{ add 9101 . }}
        {{- end }}
{{- end }}
{{- end }}
