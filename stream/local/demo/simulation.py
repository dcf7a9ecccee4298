"""The demo's traffic, sent at a steady pace."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import polars as pl

from stream.offline.simulator import Scenario, traffic
from stream.runtime.feed import Feed
from stream.runtime.kafka.sender import Sender
from stream.settings import Settings

_SLICES_PER_DAY = 10


def scenario(seed: int) -> Scenario:
    """It starts long ago, since a simulated day takes a second and future times are refused."""
    start = datetime(datetime.now(UTC).year - 25, 1, 1, tzinfo=UTC)
    return Scenario(
        seed=seed, clients=2_000, merchants=200, start=start, label_delay_days=(1, 4), shift_day=25
    )


async def play(
    scenario: Scenario, settings: Settings, seconds_per_day: float
) -> AsyncIterator[int]:
    """Yields the day's number after each slice of it is sent, until the present is reached."""
    async with Sender(settings) as sender:
        feed = Feed(settings, sender)
        due = time.monotonic()
        for day, frame in enumerate(traffic(scenario)):
            if scenario.start + timedelta(days=day + 1) > datetime.now(UTC):
                return
            for part in frame.iter_slices(frame.height // _SLICES_PER_DAY + 1):
                await feed.send(part.with_columns(currency=pl.lit("CHF")))
                yield day
                due = max(due + seconds_per_day / _SLICES_PER_DAY, time.monotonic())
                await asyncio.sleep(due - time.monotonic())
