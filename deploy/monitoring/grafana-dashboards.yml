apiVersion: 1
providers:
  - name: shaderserve
    type: file
    options:
      path: /etc/grafana/dashboards
