"""A search's trials as MLflow runs, in a local SQLite file."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# MLflow reads these as it is imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")

import mlflow
from sqlalchemy.exc import DatabaseError

from stream.errors import InputError

EXPERIMENT = "fraud-stream"


@contextmanager
def parent_run(store: Path, name: str) -> Iterator[None]:
    """A run for the whole search, within which `log_run` nests others."""
    try:
        store.parent.mkdir(parents=True, exist_ok=True)
        store.touch()  # MLflow would retry for minutes on a file that it cannot open.
        mlflow.set_tracking_uri(f"sqlite:///{store.resolve()}")
        mlflow.set_experiment(EXPERIMENT)
    except (OSError, DatabaseError, mlflow.MlflowException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"--mlflow: cannot log to {store}: {cause}") from None
    with mlflow.start_run(run_name=name):
        yield


def log_run(name: str, values: dict[str, Any], figures: dict[str, float]) -> None:
    with mlflow.start_run(run_name=name, nested=True):
        mlflow.log_params(values)
        mlflow.log_metrics({key: value for key, value in figures.items() if math.isfinite(value)})
