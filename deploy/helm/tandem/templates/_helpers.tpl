{{/* LeaderWorkerSet adds numbers and a hash to it, within a label's 63 characters. */}}
{{- define "tandem.name" -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,35}$" .Release.Name) -}}
{{- fail "the release's name must begin with a letter, have no dot, and be at most 36 characters long" -}}
{{- end -}}
{{- .Release.Name -}}
{{- end }}

{{/* The value of the label `release` on this release's metrics. */}}
{{- define "tandem.release" -}}
{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{/* Takes the root and a component, or "" for all. */}}
{{- define "tandem.selector" -}}
app.kubernetes.io/name: tandem
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes the root, the name's suffix, and optionally more labels. */}}
{{- define "tandem.metadata" -}}
{{- $root := first . -}}
name: {{ include "tandem.name" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "tandem.selector" (list $root "") | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  {{- range rest (rest .) }}{{ with . }}{{ toYaml . | nindent 2 }}{{ end }}{{ end }}
{{- end }}

{{/* Takes the root and "prefill" or "decode". Gives that pool's values, as JSON. */}}
{{- define "tandem.pool" -}}
{{- $values := (first .).Values -}}
{{- mergeOverwrite (deepCopy $values.workers) (deepCopy (get $values (last .))) | toJson -}}
{{- end }}

{{/* Turns a map into items of `args`. */}}
{{- define "tandem.flags" -}}
{{- $own := list "model" "http" "grpc" "join" "router" "metrics" "ranks" "rank" "leader" "ranks-per-node" "api-key" "cluster-token" "metrics-token" "revision" -}}
{{- range $name, $value := . }}
{{- if has $name $own }}{{ fail (printf "flags: the chart sets --%s itself" $name) }}{{ end }}
{{- if hasPrefix "tls-" $name }}{{ fail (printf "flags: --%s would break the probes and monitors; end TLS at your ingress" $name) }}{{ end }}
{{- /* YAML reads on and off as booleans, and Go prints a large number with an exponent. */}}
{{- if kindIs "bool" $value }}{{ $value = ternary "on" "off" $value }}{{ end }}
{{- if not (kindIs "string" $value) }}{{ $value = toJson $value }}{{ end }}
- {{ printf "--%s=%s" $name $value | toJson }}
{{- end }}
{{- end }}

{{/*
The seconds for which a pod that is being deleted still takes requests. A router needs them for
Services to forget it. Workers wait longer, so that when all pods are deleted at once, they are
still there for the last requests that a router accepts.
*/}}
{{- define "tandem.routerNotice" }}10{{ end }}
{{- define "tandem.workerNotice" }}15{{ end }}

{{- define "tandem.secretName" -}}
{{ .Values.secrets.existing | default (printf "%s-access" .Release.Name) }}
{{- end }}

{{/* The key of the Secret that Prometheus sends. A Secret of the user's may have no metrics-token. */}}
{{- define "tandem.scrapeSecret" -}}
{{ .Values.secrets.scrapeWith | default (ternary "metrics-token" "cluster-token" (empty .Values.secrets.existing)) }}
{{- end }}

{{/* Gives the items of `args` that choose the model. */}}
{{- define "tandem.model" -}}
- {{ printf "--model=%s" .Values.model | toJson }}
{{- with .Values.revision }}
- {{ printf "--revision=%s" . | toJson }}
{{- end }}
{{- end }}

{{/* Takes the root, a variable and a key of the Secret. Gives an item of `env`. */}}
{{- define "tandem.secretVariable" -}}
{{- $root := first . -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef:
      name: {{ include "tandem.secretName" $root | quote }}
      key: {{ last . }}
{{- end }}
