# The servers share their ports, so start a GPU's by name: docker compose up nvidia. See docs/deployment.md.
x-environment: &environment
  # Inside the container it listens on every address, but its ports are published on loopback only.
  SHADERSERVE_ALLOW_SENT_MODELS: "1"
  SHADERSERVE_ALLOWED_HOSTS: shaderserve,${SHADERSERVE_ALLOWED_HOSTS:-}
  SHADERSERVE_GRPC_PORT: "8001"
  SHADERSERVE_MODELS: /models ${SHADERSERVE_MODELS:-}
  # With no value here, these come from the shell if it has them.
  SHADERSERVE_API_KEY:
  HF_TOKEN:

x-server: &server
  build: .
  init: true
  env_file:
    - path: .env
      required: false
  ports:
    - 127.0.0.1:8000:8000
    - 127.0.0.1:8001:8001
  networks:
    default:
      aliases: [shaderserve]
  volumes:
    - ./models:/models:ro
    - cache:/cache
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 125s

x-mesa-server: &mesa-server
  <<: *server
  devices: [/dev/dri]
  group_add: ["${RENDER_GID:-video}"]

services:
  shaderserve:
    <<: *server
    environment: *environment

  nvidia:
    <<: *server
    profiles: [nvidia]
    runtime: nvidia
    environment:
      <<: *environment
      SHADERSERVE_REQUIRE_GPU: "1"
      NVIDIA_VISIBLE_DEVICES: all

  amd:
    <<: *mesa-server
    profiles: [amd]
    environment:
      <<: *environment
      SHADERSERVE_REQUIRE_GPU: "1"
      VK_LOADER_DRIVERS_SELECT: radeon*,lvp*

  intel:
    <<: *mesa-server
    profiles: [intel]
    environment:
      <<: *environment
      SHADERSERVE_REQUIRE_GPU: "1"
      VK_LOADER_DRIVERS_SELECT: intel*,lvp*

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    depends_on: [prometheus]
    ports:
      - 127.0.0.1:3000:3000
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/shaderserve.json
    volumes:
      - ./deploy/monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/shaderserve.yml:ro
      - ./deploy/monitoring/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/shaderserve.yml:ro
      - ./deploy/monitoring/dashboard.json:/etc/grafana/dashboards/shaderserve.json:ro

volumes:
  cache:
