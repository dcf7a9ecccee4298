# KEDA asks Kafka itself. Give it the brokers' full address and, where they need a login, an
# `authenticationRef`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fraud-stream-scorer
spec:
  scaleTargetRef: {name: fraud-stream-scorer}
  minReplicaCount: 2
  maxReplicaCount: 4 # The shards.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 900} # Each change moves shards between pods.
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.default.svc:9092
        consumerGroup: fraud-stream-intake
        topic: transactions
        lagThreshold: "50000"
    - type: kafka
      metadata:
        bootstrapServers: kafka.default.svc:9092
        consumerGroup: fraud-stream-scorer
        topic: fraud-stream-log
        lagThreshold: "1000" # One of these records holds many transactions.
