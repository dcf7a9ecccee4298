"""How fast the pipeline is, on a real Kafka and beside other engines."""
