"""Quix Streams: raw bytes, with each client's state in RocksDB and its changelog."""

import time

from quixstreams import Application, State, message_context
from quixstreams.models.serializers import SerializationContext, Serializer

from benchmarks.speed.engines.job import CONSUMER, PRODUCER, Job, Kernel, Run, mock_score, parse
from stream.settings import Settings


class OnlyValue(Serializer):
    def __call__(self, value: Run, ctx: SerializationContext) -> bytes:
        return value[2][0]


def main(job: Job) -> None:
    app = Application(
        job.brokers,
        consumer_group=job.name,
        auto_offset_reset="earliest",
        commit_interval=5.0,
        state_dir=f"{job.directory}/state",
        consumer_extra_config=CONSUMER,
        producer_extra_config=PRODUCER,
        broker_availability_timeout=0,  # Two checks fewer for each event.
        loglevel="WARNING",
    )
    kernels = [Kernel(job, shard) for shard in range(Settings().shard_count)]

    def score(value: bytes, state: State) -> list[Run]:
        kernel = kernels[message_context().partition]
        runs = kernel.process([value], time.time())
        state.set_bytes("client", kernel.changed())
        return runs

    def count(value: bytes, state: State) -> bytes:
        state.set("count", seen := state.get("count", 0) + 1)
        return mock_score(parse(value), seen)

    frame = app.dataframe(app.topic(job.topic("transactions"), value_deserializer="bytes"))
    if job.scoring:
        names = map(job.topic, ("scores", "features", "alerts"))
        topics = {name: app.topic(name, value_serializer=OnlyValue()) for name in names}
        frame.apply(score, stateful=True, expand=True).to_topic(lambda run, *_: topics[run[0]])
    else:
        scores = app.topic(job.topic("scores"), value_serializer="bytes")
        frame.apply(count, stateful=True).to_topic(scores)
    app.run()


if __name__ == "__main__":
    main(Job.begin())
