# Demur on :8000, Prometheus on :9090 and Grafana on :3000. See docs/deployment.md.
name: demur

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-image: &image
  build: {context: ., dockerfile: docker/Dockerfile, target: cpu}
  read_only: true
  tmpfs: [/tmp]

services:
  demur:
    <<: [*confined, *image]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      DEMUR_BUNDLE: /models/${MODEL:-fashion-mnist}
      DEMUR_DATABASE: ${DEMUR_DATABASE:-sqlite:////var/lib/demur/demur.db}
      # Passed on if they are set. Add any other that you need.
      DEMUR_API_KEY:
      DEMUR_COVERAGE:
      DEMUR_DECISION_LOG:
      DEMUR_KEEP_ALIVE_SECONDS:
      DEMUR_KEEP_INPUTS:
      DEMUR_LABEL_RETENTION_DAYS:
      DEMUR_MAX_ERROR:
      DEMUR_NAME:
      DEMUR_POLICY:
      DEMUR_RETENTION_DAYS:
      DEMUR_REVIEW_KEY:
      DEMUR_REVIEWER_HEADER:
      DEMUR_SECOND_OPINION:
      DEMUR_WEBHOOK_SECRET:
      DEMUR_WEBHOOK_URL:
      DEMUR_WORKERS:
    volumes:
      # The folder above the bundle, so that a reload sees a bundle that has been swapped.
      - ${MODELS:-./models}:/models:ro
      - state:/var/lib/demur
      - key:/etc/demur
    stop_grace_period: 30s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./docker/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *confined
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # No account exists, and so no password. Whoever reaches the port may look.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/demur.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./docker/grafana/provisioning:/etc/grafana/provisioning:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on: [prometheus]

  traffic:
    <<: [*confined, *image]
    profiles: [demo]
    restart: "no"
    init: true
    command: [python, /traffic/send.py, "http://demur:8000"]
    volumes:
      - ./docker/traffic:/traffic:ro
      - key:/etc/demur:ro
    healthcheck: {disable: true}
    depends_on:
      demur: {condition: service_healthy}

volumes:
  key:
  prometheus:
  state:
