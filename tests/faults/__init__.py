"""Seeded faults under load on real Kafka, checked against an independent count."""
