"""The adaptive intensity, which extends the models of Houssou, Bovay and Robert (2019).

    λ = (shape + frauds) / (rate + exposure) + jump · recent frauds        frauds a day

A Gamma prior keeps λ above zero for a client without frauds. Frauds and exposure fade over the
long window. Each confirmed fraud also adds a jump that fades over the short one.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from stream.models.late_labels import Evidence

# The fit works on the parameters' logarithms, and keeps them near those of the defaults.
_PENALTY = 0.1
_MAX_LOG_CHANGE = 6


class Adaptive(NamedTuple):
    shape: float = 0.1  # Frauds
    rate: float = 60.0  # Days
    jump: float = 0.02  # Frauds a day

    @classmethod
    def fit(
        cls,
        frauds: np.ndarray,
        recent_frauds: np.ndarray,
        exposure: np.ndarray,
        wait: np.ndarray,
        evidence: Evidence,
    ) -> "Adaptive":
        """Empirical Bayes: the parameters that maximise the likelihood of all clients' frauds."""
        from scipy.optimize import minimize

        defaults = np.log(cls())

        def from_logs(logs: np.ndarray) -> Adaptive:
            return cls(*np.exp(logs).tolist())

        def loss(logs: np.ndarray) -> float:
            rate = intensity(from_logs(logs), frauds, recent_frauds, exposure)
            losses = evidence.losses(-np.expm1(-rate * wait))
            return losses.sum() + _PENALTY * np.square(logs - defaults).sum()

        bounds = [(log - _MAX_LOG_CHANGE, log + _MAX_LOG_CHANGE) for log in defaults]
        best = minimize(loss, defaults, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5})
        return from_logs(best.x)


def intensity(
    prior: tuple[float, ...], frauds: np.ndarray, recent_frauds: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """`prior` holds the fields of an `Adaptive`. Kernels pass it as a plain tuple."""
    shape, rate, jump = prior
    return (shape + frauds) / (rate + exposure) + jump * recent_frauds


# The same formula, for kernels to call on one transaction.
intensity_of_one = njit(cache=True, inline="always")(intensity)
