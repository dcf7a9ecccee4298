"""From producing a label to reading a score that it has changed.

A new client's fitted intensity is zero until its first fraud is known. So each of some new clients
has a fraud reported, and then pays again and again until its intensity probability leaves zero.
"""

import json
from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.speed.deployment import PATIENCE, Bench, Deployment
from benchmarks.speed.figures import Table
from benchmarks.speed.load import paced, percentiles
from benchmarks.speed.workload import backlog, warm_scorers

LABELS, RATE = 200, 1_000
_BETWEEN_LABELS, _BETWEEN_PAYMENTS, _LONGEST = 0.1, 0.05, 30  # Seconds
_WARM_UP = 5_000
_PAST = (("first", 0), ("fraud", _WARM_UP // 2))  # Two payments, and when in the warm-up they fall.
_NOTE = (
    f"Under {RATE:,} transactions a second, with the homogeneous intensity. A figure may be up to "
    f"{_BETWEEN_PAYMENTS * 1e3:.0f} ms too long, which is the time between a client's payments."
)


def labels(bench: Bench) -> Iterator[Table]:
    """From a label to a changed score."""
    table, count = Table("Label to changed score", _NOTE), max(bench.scaled(LABELS), 10)
    messages = backlog(_WARM_UP + int(RATE * (count * _BETWEEN_LABELS + 2 * _LONGEST)))
    for _ in range(bench.runs):
        with bench.deployment(warm_scorers(), intensity="homogeneous") as deployment:
            for worker in [deployment.start("scorer"), deployment.start("learner")]:
                worker.ready(PATIENCE)
            clients = [f"probe-{number}" for number in range(count + 1)]
            payments = [
                _payment(c, name, messages["value"][at]) for name, at in _PAST for c in clients
            ]
            deployment.produce("transactions", payments, key="client_id")
            deployment.send("transactions", messages[:_WARM_UP])
            deployment.wait_for_scores(len(payments) + _WARM_UP)
            deployment.wait_for_learner()
            # The first label loads the learner's kernels, and is not counted.
            _delays(deployment, clients[:1], messages.slice(_WARM_UP, RATE * _LONGEST))
            found = _delays(deployment, clients[1:], messages[_WARM_UP + RATE * _LONGEST :])
        table.add("Fraud label", percentiles(found))
    yield table


def _delays(deployment: Deployment, clients: list[str], messages: pl.DataFrame) -> np.ndarray:
    produce, reader = deployment.producer.produce, deployment.reader("scores")
    unlabelled, labelled_at, found, pay_at = clients.copy(), {}, [], 0.0
    for now, sent, record in paced(deployment, messages, RATE, reader):
        if record:
            client = record.key().decode()
            if client in labelled_at and json.loads(record.value())["intensity_probability"] > 0:
                found.append(1e3 * (now - labelled_at.pop(client)))
            continue
        if len(found) == len(clients):
            break
        latest = messages["value"][sent - 1]  # Its time is the present.
        if unlabelled and now >= (len(clients) - len(unlabelled)) * _BETWEEN_LABELS:
            labelled_at[client := unlabelled.pop()] = now
            label = {"transaction_id": f"{client}/fraud", "outcome": "fraud"}
            label["timestamp"] = json.loads(latest)["timestamp"]
            produce(deployment.topic("labels"), json.dumps(label))
        if now >= pay_at:
            pay_at = now + _BETWEEN_PAYMENTS
            for client, since in labelled_at.items():
                if now - since > _LONGEST:
                    raise RuntimeError(f"a label changed no score within {_LONGEST} s")
                payment = _payment(client, f"{now:.6f}", latest)
                produce(deployment.topic("transactions"), json.dumps(payment), client)
    reader.unassign()
    return np.array(found)


def _payment(client: str, name: str, like: bytes) -> dict[str, object]:
    return json.loads(like) | {"transaction_id": f"{client}/{name}", "client_id": client}
