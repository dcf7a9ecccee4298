"""The learner's stage: features and labels in, risk and models out.

One instance has every partition. It says nothing until it has read all that was there when it
took over, so a rebuild never sets the scorers back.
"""

import asyncio
import logging
import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from aiokafka import TopicPartition

from stream.errors import ClusterError, InputError
from stream.events.decoding import LabelDecoder
from stream.events.extraction import dead_letter
from stream.events.messages import OUTCOMES, DeadLetter
from stream.events.values import Refusal
from stream.learning.clock import Clock
from stream.learning.learner import Learner
from stream.learning.refit import RefitJob
from stream.records.control import Claim, Deployment, ModelRecord, Pin, Refit, Verdict
from stream.records.envelope import pack, unpack
from stream.records.scored import FeatureRecord, Labels, Scored
from stream.runtime import metrics
from stream.runtime.kafka.connection import place_of
from stream.runtime.kafka.sender import Sender
from stream.runtime.registry import key_of
from stream.runtime.stages.decoders import Decoders
from stream.runtime.stages.learner_gauges import measure
from stream.runtime.stages.stage import Fetched, Stage, arrival_times
from stream.scoring.model import load_model
from stream.settings import Settings

log = logging.getLogger(__name__)
_SAVE_INTERVAL = 2.0
_UNMATCHED = Refusal("unmatched_label", "transaction_id: no such transaction came")


class LearnerStage(Stage):
    name = "learner"
    tick = 0.1
    checkpoint_interval = 0.25
    patience = 900.0
    alone = True

    def __init__(self, settings: Settings, deployment: Deployment, sender: Sender) -> None:
        settings = settings.replace(attributes=settings.attributes or deployment.attributes)
        super().__init__(settings, deployment, sender)
        self._learner = Learner(settings.data_dir, settings)
        progress = self._learner.progress
        if progress.deployment not in (0, deployment.created):
            raise InputError(
                f"{settings.data_dir} belongs to another deployment or another Kafka; "
                "delete it, or give a different --data-dir"
            )
        progress.deployment = deployment.created
        self._decoders, self._clock = Decoders(settings, LabelDecoder), Clock()
        self._next: dict[TopicPartition, int] = {}
        self._ends: dict[TopicPartition, int] = {}  # As they were at the takeover.
        self._committed: dict[TopicPartition, int] = {}
        self._speaking, self._unsaved = False, False
        self._refit: asyncio.Task | None = None
        self._saved_at = self._measure_at = 0.0
        self.expect_causes()
        for counter in (metrics.RECORDS, metrics.RISK_UPDATES, metrics.REFIT_TIME):
            counter.labels(self.name)
        for outcome in (*OUTCOMES, "repeated"):
            metrics.LABELS.labels(self.name, outcome)
        for verdict in ("promoted", "rejected"):
            metrics.REFITS.labels(self.name, verdict)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.topics.features, self.topics.labels, self.topics.models

    async def assign(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        self._speaking, self._next = False, {}
        for gauge in metrics.LEARNER_GAUGES:
            gauge.clear()
        if not partitions:
            log.info("Standing by for another learner")
            return {}
        consumer, saved = self.consumer, self._learner.progress.offsets
        marks, self._ends = (
            await consumer.committed_offsets(partitions),
            await consumer.end_offsets(partitions),
        )
        firsts = await consumer.beginning_offsets(partitions)
        self._committed = {p: marks[p].offset if p in marks else 0 for p in partitions}
        for partition in partitions:
            offset = saved.get(_name(partition), -1)
            # Reading again is harmless, so do so whenever the topic may have been re-created.
            if (
                partition.topic == self.topics.models
                or partition not in marks
                or offset > self._ends[partition]
            ):
                offset = -1
            if 0 <= offset < firsts[partition]:
                raise ClusterError(
                    f"retention removed records of {partition.topic!r} that this learner had not "
                    f"read; delete {self.settings.data_dir} to rebuild from what is left"
                )
            self._next[partition] = max(offset, firsts[partition])
        return self._next.copy()

    async def process(self, fetch: dict[TopicPartition, Fetched]) -> None:
        await self.refuse(await asyncio.to_thread(self._take, fetch))

    async def checkpoint(self, *, last: bool) -> None:
        async with self.lock:
            if not self._next:
                return
            if not last and (self._speaking or await self._take_over()):
                await self._speak()
            if not (last or (self._unsaved and time.monotonic() - self._saved_at > _SAVE_INTERVAL)):
                return
            # Acknowledgements first, then the archive with its offsets, then the group's offsets.
            await self.sender.wait_for_acknowledgements()
            await asyncio.to_thread(self._learner.save, sweep=self._refit is None)
            self._saved_at, self._unsaved = time.monotonic(), False
            await self._commit()

    def _take(self, fetch: dict[TopicPartition, Fetched]) -> list[DeadLetter]:
        letters = []
        for partition, (records, end) in sorted(
            fetch.items(), key=lambda f: f[0].topic == self.topics.labels
        ):
            if partition.topic == self.topics.labels:
                letters += self._take_labels(partition, records)
            else:
                for record in records:
                    self._take_internal(partition, record)
            self._next[partition] = self._learner.progress.offsets[_name(partition)] = end
        self._unsaved = True
        return letters

    def _take_internal(self, partition: TopicPartition, record: Any) -> None:
        said = unpack(record.value, FeatureRecord | ModelRecord, place_of(record, partition))
        if isinstance(said, Scored) and self._learner.add_scored(said):
            self._clock.hear(partition, said.rows["time"], time.monotonic())
        elif isinstance(said, Labels):
            self._learner.add_labels(said.rows)
        elif isinstance(said, Refit | Pin):
            self._learner.follow(said)

    def _take_labels(self, partition: TopicPartition, records: list[Any]) -> list[DeadLetter]:
        """Labels before the committed offset were counted and refused by an earlier learner."""
        old = sum(record.offset < self._committed[partition] for record in records)
        self._add_labels(partition, records[:old])
        letters, news = self._add_labels(partition, records[old:])
        metrics.RECORDS.labels(self.name).inc(len(records) - old)
        for outcome, count in news.items():
            metrics.LABELS.labels(self.name, outcome).inc(count)
        return letters

    def _add_labels(
        self, partition: TopicPartition, records: list[Any]
    ) -> tuple[list[DeadLetter], Counter]:
        def letter(among: list[Any], row: int, refusal: Refusal = _UNMATCHED) -> DeadLetter:
            (topic, number), record = partition, among[row]
            return dead_letter(refusal, topic, number, record.offset, record.value)

        letters, news = [], Counter[str]()
        for _, run, decoder in self._decoders.runs(records) if records else ():
            labels, refused = decoder.decode([record.value for record in run], arrival_times(run))
            letters += [letter(run, row, refusal) for row, refusal in sorted(refused.items())]
            good = [record for row, record in enumerate(run) if row not in refused]
            labels = np.delete(labels, list(refused))
            news += self._learner.add_labels(labels, time.time(), partial(letter, good))
            self._clock.hear(partition, labels["time"])
        return letters, news

    async def _take_over(self) -> bool:
        """The claim's offset outranks every earlier learner. The commit after it fails for one
        that has been replaced, so no learner speaks under a claim later than its successor's."""
        if {p.topic for p in self._next} != set(self.inputs):  # A broker is still starting.
            return False
        if any(self._next[partition] < end for partition, end in self._ends.items()):
            return False
        epoch = await self.sender.send_one(self.topics.models, key_of(Claim()), pack(Claim()))
        if await self._commit():
            self._learner.take_over(epoch)
            self._speaking, self._measure_at = True, 0.0
            log.info(
                "Learning as epoch %d, with %d transactions archived",
                epoch,
                self._learner.archive.end,
            )
        return self._speaking

    async def _speak(self) -> None:
        learner, wall_time = self._learner, time.monotonic()
        behind = [
            p for p in self._next if p.topic != self.topics.models and self.consumer.backlog(p)
        ]
        # A rebuilt learner's clock must not start before what its predecessor had reached.
        now = max(
            self._clock.now(behind, wall_time), load_model(learner.active_model.champion).as_of
        )
        risks = await asyncio.to_thread(learner.advance, now)
        await self.sender.send(self.topics.risk, 0, [pack(risk, compress=True) for risk in risks])
        metrics.RISK_UPDATES.labels(self.name).inc(sum(risk.rows.size for risk in risks))

        if self._refit and self._refit.done():
            finished, self._refit = self._refit.result(), None
            await self._conclude(*finished)
        if not self._refit and (job := await asyncio.to_thread(learner.refit_if_due)):
            self._refit = asyncio.create_task(asyncio.to_thread(self._run, job))

        if wall_time > self._measure_at:
            # A label is given up only when both clocks agree, since either can race ahead.
            wait = self.settings.label_wait
            letters = learner.cases.give_up(learner.clock - wait, time.time() - wait)
            self._unsaved |= bool(letters)
            await self.refuse(letters)
            cost = await asyncio.to_thread(measure, learner, self.name)
            self._measure_at = wall_time + max(1.0, 50 * cost)

    async def _conclude(self, verdict: Verdict, model: bytes | None) -> None:
        if verdict.champion != load_model(self._learner.active_model.champion).name:
            log.info("Challenger %s dropped: another learner has promoted since", verdict.model)
            return
        refit = self._learner.conclude(verdict, model)
        await self.sender.send_one(self.topics.models, key_of(refit), pack(refit))
        outcome = "promoted" if model else "rejected"
        metrics.REFITS.labels(self.name, outcome).inc()
        log.info("Challenger %s %s: %s", verdict.model, outcome, verdict.reason)
        self._unsaved = True

    def _run(self, job: RefitJob) -> Any:
        with metrics.REFIT_TIME.labels(self.name).time():
            return job.run()

    async def _commit(self) -> bool:
        """Never backwards: the offsets show the lag, and how far dead letters have been sent."""
        await self.sender.wait_for_acknowledgements()
        return await self.commit(
            {
                p: min(max(at, self._committed[p]), max(at, self._ends[p]))
                for p, at in self._next.items()
            }
        )


def _name(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"
