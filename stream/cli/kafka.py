"""`fraud-stream kafka`: a local broker to try things against."""

import contextlib
import signal
import tempfile
import time
from pathlib import Path

import click

from stream.errors import ClusterError
from stream.local.broker import Broker


@click.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=9092,
    show_default=True,
    help="The port that clients connect to.",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the data here between runs. [default: a temporary folder, removed at the end]",
)
def kafka(port: int, directory: Path | None) -> None:
    """Run a single-node Apache Kafka on loopback, until Ctrl-C.

    The first start downloads Kafka (about 45 MB) into your cache folder.
    """
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if directory is None:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))
        broker = stack.enter_context(Broker(directory, port))
        click.echo(f"Kafka is ready at {broker.address}. Ctrl-C stops it.")
        # It polls, because `wait` is not interrupted by a signal that goes to another thread.
        while broker.process.poll() is None:
            time.sleep(0.2)
        raise ClusterError(f"The local Kafka stopped by itself: {broker.last_error()}.")
