"""`fraud-stream run`."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import click

from stream.cli.options import with_settings
from stream.errors import FraudStreamError
from stream.local import children
from stream.settings import Settings

_SOCKET = "FRAUD_STREAM_COMPANION_SOCKET"  # Set for the learner that a whole pipeline starts.


@click.command()
@click.option(
    "--role",
    type=click.Choice(["all", "scorer", "learner"]),
    default="all",
    help="Run one side only. A scorer includes intake.",
)
@with_settings("kafka", "start", "worker", "archive", "input", "policy", "model")
def run(settings: Settings, role: str) -> None:
    """Run the pipeline, creating the topics that are missing."""
    from stream.runtime.worker import Worker

    if role != "all":
        socket = os.environ.get(_SOCKET)
        Worker(settings, role).run(socket=Path(socket) if socket else None)
    worker = Worker(settings, "scorer")
    learner = _Learner(worker.fail)
    worker.run(companion=learner.socket, on_checked=learner.start, on_exit=learner.stop)


class _Learner:
    """In a process of its own, so that a refit never delays a score."""

    def __init__(self, on_death: Callable[[Exception], None]) -> None:
        self._on_death = on_death
        self.socket = Path(tempfile.mkdtemp(prefix="fraud-stream-"), "learner")
        self._process: subprocess.Popen | None = None
        self._stopping = False

    def start(self) -> None:
        command = [sys.executable, "-m", "stream", *sys.argv[1:], "--role", "learner"]
        self._process = children.spawn(command, env=os.environ | {_SOCKET: str(self.socket)})
        threading.Thread(target=self._watch, args=[self._process], daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        if self._process:
            children.stop(self._process, grace=10)
        shutil.rmtree(self.socket.parent, ignore_errors=True)

    def _watch(self, process: subprocess.Popen) -> None:
        status = process.wait()
        if not self._stopping:
            self._on_death(
                FraudStreamError(f"the learner ended with status {status}, so the scorer stops too")
            )
