"""A streaming fraud scorer: Kafka in, calibrated and explained alerts out."""
