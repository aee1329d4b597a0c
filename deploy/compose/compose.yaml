# A router, two pools, Prometheus and Grafana on one machine. See docs/deploying.md.
name: tandem

x-tandem: &tandem
  image: tandem:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  stop_grace_period: 10m
  volumes: [cache:/cache]

x-environment: &environment
  TANDEM_MODEL: ${TANDEM_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
  TANDEM_CLUSTER_TOKEN: ${TANDEM_CLUSTER_TOKEN:?set it to a secret of your choice}
  TANDEM_REVISION:
  HF_TOKEN:

x-worker: &worker
  <<: *tandem
  environment:
    <<: *environment
    TANDEM_ROUTER: router:50052
    TANDEM_METRICS: 0.0.0.0:9101
    TANDEM_THREADS:
    TANDEM_KV_MEMORY:
    TANDEM_DEVICE_HOUR_PRICE:
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9101/ready"]
    interval: 5s
    start_period: 1h

services:
  router:
    <<: *tandem
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [router, --http=0.0.0.0:8000, --grpc=0.0.0.0:50051, --join=0.0.0.0:50052]
    environment:
      <<: *environment
      TANDEM_API_KEY: ${TANDEM_API_KEY:?set it to the secret that clients must send}
      TANDEM_METRICS_TOKEN: ${TANDEM_METRICS_TOKEN:?set it to a secret for Prometheus}
      TANDEM_PRICE_INPUT_HIT:
      TANDEM_PRICE_INPUT_MISS:
      TANDEM_PRICE_OUTPUT:
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:50051:50051"]
    # This makes the workers stop only after the router has drained.
    depends_on: [prefill, decode]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8000/ready"]
      interval: 5s
      start_period: 1h

  prefill:
    <<: *worker
    command: [prefill]

  decode:
    <<: *worker
    command: [decode]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [metrics-token]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/tandem/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tandem.json
    volumes:
      - ./grafana-source.yaml:/etc/grafana/provisioning/datasources/tandem.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tandem.yaml:ro
      - ../helm/tandem/monitoring/dashboard.json:/etc/grafana/dashboards/tandem.json:ro

secrets:
  metrics-token: {environment: TANDEM_METRICS_TOKEN}

volumes:
  cache:
  prometheus:
