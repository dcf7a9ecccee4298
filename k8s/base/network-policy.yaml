apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fraud-stream
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fraud-stream}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: # Prometheus
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: http, protocol: TCP}
  egress:
    - ports: # DNS
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports: # Kafka's usual ports. Add `to:` for your brokers.
        - {port: 9092, endPort: 9098, protocol: TCP}
