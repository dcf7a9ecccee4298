"""The pipeline on Kafka: Faust agents, transport, checkpoints, metrics."""
