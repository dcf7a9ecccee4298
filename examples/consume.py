"""Print each alert with its decision, its rules and its reasons, until Ctrl-C."""

import json
import os

from confluent_kafka import Consumer, KafkaException

brokers = os.getenv("FRAUD_STREAM_BROKERS", "127.0.0.1:9092")
consumer = Consumer(
    {"bootstrap.servers": brokers, "group.id": "analysts", "auto.offset.reset": "earliest"}
)
consumer.subscribe([os.getenv("FRAUD_STREAM_ALERTS_TOPIC", "alerts")])
try:
    while True:
        for record in consumer.consume(100, timeout=0.5):
            if record.error():
                raise KafkaException(record.error())
            alert = json.loads(record.value())
            why = "; ".join(alert["rules"] + [reason["text"] for reason in alert["reasons"]])
            score = f"{alert['fraud_probability']:.1%} {alert['decision']}"
            print(f"{alert['transaction_id']} {score}: {why}", flush=True)
except KeyboardInterrupt:
    consumer.close()
