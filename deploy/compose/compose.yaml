# A sidecar, Prometheus and Grafana for jobs on one Linux machine. docs/kubernetes.md has the commands.
name: allocwatch

services:
  allocwatch:
    build: ../..
    # The owner of the shared directory.
    user: ${ALLOCWATCH_USER:?set it to the output of echo $$(id -u):$$(id -g)}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    volumes:
      - type: bind
        source: ${ALLOCWATCH_DIR:?set it to a directory of yours, which the jobs will share}
        target: /run/allocwatch
        bind: {create_host_path: false}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/allocwatch/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and there is no admin with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/allocwatch-workload.json
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  prometheus:
