"""A worker process: its stages, from the first check of the cluster to the last commit.

On any error it exits at once with the cause. A restart is always safe; carrying on is not.
"""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn

import uvloop
from aiokafka.errors import KafkaError

from stream.errors import FraudStreamError
from stream.records.control import Deployment
from stream.runtime.http.routes import Routes
from stream.runtime.kafka.connection import explained
from stream.runtime.kafka.sender import Sender
from stream.runtime.kafka.snapshots import Snapshots
from stream.runtime.registry import open_deployment
from stream.runtime.stages.intake import IntakeStage
from stream.runtime.stages.scorer import ScorerStage
from stream.runtime.stages.stage import Stage
from stream.runtime.stages.transport import StageApp
from stream.runtime.warm_up import warm_up_scorer
from stream.settings import Settings

log = logging.getLogger(__name__)
STOP_SECONDS = 45.0


class Worker:
    def __init__(self, settings: Settings, role: str) -> None:
        self._settings, self._role = settings, role
        self._stages: list[Stage] = []
        self._tasks: list[asyncio.Task] = []

    def run(
        self,
        socket: Path | None = None,
        companion: Path | None = None,
        on_checked: Callable[[], None] = lambda: None,
        on_exit: Callable[[], None] = lambda: None,
    ) -> NoReturn:
        """Until SIGINT or SIGTERM. See `Routes` for the two sockets."""
        _set_up_logging(self._role)
        self._on_exit = on_exit
        uvloop.run(self._live(socket, companion, on_checked))
        raise AssertionError

    def fail(self, error: BaseException) -> NoReturn:
        if isinstance(error, KafkaError):
            error = explained(error, self._settings)
        if isinstance(error, FraudStreamError):
            print(f"Error: {error}", file=sys.stderr)
        else:
            log.error("Exiting on an unexpected error", exc_info=error)
        self._exit(1)

    def _exit(self, status: int) -> NoReturn:
        """Without unwinding, which could let a queued write overtake one that failed."""
        sys.stderr.flush()
        try:
            self._on_exit()
        finally:
            os._exit(status)

    async def _live(
        self, socket: Path | None, companion: Path | None, on_checked: Callable[[], None]
    ) -> None:
        try:
            stop = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            routes = Routes(self._settings, self._stages, companion)
            await routes.serve(socket)
            self._keep(self._start(on_checked))
            await stop.wait()
            await self._stop()
        except BaseException as error:
            self.fail(error)
        self._exit(0)

    async def _start(self, on_checked: Callable[[], None]) -> None:
        deployment = await open_deployment(self._settings)
        on_checked()
        sender = await Sender(self._settings, self.fail).__aenter__()
        # Before joining a group, since compiling or opening an archive can outlast a session.
        stages = await asyncio.to_thread(self._prepare, deployment, sender)
        for stage in stages:
            app = StageApp(stage, self.fail)
            if isinstance(stage, ScorerStage):
                topic = stage.topics.snapshots
                stage.snapshots = Snapshots(app.table_of_bytes(topic), topic, sender)
            self._keep(app.start())
            self._keep(stage.keep_checkpointing())
        self._stages += stages
        # Batches make many short-lived objects and no cycles, so collect far less often.
        gc.freeze()
        gc.set_threshold(200_000, 10, 10)
        while not all(stage.ready for stage in stages):
            await asyncio.sleep(0.05)
        log.info("Ready")

    def _prepare(self, deployment: Deployment, sender: Sender) -> list[Stage]:
        if self._role == "scorer":
            warm_up_scorer()
            return [kind(self._settings, deployment, sender) for kind in (IntakeStage, ScorerStage)]
        from stream.runtime.stages.learner import LearnerStage

        return [LearnerStage(self._settings, deployment, sender)]

    async def _stop(self) -> None:
        log.info("Stopping")
        for stage in self._stages:
            stage.stopping = True
        try:
            async with asyncio.timeout(STOP_SECONDS):
                for stage in self._stages:
                    await stage.finish()
                    await stage.sender.wait_for_acknowledgements()
                joined = [stage.consumer for stage in self._stages if hasattr(stage, "consumer")]
                await asyncio.gather(*(consumer.leave() for consumer in joined))
        except TimeoutError:
            raise FraudStreamError(
                "Kafka took no last checkpoint; a restart repeats a few outputs"
            ) from None

    def _keep(self, work: Coroutine[Any, Any, Any]) -> None:
        def check(task: asyncio.Task) -> None:
            if error := asyncio.CancelledError() if task.cancelled() else task.exception():
                self.fail(error)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(check)


class _Libraries(logging.Filter):
    """Their errors are faults that they retry, and repeat ten times a second meanwhile. One that
    they give up on reaches `Worker.fail`."""

    # A new cluster's first moment, and a new topic's.
    _EXPECTED = ("GroupCoordinatorNotAvailable", "NotLeaderForPartition")

    def __init__(self) -> None:
        super().__init__()
        self._said_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("stream"):
            return True
        if any(name in record.getMessage() for name in self._EXPECTED):
            return False
        record.levelname = "WARNING"
        where, now = (record.pathname, record.lineno), time.monotonic()
        if now - self._said_at.get(where, -60) > 30:
            self._said_at[where] = now
            return True
        return False


def _set_up_logging(role: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_Libraries())
    logging.basicConfig(
        level=logging.ERROR,
        format=f"%(asctime)s {role} %(levelname)s %(message)s",
        handlers=[handler],
    )
    logging.getLogger("stream").setLevel(logging.INFO)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # It would quote a malformed request.
