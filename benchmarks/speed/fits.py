"""Intensity fits against scipy's SLSQP, which is given the exact gradient."""

import time
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

from benchmarks.speed.deployment import Bench
from benchmarks.speed.figures import Table
from stream.models.intensity import DEGREES, fit

CLIENTS, _REPEATS = 300, 200
_NOTE = "Each fit is one call from Python. Ours is checked to be at least as likely as scipy's."


def fits(bench: Bench) -> Iterator[Table]:
    """Intensity fits against SLSQP."""
    table, random = Table("Intensity fits", _NOTE), np.random.default_rng(0)
    fit(np.ones(1), 1.0, 2)
    for form in ("linear", "quadratic"):
        for frauds in (3, 30):
            shapes = random.uniform(0.5, 2.0, (max(bench.scaled(CLIENTS), 10), 2))
            clients = [np.sort(random.beta(*shape, frauds)) for shape in shapes]
            for _ in range(bench.runs):
                ours, theirs = _race(clients, DEGREES[form])
                figures = {"Ours, µs": ours, "SLSQP, µs": theirs, "Faster by": theirs / ours}
                table.add(f"{form.capitalize()}, {frauds} frauds", figures)
    yield table


def _race(clients: list[np.ndarray], degree: int) -> tuple[float, float]:
    began = time.thread_time()
    for _ in range(_REPEATS):
        ours = [fit(times, 1.0, degree) for times in clients]
    middle = time.thread_time()
    theirs = [_slsqp(times, degree) for times in clients]
    ended = time.thread_time()
    for times, coefficients, least in zip(clients, ours, theirs, strict=True):
        if _loss(np.array(coefficients) / times.size, np.vander(times, 3, True))[0] > least + 1e-4:
            raise RuntimeError(f"SLSQP found a likelier intensity for {times}")
    return 1e6 * (middle - began) / _REPEATS / len(clients), 1e6 * (ended - middle) / len(clients)


def _slsqp(times: np.ndarray, degree: int) -> float:
    """The least loss under the paper's constraints: a ≥ 0, a + b ≥ 0 and c ≥ 0."""
    terms = degree + 1
    edge = np.array([1.0, 1.0, 0.0][:terms])
    return minimize(
        _loss,
        [1.0, 0.0, 0.0][:terms],
        args=(np.vander(times, terms, True),),
        jac=True,
        method="SLSQP",
        bounds=[(0, None), (None, None), (0, None)][:terms],
        constraints={"type": "ineq", "fun": edge.dot, "jac": lambda _: edge},
        options={"ftol": 1e-10},
    ).fun


def _loss(coefficients: np.ndarray, powers: np.ndarray) -> tuple[float, np.ndarray]:
    """The negated log-likelihood on [0, 1] for each fraud, and its gradient."""
    integrals = 1 / np.arange(1, coefficients.size + 1)
    intensity = np.maximum(powers @ coefficients, 1e-12)
    gradient = integrals - (1 / intensity) @ powers / len(powers)
    return integrals @ coefficients - np.log(intensity).mean(), gradient
