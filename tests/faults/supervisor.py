"""Keeps workers running, as an orchestrator would, and notes each exit that nobody asked for."""

import threading
import time

from tests.pipeline import Worker, eventually

LONGEST_WAIT = 600  # Seconds. It may span the longest outage.


class Slot:
    """A place for one worker. Hold `lock` to end it on purpose."""

    def __init__(self, pipeline, role, settings):
        self.pipeline, self.role, self.settings = pipeline, role, settings
        self.lock, self.retired = threading.RLock(), False
        self.start()

    def start(self, module="stream"):
        self.worker = Worker(self.pipeline, self.role, self.settings, module)
        self.pipeline.workers.append(self.worker)

    def ready(self):
        def describe():
            return f"the {self.role} to be ready; see {self.worker.log}"

        eventually(lambda: self.worker.get("/readyz")[0] == 200, LONGEST_WAIT, describe)
        return self.worker


class Supervisor:
    def __init__(self, pipeline):
        self.pipeline, self.unplanned = pipeline, []
        self._slots, self._added = [], 0
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._ending.set()
        self._thread.join()

    def slots(self, role):
        return [slot for slot in self._slots if slot.role == role and not slot.retired]

    def add(self, role):
        self._added += 1
        settings = {"data_dir": self.pipeline.directory / f"data-{self._added}"}
        self._slots.append(slot := Slot(self.pipeline, role, settings))
        return slot

    def stop(self, slot):
        """With SIGTERM."""
        if slot.worker.stop():
            self._record_exit(slot)

    def retire(self, slot):
        with slot.lock:
            slot.retired = True
            self.stop(slot)

    def _watch(self):
        while not self._ending.is_set():
            time.sleep(0.5)
            for slot in self._slots:
                if slot.lock.acquire(blocking=False):
                    if not slot.retired and slot.worker.process.poll() is not None:
                        self._record_exit(slot)
                        slot.start()
                    slot.lock.release()

    def _record_exit(self, slot):
        worker = slot.worker
        last_line = "".join(worker.log.read_text().splitlines()[-1:])
        self.unplanned.append(f"{slot.role}, status {worker.process.returncode}: {last_line}")
