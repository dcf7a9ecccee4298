"""The learner: keeping up with the features topic, and working on a large archive."""

import multiprocessing
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from benchmarks.speed.deployment import PATIENCE, Bench, Deployment
from benchmarks.speed.drain import RATE, ROWS, WARM_UP, drain_ours
from benchmarks.speed.figures import Figures, Table
from benchmarks.speed.processes import LONG_SESSION, cpu_seconds, frozen, resident_mb
from benchmarks.speed.workload import SETTINGS, START, backlog, score, transactions, warm_scorers
from stream.events.messages import FRAUD
from stream.learning.learner import Learner
from stream.records.envelope import unpack
from stream.records.scored import LABEL, Scored
from stream.records.text import keys_of
from stream.settings import DAY

ARCHIVE_ROWS, ARCHIVE_DAYS = 50_000_000, 100
_TEMPLATE_ROWS, _LABELS_TOGETHER = 100_000, 10_000
_END = START.timestamp() + ARCHIVE_DAYS * DAY


def learner(bench: Bench) -> Iterator[Table]:
    """The learner on the features topic, and on an archive of 50 million rows."""
    table = Table("The learner on the features topic")
    with bench.deployment(warm_scorers(), session_timeout=LONG_SESSION) as deployment:
        table.add("Scorer", drain_ours(deployment, backlog(WARM_UP + bench.scaled(ROWS))))
        for _ in range(bench.runs):
            table.add("Learner", drain_features(bench, deployment))
    yield table

    rows, folder = max(bench.scaled(ARCHIVE_ROWS), _TEMPLATE_ROWS), bench.folder()
    note = "One run. The peak is that of the process so far, and writing has a process to itself."
    table = Table(f"The learner on an archive of {rows:,} rows", note)
    for step, figures in (_apart(_write, folder, rows) | _apart(_learn, folder)).items():
        table.add(step, figures)
    shutil.rmtree(folder)
    yield table


def drain_features(bench: Bench, scored: Deployment) -> Figures:
    """Give what `scored` wrote to a new learner, as `drain` does, until it is all on disk."""
    records = sorted(scored.records("features"), key=lambda record: record.offset())
    rows = [(record.value(), None, record.partition()) for record in records]
    messages = pl.DataFrame(rows, ["value", "key", "partition"], orient="row")
    with bench.deployment(session_timeout=LONG_SESSION) as deployment:
        deployment.send("features", messages[: SETTINGS.shard_count])
        worker = deployment.start("learner").ready(PATIENCE)
        deployment.wait_for_learner()
        with frozen(worker.process):
            deployment.send("features", rest := messages[SETTINGS.shard_count :])
            cpu = cpu_seconds(worker.process)
        deployment.wait_for_learner()
        cpu, resident = cpu_seconds(worker.process) - cpu, resident_mb(worker.process)
    count = sum(len(unpack(value, Scored)) for value in rest["value"])
    return {RATE: count / cpu, "Backlog": count, "Resident MB": resident}


def _apart(work: Callable[..., dict[str, Figures]], *arguments: Any) -> dict[str, Figures]:
    """In a new process, which trains on one thread as a worker does."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.putenv, ("OMP_NUM_THREADS", "1")) as pool:
        return pool.submit(work, *arguments).result()


def _write(folder: Path, count: int) -> dict[str, Figures]:
    """Archive copies of some scored transactions under new ids, and leave their labels beside."""
    frame, random, labels = transactions(_TEMPLATE_ROWS), np.random.default_rng(0), []
    template, copies = list(score(warm_scorers(), frame)), count // _TEMPLATE_ROWS
    fraud_keys = keys_of(frame.filter("fraud")["transaction_id"].to_list())
    frauds = [np.isin(scored.rows["transaction"], fraud_keys) for scored in template]
    began = time.monotonic()
    with closing(Learner(folder, SETTINGS)) as learner:
        for copy in range(copies):
            for scored, fraud in zip(template, frauds, strict=True):
                rows = scored.rows.copy()
                rows["transaction"] = random.integers(1, 2**64, rows.size, np.uint64)
                rows["client"] += np.uint64(copy % 50)
                share = (copy + np.arange(rows.size) / rows.size) / copies
                rows["time"] = START.timestamp() + share * ARCHIVE_DAYS * DAY
                rows["client_since"] = START.timestamp()
                sequence = learner.progress.sequences.get(scored.shard, 0)
                learner.add_scored(msgspec.structs.replace(scored, rows=rows, sequence=sequence))
                labels.append(own := LABEL.blank(fraud.sum()))
                own["transaction"], own["outcome"] = rows["transaction"][fraud], FRAUD
                own["time"] = rows["time"][fraud] + random.uniform(DAY, 7 * DAY, own.size)
            learner.save(delete_expired=True)
    np.save(folder / "labels.npy", np.sort(np.concatenate(labels), order="time"))
    return {"Write the archive": _since(began)}


def _learn(folder: Path) -> dict[str, Figures]:
    labels, steps, began = np.load(folder / "labels.npy"), {}, time.monotonic()
    labels = labels[labels["time"] < _END]
    with closing(Learner(folder, SETTINGS)) as learner:
        steps["Open it"], began = _since(began), time.monotonic()
        for at in range(0, labels.size, _LABELS_TOGETHER):
            learner.add_labels(labels[at : at + _LABELS_TOGETHER])
        learner.save(delete_expired=True)
        steps[f"Join {labels.size:,} labels"], began = _since(began), time.monotonic()
        learner.advance(_END)
        steps["Assess all risk"], began = _since(began), time.monotonic()
        if not (job := learner.refit_if_due()) or not job.run()[0].model:
            raise RuntimeError("the archive gave no model")
        steps["Refit"] = _since(began)
    return steps


def _since(began: float) -> Figures:
    # Not `getrusage`, whose peak a child inherits from its parent.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"Seconds": time.monotonic() - began, "Peak resident MB": int(peak) * 1024 / 1e6}
