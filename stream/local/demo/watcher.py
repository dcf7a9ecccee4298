"""Watching a running pipeline from outside, as the demo does."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from stream.events.messages import Alert
from stream.records.control import ModelRecord, Refit, Verdict
from stream.records.envelope import unpack
from stream.runtime.kafka.connection import follow
from stream.runtime.kafka.topics import Topics
from stream.runtime.metrics import PREFIX
from stream.settings import Settings


async def follow_alerts(settings: Settings, start: str) -> AsyncIterator[Alert]:
    async for value in follow(settings, settings.alerts_topic, start):
        try:
            alert = msgspec.json.decode(value, type=Alert)
        except ValueError:  # Anyone may write to the demo's topics.
            continue
        yield alert


class Watcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics(settings)
        self.url = f"http://{settings.http_host}:{settings.http_port}"
        self.alerts: deque[Alert] = deque(maxlen=8)
        self.verdicts: list[Verdict] = []
        self.figures: dict[str, float] = {}  # Each metric, summed over its labels.

    async def is_ready(self) -> bool:
        return await self._get("/readyz") is not None

    async def scrape(self) -> None:
        if text := await self._get("/metrics"):
            self.figures = {}
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    name = sample.name.removeprefix(PREFIX)
                    self.figures[name] = self.figures.get(name, 0.0) + sample.value

    async def listen(self, on_alert: Callable[[Alert], None]) -> None:
        await asyncio.gather(self._listen_to_alerts(on_alert), self._listen_to_models())

    async def _listen_to_alerts(self, on_alert: Callable[[Alert], None]) -> None:
        async for alert in follow_alerts(self._settings, "earliest"):
            self.alerts.appendleft(alert)
            on_alert(alert)

    async def _listen_to_models(self) -> None:
        async for value in follow(self._settings, self._topics.models):
            record = unpack(value, ModelRecord)
            if isinstance(record, Refit):
                self.verdicts.append(record.verdict)

    async def _get(self, path: str) -> str | None:
        try:
            async with aiohttp.request("GET", self.url + path) as response:
                return await response.text() if response.ok else None
        except aiohttp.ClientError:
            return None
