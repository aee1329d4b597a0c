{{- $monitoring := .Values.monitoring }}
{{- $release := include "tandem.release" . }}
{{- if $monitoring.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "tandem.metadata" (list . "router" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tandem.selector" (list . "join") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitoring.interval }}
      {{- if .Values.secrets.requireApiKey }}
      # Without a credential, the routers leave cost and revenue out.
      authorization:
        type: Bearer
        credentials:
          name: {{ include "tandem.secretName" . | quote }}
          key: {{ include "tandem.scrapeSecret" . }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: tandem-router}
        - {action: replace, targetLabel: release, replacement: {{ quote $release }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "tandem.metadata" (list . "ranks" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tandem.selector" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    {{- $most := 0 }}
    {{- range list "prefill" "decode" }}
    {{- $most = max $most (include "tandem.pool" (list $ .) | fromJson).ranksPerNode }}
    {{- end }}
    {{- range until (int $most) }}
    - port: metrics-{{ . }}
      interval: {{ $monitoring.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: tandem-rank}
        - {action: replace, targetLabel: release, replacement: {{ quote $release }}}
    {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tandem.metadata" (list . "alerts" $monitoring.labels) | nindent 2 }}
{{- /* Every selector in the file begins with the job. Each release's rules see only that release. */}}
spec: {{- .Files.Get "monitoring/alerts.yaml" | replace "{job=" (printf "{release=%q,job=" $release) | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tandem.metadata" (list . "dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  tandem.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
