"""The adaptive intensity, our answer to the open problems of Houssou, Bovay and Robert (2019).

    λ = (shape + frauds) / (rate + exposure) + jump · recent frauds        frauds a day

A Gamma prior keeps λ above zero for a client without frauds. Frauds and exposure fade over the
long window. Each confirmed fraud also adds a jump that fades over the short one.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from stream.models.late_labels import Evidence


class Adaptive(NamedTuple):
    shape: float = 0.1
    rate: float = 60.0  # Days
    jump: float = 0.02

    @classmethod
    def fit(
        cls,
        frauds: np.ndarray,
        recent_frauds: np.ndarray,
        exposure: np.ndarray,
        wait: np.ndarray,
        evidence: Evidence,
    ) -> "Adaptive":
        """Empirical Bayes: the values under which all clients' frauds were best foreseen."""
        from scipy.optimize import minimize

        start = np.log(cls())

        def loss(logs: np.ndarray) -> float:
            rate = intensity(cls(*np.exp(logs).tolist()), frauds, recent_frauds, exposure)
            losses = evidence.losses(-np.expm1(-rate * wait))
            return losses.sum() + 0.1 * np.square(logs - start).sum()

        bounds = [(centre - 6, centre + 6) for centre in start]
        best = minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5})
        return cls(*np.exp(best.x).tolist())


def intensity(
    prior: tuple[float, ...], frauds: np.ndarray, recent_frauds: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    return (prior[0] + frauds) / (prior[1] + exposure) + prior[2] * recent_frauds


intensity_of_one = njit(cache=True, inline="always")(intensity)
