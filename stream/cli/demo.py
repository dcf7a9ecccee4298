"""`fraud-stream demo`."""

import contextlib
import os
import signal
import sys
import tempfile
import uuid
from pathlib import Path

import click

from stream.errors import InputError
from stream.local.broker import Broker, free_port
from stream.settings import ENVIRONMENT_PREFIX, Duration, load_settings

_PLAIN_SECONDS = 60.0
_TOPICS = ("transactions", "labels", "scores", "alerts", "dead_letters")


@click.command()
@click.option(
    "--duration",
    help="Stop after this long, such as 30 or 2m. [default: Ctrl-C, or 60s without a terminal]",
)
@click.option(
    "--brokers",
    help="Use this Kafka instead of starting one. The demo makes topics of its own there.",
)
@click.option(
    "--traffic-only",
    is_flag=True,
    help="Start nothing: feed the pipeline that the settings point to.",
)
@click.option("--seed", default=0, help="Of the simulated traffic.")
def demo(duration: str | None, brokers: str | None, traffic_only: bool, seed: int) -> None:
    """Watch it score simulated traffic, on a Kafka of its own."""
    try:
        seconds = (
            Duration.parse(f"{duration}s" if duration[-1:].isdigit() else duration)
            if duration
            else None
        )
    except ValueError as error:
        raise InputError(f"duration: {error}") from None
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        from stream.local.demo import showing

        if traffic_only:
            showing.feed_only(
                load_settings(None, **{"brokers": brokers} if brokers else {}), seed, seconds
            )
            return
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fraud-stream-demo-")))
        values = {"data_dir": str(folder / "data"), "http_port": _http_port()}
        if brokers:  # Simulated frauds must never mix with a team's real topics.
            name = f"demo-{uuid.uuid4().hex[:6]}"
            values |= {f"{topic}_topic": f"{name}-{topic.replace('_', '-')}" for topic in _TOPICS}
            values |= {"name": name, "brokers": brokers}
        else:
            click.echo("Starting Kafka. The first time, this downloads about 45 MB.")
            values["brokers"] = stack.enter_context(
                Broker(folder / "kafka", free_port(9092))
            ).address
        showing.show(
            values, folder, seed, seconds or (None if sys.stdout.isatty() else _PLAIN_SECONDS)
        )


def _http_port() -> str:
    return os.environ.get(f"{ENVIRONMENT_PREFIX}HTTP_PORT") or str(free_port(8066))
