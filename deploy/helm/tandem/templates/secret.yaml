{{- if not .Values.secrets.existing }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-access" .Release.Name)).data | default dict -}}
apiVersion: v1
kind: Secret
metadata: {{- include "tandem.metadata" (list . "access") | nindent 2 }}
data:
  {{- range list "cluster-token" "api-key" "metrics-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
