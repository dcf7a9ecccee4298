"""Bytewax, an event at a time, through its own Kafka connectors.

State is kept by shard, which costs Bytewax less than a key for each client would.
"""

import time
from datetime import timedelta
from pathlib import Path

from bytewax import operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource, KafkaSourceMessage
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from benchmarks.speed.engines.job import CONSUMER, PRODUCER, Job, Kernel, Tally

EPOCH = timedelta(seconds=10)  # Between snapshots.


class Shard(op.StatefulBatchLogic):
    def __init__(self, job: Job, saved: bytes | None) -> None:
        self._job, self._saved = job, saved
        self._kernel: Kernel | Tally | None = None

    def kernel(self, shard: int) -> Kernel | Tally:
        """Made on first use, since Bytewax does not tell a logic its key."""
        if self._kernel is None:
            self._kernel = (Kernel if self._job.scoring else Tally)(self._job, shard, self._saved)
        return self._kernel

    def on_batch(self, values: list[KafkaSourceMessage]) -> tuple[list, bool]:
        process, now = self.kernel(values[0].partition).process, time.time()
        outputs = [
            KafkaSinkMessage(keys[0], records[0], topic)
            for message in values
            for topic, keys, records in process([message.value], now)
        ]
        return outputs, self.RETAIN

    def snapshot(self) -> bytes | None:
        return self._kernel.snapshot() if self._kernel else self._saved


def run(job: Job, flow: Dataflow) -> None:
    (folder := Path(job.directory, "recovery")).mkdir()
    init_db_dir(folder, 1)
    cli_main(flow, epoch_interval=EPOCH, recovery_config=RecoveryConfig(folder, timedelta(0)))


def main(job: Job) -> None:
    flow, topics = Dataflow("per_event"), [job.topic("transactions")]
    quiet = CONSUMER | {"log_level": 3}  # Bytewax gives these to an admin client too, which warns.
    source = KafkaSource([job.brokers], topics, add_config=quiet, batch_size=1_000)
    keyed = op.key_on("key", op.input("read", flow, source), lambda m: str(m.partition))
    scored = op.stateful_batch("score", keyed, lambda saved: Shard(job, saved))
    sink = KafkaSink([job.brokers], None, add_config=PRODUCER)
    op.output("write", op.key_rm("unkey", scored), sink)
    run(job, flow)


if __name__ == "__main__":
    main(Job.begin())
