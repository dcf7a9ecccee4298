"""Traffic at a steady rate, sent and read back by one thread that mostly sleeps."""

import gc
import time
from collections.abc import Iterator
from itertools import islice

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Consumer, Message

from benchmarks.speed.deployment import PATIENCE, Deployment
from benchmarks.speed.figures import Figures

TICK = 0.005  # Seconds between sends.
_LAST_ANSWERS = 0.1  # Seconds between looks at whether everything has been answered.


def paced(
    deployment: Deployment, messages: pl.DataFrame, rate: int, reader: Consumer
) -> Iterator[tuple[float, int, Message | None]]:
    """Send `messages` at `rate`, and go on reading for as long as the caller asks.

    Yields the seconds since the start and the number sent: with each record as soon as it is read,
    and with None at each tick.
    """
    producer, topic = deployment.producer, deployment.topic("transactions")
    rows, step = messages.iter_rows(buffer_size=250), round(rate * TICK)
    producer.list_topics(topic, timeout=30)
    gc.disable()  # A collection here would be counted against the pipeline.
    try:
        began = time.monotonic()
        for tick in range(1, int((len(messages) / rate + PATIENCE) / TICK)):
            for value, key, partition in islice(rows, step):
                producer.produce(topic, value, key, partition)
            producer.poll(0)
            deployment.check()
            sent = min(tick * step, len(messages))
            yield time.monotonic() - began, sent, None
            while record := reader.poll(_whole_milliseconds(began + tick * TICK)):
                yield time.monotonic() - began, sent, record
            time.sleep(max(began + tick * TICK - time.monotonic(), 0))
        raise RuntimeError("the pipeline stopped answering")
    finally:
        gc.enable()


def delays(deployment: Deployment, messages: pl.DataFrame, rate: int, kind: str) -> np.ndarray:
    """Milliseconds from each send until its record, if any, has been read from `kind`.

    A delay counts from when the send was due, so a generator that falls behind hides nothing.
    """
    reader, read, look_at = deployment.reader(kind), [], 0.0
    scores, before = deployment.count("scores") + len(messages), deployment.count(kind)
    for now, sent, record in paced(deployment, messages, rate, reader):
        if record:
            read.append((now, record.value()))
        elif sent == len(messages) and now > max(look_at, sent / rate + _LAST_ANSWERS):
            if deployment.count("scores") >= scores and deployment.count(kind) <= before + len(
                read
            ):
                break
            look_at = now + _LAST_ANSWERS
    reader.unassign()
    first, step = _number(messages["value"][0]), round(rate * TICK)
    return 1e3 * np.array([at - (_number(value) - first) // step * TICK for at, value in read])


def percentiles(delays: np.ndarray) -> Figures:
    if not delays.size:
        return {"Samples": 0}
    p50, p99 = np.percentile(delays, [50, 99])
    return {"p50, ms": p50, "p99, ms": p99, "Longest, ms": delays.max(), "Samples": delays.size}


def _whole_milliseconds(deadline: float) -> float:
    """The wait until then, rounded down to what librdkafka can time."""
    return max(int(1e3 * (deadline - time.monotonic())), 0) / 1e3


def _number(message: bytes) -> int:
    return int(msgspec.json.decode(message)["transaction_id"].removeprefix("t-"))
