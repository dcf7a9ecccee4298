apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fraud-stream
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fraud-stream}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
