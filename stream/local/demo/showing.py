"""The demo once it has a Kafka: start the pipeline, feed it, and show what happens."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Coroutine
from pathlib import Path

import click
from rich.live import Live

from stream.errors import FraudStreamError
from stream.local import children
from stream.local.demo import simulation
from stream.local.demo.view import DemoView
from stream.local.demo.watcher import Watcher
from stream.offline.simulator import Scenario
from stream.runtime.kafka.jobs import on_kafka
from stream.runtime.kafka.topics import Topics
from stream.settings import ENVIRONMENT_PREFIX, Settings, make_settings

_SECONDS_A_DAY = 1.0
_UNWATCHED_SECONDS_A_DAY = 10.0  # Slow enough for dashboards to follow.


def feed_only(settings: Settings, seed: int, seconds: float | None) -> None:
    async def job() -> None:
        await Topics(settings).prepare_inputs()
        click.echo(f"Sending simulated traffic to {settings.brokers}.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for _ in simulation.play(
                    simulation.scenario(seed), settings, _UNWATCHED_SECONDS_A_DAY
                ):
                    pass

    on_kafka(settings, job)


def show(values: dict[str, str], folder: Path, seed: int, seconds: float | None) -> None:
    """`values` are the only settings: the user's own variables belong to their own deployment."""
    settings, scenario = make_settings(**values), simulation.scenario(seed)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(ENVIRONMENT_PREFIX)}
    environment |= {ENVIRONMENT_PREFIX + name.upper(): value for name, value in values.items()}
    click.echo(f"Kafka is at {settings.brokers}. Starting the pipeline.")
    with (log := folder / "pipeline.log").open("w") as output:
        pipeline = children.spawn(
            [sys.executable, "-m", "stream", "run"], env=environment, stderr=output
        )
    watcher = Watcher(settings)
    view = DemoView(watcher, scenario.start.timestamp(), scenario.shift_day or 0)

    async def watch_pipeline() -> None:
        while pipeline.poll() is None:
            await asyncio.sleep(0.2)
        raise FraudStreamError(
            f"the pipeline stopped: {''.join(log.read_text().splitlines()[-1:])}"
        )

    async def job() -> None:
        await _first_of(watch_pipeline(), _present(settings, scenario, watcher, view, seconds))

    try:
        with contextlib.suppress(KeyboardInterrupt):
            on_kafka(settings, job)
        click.echo(view.summary())
    finally:
        children.stop(pipeline, grace=10)


async def _present(
    settings: Settings, scenario: Scenario, watcher: Watcher, view: DemoView, seconds: float | None
) -> None:
    while not await watcher.is_ready():
        await asyncio.sleep(0.2)
    footer = (
        f"Kafka {settings.brokers}: produce to {settings.transactions_topic} and "
        f"{settings.labels_topic}, read {settings.scores_topic} and {settings.alerts_topic}. "
        f"Metrics: {watcher.url}/metrics"
    )

    async def feed() -> None:
        async for view.day in simulation.play(scenario, settings, _SECONDS_A_DAY):
            pass

    drawing = _draw(watcher, view, footer) if sys.stdout.isatty() else _print(watcher, view, footer)
    await _first_of(feed(), watcher.listen(), drawing, seconds=seconds)
    await watcher.scrape()


async def _draw(watcher: Watcher, view: DemoView, footer: str) -> None:
    with Live(auto_refresh=False) as live:
        while True:
            await watcher.scrape()
            live.update(view.screen(f"{footer}. Ctrl-C stops."), refresh=True)
            await asyncio.sleep(0.5)


async def _print(watcher: Watcher, view: DemoView, footer: str) -> None:
    click.echo(footer)
    while True:
        await watcher.scrape()
        click.echo("\n".join(view.lines()))
        await asyncio.sleep(2)


async def _first_of(*work: Coroutine, seconds: float | None = None) -> None:
    """Run until one ends or fails, or the time is up."""
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
