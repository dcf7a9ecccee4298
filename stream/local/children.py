"""Child processes that never outlive their parent."""

import atexit
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.


def spawn(command: Sequence[str | Path], **popen_arguments: Any) -> subprocess.Popen:
    """Start a child that is killed when this process ends; on Linux, even by `kill -9`.

    The child is out of the terminal's reach: Ctrl-C comes to the parent alone, which can then
    stop its children in order. Any thread may call this.
    """
    launch = _launch_with_death_signal if sys.platform == "linux" else subprocess.Popen
    process = launch(command, start_new_session=True, **popen_arguments)
    atexit.register(process.kill)
    return process


def stop(process: subprocess.Popen, grace: float) -> None:
    """Ask a child to end, and kill it after `grace` seconds or if the wait is interrupted."""
    try:
        process.terminate()
        process.send_signal(signal.SIGCONT)  # A frozen child cannot act on the request.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace)
    finally:
        process.kill()
        process.wait()
        atexit.unregister(process.kill)


def _launch_with_death_signal(
    command: Sequence[str | Path], **popen_arguments: Any
) -> subprocess.Popen:
    """Linux kills a child when the *thread* that forked it ends, so each gets its own thread."""
    prctl = ctypes.CDLL(None).prctl  # Looked up here, since the loader is unsafe after a fork.
    parent = os.getpid()
    launched: Future[subprocess.Popen] = Future()

    def set_death_signal() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:  # It died before the call above.
            os._exit(1)

    def launch_and_wait() -> None:
        try:
            process = subprocess.Popen(command, preexec_fn=set_death_signal, **popen_arguments)
        except Exception as error:
            launched.set_exception(error)
            return
        launched.set_result(process)
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # The caller reaps it.

    threading.Thread(target=launch_and_wait, name="child-launcher", daemon=True).start()
    return launched.result()
