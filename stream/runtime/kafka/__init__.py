"""Talking to Kafka: connections, topics and acknowledged writes."""
