{{- $router := .Values.router }}
{{- $notice := include "tandem.routerNotice" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tandem.metadata" (list . "router") | nindent 2 }}
spec:
  replicas: {{ $router.replicas }}
  # A new router is ready with one unit of each pool. The others find it once DNS caches expire.
  minReadySeconds: 40
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "tandem.selector" (list . "router") | nindent 6 }}
  template:
    {{- include "tandem.pod" (list . $router "router") | nindent 4 }}
      terminationGracePeriodSeconds: {{ add $router.drainSeconds $notice }}
      containers:
        - name: router
          command: [tandem, router]
          args:
            {{- include "tandem.model" . | nindent 12 }}
            - --http=0.0.0.0:8000
            - --grpc=0.0.0.0:50051
            - --join=0.0.0.0:50052
            {{- if not .Values.secrets.requireApiKey }}
            - --insecure-api
            {{- end }}
            {{- include "tandem.flags" $router.flags | nindent 12 }}
          {{- include "tandem.container" (list . $router) | nindent 10 }}
            {{- if .Values.secrets.requireApiKey }}
            {{- include "tandem.secretVariable" (list . "TANDEM_API_KEY" "api-key") | nindent 12 }}
            {{- if eq (include "tandem.scrapeSecret" .) "metrics-token" }}
            {{- include "tandem.secretVariable" (list . "TANDEM_METRICS_TOKEN" "metrics-token") | nindent 12 }}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
            - {name: join, containerPort: 50052}
          resources: {{ toJson $router.resources }}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: {{ $notice }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tandem.metadata" (list . "router") | nindent 2 }}
  annotations: {{ toJson $router.service.annotations }}
spec:
  type: {{ $router.service.type }}
  selector: {{- include "tandem.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# This Service resolves to every router, ready or not, because a router becomes ready only after
# workers have joined it.
apiVersion: v1
kind: Service
metadata: {{- include "tandem.metadata" (list . "join" (dict "app.kubernetes.io/component" "join")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tandem.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: join, port: 50052, targetPort: join}
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tandem.metadata" (list . "router") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tandem.selector" (list . "router") | nindent 6 }}
