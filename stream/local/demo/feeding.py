"""The demo's traffic for a pipeline that is already running, whose metrics may be out of reach."""

import asyncio

import click

from stream.errors import ClusterError
from stream.local.demo import progress
from stream.local.demo.simulation import Simulation
from stream.local.demo.tasks import run_until_first_ends
from stream.local.demo.watcher import follow_alerts
from stream.runtime.kafka.connection import end_offsets
from stream.runtime.kafka.jobs import on_kafka
from stream.runtime.kafka.topics import Topics
from stream.settings import Settings

_SECONDS_BETWEEN_LINES = 2


def run(settings: Settings, seed: int, seconds: float | None) -> None:
    simulation = Simulation(seed)
    has_alerts_topic = asyncio.Event()

    async def count_alerts() -> None:
        await _wait_for_alerts_topic(settings)
        has_alerts_topic.set()
        async for alert in follow_alerts(settings, "latest"):
            simulation.count(alert)

    async def print_lines() -> None:
        act_lines = progress.ActLines(simulation)
        while not simulation.is_live:
            click.echo(progress.phase(simulation))
            await asyncio.sleep(_SECONDS_BETWEEN_LINES)
        click.echo(progress.phase(simulation))
        while True:
            for line in act_lines.new(with_counts=has_alerts_topic.is_set()):
                click.echo(line)
            await asyncio.sleep(_SECONDS_BETWEEN_LINES)

    async def job() -> None:
        await Topics(settings).prepare_inputs()
        click.echo(f"Sending simulated traffic to {settings.brokers}.")
        await run_until_first_ends(
            simulation.play(settings), count_alerts(), print_lines(), seconds=seconds
        )

    on_kafka(settings, job)


async def _wait_for_alerts_topic(settings: Settings) -> None:
    """The traffic may start before the pipeline does, or lack the right to read its alerts."""
    has_said_so = False
    while True:
        try:
            await end_offsets(settings, settings.alerts_topic)
        except ClusterError as error:
            if not has_said_so:
                click.echo(f"Alerts are not counted yet: {error}.")
            has_said_so = True
            await asyncio.sleep(1)
        else:
            return
