"""The learner of a plain `run`, as the scorer's process sees it.

It has a process of its own, so that a refit never delays a score. Whatever becomes of that
process, scoring goes on: it is started again when it ends, and killed first if it stalls.
"""

import asyncio
import logging
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp

from stream.runtime import metrics

log = logging.getLogger(__name__)
_FIRST_DELAY = 1.0  # Seconds before a restart. It doubles with each early end.
_LONGEST_DELAY = 60.0
_REQUEST_SECONDS = 4.0


class ChildLearner:
    """`spawn` starts a learner that serves HTTP on the given socket, and `stop` ends one."""

    def __init__(
        self,
        spawn: Callable[[Path], subprocess.Popen],
        stop: Callable[[subprocess.Popen], None],
        stall_timeout: float,
    ) -> None:
        self._spawn = spawn
        self._stop = stop
        self._stall_timeout = stall_timeout
        self._socket = Path(tempfile.mkdtemp(prefix="fraud-stream-"), "learner")
        self._process: subprocess.Popen | None = None
        self._is_first_start = True  # Until it has once been ready, or has ended.

    async def keep_running(self) -> None:
        delay = _FIRST_DELAY
        while True:
            started = time.monotonic()
            cause = await self._run_once()
            self._is_first_start = False
            if time.monotonic() - started > _LONGEST_DELAY:
                delay = _FIRST_DELAY
            log.warning("The learner %s. Scoring goes on; it restarts in %.0f s", cause, delay)
            metrics.RESTARTS.labels("learner").inc()
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    def stop(self) -> None:
        if self._process:
            self._stop(self._process)
        shutil.rmtree(self._socket.parent, ignore_errors=True)

    async def get(self, path: str) -> str | None:
        """The body of its answer, or None unless the status is 200."""
        connector = aiohttp.UnixConnector(str(self._socket))
        timeout = aiohttp.ClientTimeout(_REQUEST_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.get(f"http://localhost{path}") as response,
            ):
                return await response.text() if response.ok else None
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def is_starting(self) -> bool:
        if self._is_first_start and await self.get("/readyz") is not None:
            self._is_first_start = False
        return self._is_first_start

    async def _run_once(self) -> str:
        """Returns how it ended."""
        try:
            self._socket.parent.mkdir(mode=0o700, exist_ok=True)  # Old files in /tmp get cleaned.
            process = self._process = self._spawn(self._socket)
        except OSError as error:
            return f"could not be started ({error.strerror})"
        healthy_at = time.monotonic()
        while process.poll() is None:
            if await self.get("/healthz") is not None:
                healthy_at = time.monotonic()
                await self.is_starting()
            elif time.monotonic() - healthy_at > self._stall_timeout:
                process.kill()
                await asyncio.to_thread(self._stop, process)
                return "stalled, and was killed"
            await asyncio.sleep(1)
        self._stop(process)
        return f"ended with status {process.returncode}"
