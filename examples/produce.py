"""Send a transaction, and later its label."""

import json
import os
import time

from confluent_kafka import Producer

producer = Producer({"bootstrap.servers": os.getenv("FRAUD_STREAM_BROKERS", "127.0.0.1:9092")})
transactions = os.getenv("FRAUD_STREAM_TRANSACTIONS_TOPIC", "transactions")
labels = os.getenv("FRAUD_STREAM_LABELS_TOPIC", "labels")

payment = {"transaction_id": "t-1", "client_id": "c-7", "timestamp": time.time(), "amount": 84.5}
producer.produce(transactions, json.dumps(payment), key="c-7")
producer.produce(labels, json.dumps({"transaction_id": "t-1", "outcome": "fraud"}))
if producer.flush(30):
    raise SystemExit("Kafka did not answer")
