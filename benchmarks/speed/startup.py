"""How long it takes to get help, and to get a worker that is ready."""

import time
from collections.abc import Iterator

from benchmarks.speed.deployment import PATIENCE, Bench, Deployment
from benchmarks.speed.figures import Table

_ROLES = {"scorer": "A scorer ready", "all": "Scorer and learner ready"}


def startup(bench: Bench) -> Iterator[Table]:
    """`--help`, and a worker ready."""
    table = Table("Starting", "With the kernels compiled, and with the topics still to be created.")
    with Deployment(bench) as deployment:
        deployment.start().ready(PATIENCE).stop()  # Compiles whatever is stale.
    for _ in range(bench.runs):
        for role, row in _ROLES.items():
            with Deployment(bench) as deployment:
                began = time.monotonic()
                worker = deployment.start(role).ready(PATIENCE)
                table.add(row, {"Seconds": time.monotonic() - began})
                worker.stop()
        began = time.monotonic()
        deployment.command("--help")
        table.add("`--help`", {"Seconds": time.monotonic() - began})
    yield table
