"""The faults. Each strikes a target that has recovered from the last, and leaves it starting."""

import json
import random
import shutil
import signal
import time
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_END, TopicPartition

from tests.pipeline import eventually

SESSION = 6  # Seconds


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Lane:
    """Faults of one kind of target, one after another. Lanes run side by side."""

    role: str
    kinds: tuple[str, ...]

    def __init__(self, supervisor, brokers, seed):
        self.supervisor, self.brokers = supervisor, brokers
        self.random = random.Random(f"{self.role} {seed}")

    def schedule(self, count):
        """Every kind comes once before any comes again."""
        rounds = range(count // len(self.kinds) + 1)
        kinds = [kind for _ in rounds for kind in self.random.sample(self.kinds, len(self.kinds))]
        return kinds[:count]


class WorkerLane(Lane):
    def strike(self, kind):
        slot = self.random.choice(self.supervisor.slots(self.role))
        slot.ready()
        time.sleep(self.random.uniform(0.5, 3))
        getattr(self, kind)(slot)

    def kill(self, slot):
        with slot.lock:
            slot.worker.kill()
            slot.start()

    def terminate(self, slot):
        with slot.lock:
            self.supervisor.stop(slot)
            slot.start()

    def freeze(self, slot):
        with frozen(slot.worker.process):
            time.sleep(SESSION + self.random.uniform(1, 5))


class Scorers(WorkerLane):
    role = "scorer"
    kinds = ("kill", "kill_in_snapshot", "kill_in_recovery", "freeze", "terminate", "rescale")

    def kill_in_snapshot(self, slot):
        """As soon as the first chunk of one of its snapshots is in Kafka."""
        pipeline, deadline = self.supervisor.pipeline, time.monotonic() + 15
        shards = [n for n in range(4) if slot.worker.metric("model_info", shard=str(n))]
        with closing(pipeline.consumer()) as consumer:
            topic = pipeline.topic("snapshots")
            consumer.assign([TopicPartition(topic, shard, OFFSET_END) for shard in shards])
            while time.monotonic() < deadline:
                chunk = consumer.poll(0.1)
                if chunk and not chunk.error() and json.loads(chunk.key())[-1] == 0:
                    break
            self.kill(slot)

    def kill_in_recovery(self, slot):
        """And its successor too, once that has begun to restore shards."""
        self.kill(slot)
        eventually(lambda: "state at" in slot.worker.log.read_text(), 240)
        self.kill(slot)

    def rescale(self, _):
        """From one to three, or back."""
        if others := self.supervisor.slots(self.role)[1:]:
            for slot in others:
                slot.ready()
                self.supervisor.retire(slot)
        else:
            for _ in range(2):
                self.supervisor.add(self.role)


class Learners(WorkerLane):
    role = "learner"
    kinds = ("kill", "freeze", "terminate", "double", "delete_disk")

    def double(self, first):
        """A second takes over from a frozen first, which wakes believing that it is in charge."""
        second = self.supervisor.add(self.role)
        second.ready()
        with frozen(first.worker.process):
            eventually(lambda: "Learning as" in second.worker.log.read_text(), 240)
        time.sleep(self.random.uniform(1, 4))
        self.supervisor.retire(retired := self.random.choice([first, second]))
        shutil.rmtree(retired.settings["data_dir"])

    def delete_disk(self, slot):
        with slot.lock:
            slot.worker.kill()
            shutil.rmtree(slot.settings["data_dir"])
            slot.start()


class Brokers(Lane):
    role = "broker"
    kinds = ("kill", "restart", "freeze")

    def schedule(self, count):
        return ["outage" if n % 10 == 4 else k for n, k in enumerate(super().schedule(count))]

    def strike(self, kind):
        for role in ("scorer", "learner"):
            eventually(lambda role=role: self._any_ready(role), 240)
        time.sleep(self.random.uniform(5, 20))
        getattr(self, kind)(self.random.choice(self.brokers))

    def kill(self, broker):
        broker.stop(grace=0)
        if len(self.brokers) > 1:  # The others must carry the load.
            time.sleep(20)
        broker.start()

    def restart(self, broker):
        broker.stop()
        broker.start()

    def freeze(self, broker):
        with frozen(broker.process):
            time.sleep(SESSION + self.random.uniform(1, 5))

    def outage(self, broker):
        with frozen(broker.process):
            time.sleep(60)

    def _any_ready(self, role):
        return any(slot.worker.get("/readyz")[0] == 200 for slot in self.supervisor.slots(role))
