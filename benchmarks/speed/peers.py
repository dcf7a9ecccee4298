"""The same backlog through our scorer and through other Python stream engines."""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from benchmarks.speed.deployment import Bench, Deployment
from benchmarks.speed.drain import OURS, RATE, ROWS, WARM_UP, drain, drain_ours
from benchmarks.speed.engines.job import Job
from benchmarks.speed.environments import python_of
from benchmarks.speed.figures import Figures, Table
from benchmarks.speed.learner import drain_features
from benchmarks.speed.processes import LONG_SESSION
from benchmarks.speed.workload import ROOT, backlog, warm_scorers, warm_state
from stream.local import children

Answers = dict[str, set[bytes]]


class Peer(NamedTuple):
    name: str
    environment: str
    module: str
    rows: int
    scoring: bool = True


PEERS = (
    Peer("Bytewax, batched", "bytewax", "on_bytewax_batched", ROWS),
    Peer("Bytewax, per event", "bytewax", "on_bytewax", 20_000),
    Peer("Quix Streams", "quix", "on_quix", 15_000),
    Peer("Faust, stock", "faust", "on_faust", 8_000),
    Peer("Bytewax, per event, no scoring", "bytewax", "on_bytewax", 300_000, scoring=False),
    Peer("Quix Streams, no scoring", "quix", "on_quix", 80_000, scoring=False),
    Peer("Faust, stock, no scoring", "faust", "on_faust", 20_000, scoring=False),
)
_NOTE = (
    "Every engine that scores gave scores and alerts identical to ours, byte for byte. With no "
    "scoring, an engine only parses, counts by client and writes a record of a score's size: no "
    "kernel could make it faster than that."
)


def peers(bench: Bench) -> Iterator[Table]:
    """Our scorer beside Bytewax, Quix Streams and stock Faust."""
    table, expected = Table("Draining a backlog, engine by engine", _NOTE), {}
    for peer in PEERS:
        python_of(peer.environment, bench.peer_python)
    messages = backlog(WARM_UP + bench.scaled(ROWS))
    for _ in range(bench.runs):
        with bench.deployment(warm_scorers(), session_timeout=LONG_SESSION) as deployment:
            table.add(OURS, figures := drain_ours(deployment, messages))
            expected = expected or _answers(deployment)
            table.add(f"{OURS}'s learner", drain_features(bench, deployment))
        for peer in PEERS:
            with bench.deployment() as deployment:
                theirs = _drain_peer(bench, deployment, peer)
                if peer.scoring:
                    _compare(peer, deployment, expected)
            table.add(peer.name, theirs | {"Ours is faster by": figures[RATE] / theirs[RATE]})
            print(
                f"  {peer.name}: {theirs[RATE]:,.0f} to our {figures[RATE]:,.0f}", file=sys.stderr
            )
    yield table


def rates_of(table: Table) -> dict[str, float]:
    """The median throughput of each engine that did the whole job."""
    names = OURS, *(peer.name for peer in PEERS if peer.scoring)
    return {name: table.median(name, RATE) for name in names}


def _drain_peer(bench: Bench, deployment: Deployment, peer: Peer) -> Figures:
    messages = backlog(WARM_UP + bench.scaled(ROWS)).head(WARM_UP + bench.scaled(peer.rows))
    folders = str(deployment.directory), str(warm_state())
    job = msgspec.json.encode(Job(deployment.name, bench.brokers, *folders, peer.scoring))
    python = python_of(peer.environment, bench.peer_python)
    engine = children.spawn(
        [python, "-m", f"benchmarks.speed.engines.{peer.module}", job.decode()],
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},  # As ours has.
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
    )
    try:
        return drain(deployment, engine, messages)
    finally:
        children.stop(engine, grace=0)


def _answers(deployment: Deployment) -> Answers:
    return {kind: {r.value() for r in deployment.records(kind)} for kind in ("scores", "alerts")}


def _compare(peer: Peer, deployment: Deployment, expected: Answers) -> None:
    """A shorter backlog is the start of ours, so its answers must all be among ours."""
    answers = _answers(deployment)
    for kind, found in answers.items():
        if odd := found - expected[kind]:
            raise RuntimeError(f"{len(odd)} {kind} of {peer.name} differ from ours: {min(odd)!r}")
    alerts = sum(b'"alert":true' in score for score in answers["scores"])
    if (deployment.count("transactions"), alerts) != tuple(map(len, answers.values())):
        raise RuntimeError(f"{peer.name} left out some scores or alerts")
