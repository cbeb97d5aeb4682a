services:
  shaderserve:
    build: .
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      # Inside the container it listens on every address, but the port is published on loopback only.
      SHADERSERVE_ALLOW_SENT_MODELS: "1"
      SHADERSERVE_ALLOWED_HOSTS: localhost,127.0.0.1,shaderserve
    volumes:
      - ./models:/models:ro
