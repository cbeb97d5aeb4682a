global:
  scrape_interval: 5s
scrape_configs:
  - job_name: shaderserve
    static_configs:
      - targets: [shaderserve:8000]
