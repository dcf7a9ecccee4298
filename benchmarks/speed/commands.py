"""Every command that reads a file, and the look-ups, on a small history and on a large one."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.speed.deployment import PATIENCE, Bench, Deployment
from benchmarks.speed.figures import Figures, Table
from benchmarks.speed.workload import START
from stream.offline.simulator import Scenario, simulate

SMALL, LARGE = 10_000, 100_000
_DAYS, _TRIALS, _LOOK_UPS = 40, 2, 50
_NOTE = f"Seconds, start-up included, in one run. `tune` makes {_TRIALS} trials."


def commands(bench: Bench) -> Iterator[Table]:
    """Each command and look-up on two sizes of history, and `backtest` on ten times more."""
    table, large = Table("Commands", _NOTE), max(bench.scaled(LARGE), SMALL)
    with Deployment(bench) as deployment:
        _timed(deployment, "backtest", _history(bench, SMALL)[0])  # Compiles whatever is stale.
        for rows in dict.fromkeys((SMALL, large)):
            file, frame = _history(bench, rows)
            for name, seconds in _time_all(bench, file, frame).items():
                table.add(f"`{name}`", {f"{len(frame):,} rows": seconds})
        file, frame = _history(bench, 10 * large)
        table.add("`backtest`", {f"{len(frame):,} rows": _timed(deployment, "backtest", file)})
    yield table


def _history(bench: Bench, rows: int) -> tuple[Path, pl.DataFrame]:
    frame = simulate(Scenario(seed=1, clients=rows // (2 * _DAYS), start=START), _DAYS)
    frame.write_csv(file := bench.folder() / "history.csv")
    return file, frame


def _time_all(bench: Bench, file: Path, frame: pl.DataFrame) -> Figures:
    tuning = f"--out={file.with_name('tuned.toml')}", f"--mlflow={file.with_name('mlflow.db')}"
    with Deployment(bench) as deployment:
        seconds = {
            "backtest": _timed(deployment, "backtest", file),
            "compare": _timed(deployment, "compare", file),
            "tune": _timed(deployment, "tune", file, f"--trials={_TRIALS}", *tuning),
            "send": _timed(deployment, "send", file),
        }
    with Deployment(bench) as deployment:
        seconds["bootstrap"] = _timed(deployment, "bootstrap", file)
        worker, look_ups = deployment.start().ready(PATIENCE), []
        deployment.wait_for_learner()
        for client in frame["client_id"].tail(_LOOK_UPS):
            began = time.monotonic()
            status, body = worker.get(f"/clients/{client}")
            look_ups.append(time.monotonic() - began)
            if status != 200:
                raise RuntimeError(f"/clients/{client} answered {status}: {body}")
        worker.stop()
        seconds["explain"] = _timed(deployment, "explain", frame["transaction_id"][-1])
    return seconds | {"/clients/{id}": median(look_ups)}


def _timed(deployment: Deployment, *arguments: str | Path) -> float:
    began = time.monotonic()
    deployment.command(*arguments, timeout=PATIENCE)
    return time.monotonic() - began
