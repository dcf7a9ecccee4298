apiVersion: 1
providers:
  - name: fraud-stream
    type: file
    options:
      path: /etc/grafana/dashboards
