"""Stock Faust: an agent on raw bytes under uvloop, with each client's state in a table."""

import asyncio
import time

import faust
import uvloop

from benchmarks.speed.engines.job import Job, Kernel, mock_score, parse
from stream.settings import Settings


async def main(job: Job) -> None:
    shards = Settings().shard_count
    app = faust.App(
        job.name,
        broker=f"kafka://{job.brokers}",
        datadir=job.directory,
        web_enabled=False,
        web_bind="127.0.0.1",
        key_serializer="raw",
        value_serializer="raw",
        topic_partitions=shards,
        topic_disable_leader=True,
        broker_max_poll_records=2_000,
        stream_buffer_maxsize=16_384,
        stream_recovery_delay=0,
        producer_linger=0.1,
        producer_max_batch_size=768 * 1024,
    )
    table = app.Table("clients", key_type=bytes, value_type=bytes)
    kernels, scores = [Kernel(job, shard) for shard in range(shards)], job.topic("scores")

    @app.agent(app.topic(job.topic("transactions")))
    async def score(stream: faust.Stream) -> None:
        send = app.producer.send  # Skips the channel's serializers and sensors.
        async for event in stream.events():
            key, shard = event.key, event.message.partition
            if job.scoring:
                for topic, _, values in kernels[shard].process([event.value], time.time()):
                    await send(topic, key, values[0], shard, None, None)
                table[key] = kernels[shard].changed()
            else:
                count = int(table.get(key, 0)) + 1
                table[key] = b"%d" % count
                await send(scores, key, mock_score(parse(event.value), count), shard, None, None)

    await app.start()
    app.sensors.remove(app.monitor)  # Its statistics cost time for every event.
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(Job.begin()))
