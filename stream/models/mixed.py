"""Logistic regression with a random intercept: logit p = xᵀβ + b, with b ~ N(0, σ²) for each group.

Gómez-Restrepo and Cogollo-Flórez, "Detection of Fraudulent Transactions Through a Generalized Mixed
Linear Models", Ingeniería y Ciencia 8(16) (2012), doi:10.17230/ingciencia.8.16.8.

Laplace's approximation integrates each b out around its mode, which leaves

    Σ rows w log P(y | xᵀβ + b)  −  ½ Σ groups (b²/σ² + log(1 + σ² Σ w p(1 − p))).

Newton's method maximises that over θ = (β, σ²) with exact derivatives, at O(rows) a step.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from stream.models.logistic import expit

Floats = NDArray[np.float64]
Codes = NDArray[np.integer]

MAX_STEPS = 100
TOLERANCE = 1e-7  # Twice the log-likelihood that is still to be gained.


@dataclass(frozen=True)
class MixedFit:
    coefficients: Floats  # The population's intercept, then a slope for each covariate.
    standard_errors: Floats  # Huge, but finite, for a coefficient that nothing determines.
    sigma: float
    intercepts: Floats  # What each group adds to the population's intercept.
    log_likelihood: float  # Without the ridge penalty.
    converged: bool


def fit(
    x: Floats,
    y: Floats,
    groups: Codes,
    weights: Floats | None = None,
    *,
    ridge: float = 0.0,
    max_sigma: float = 10.0,
) -> MixedFit:
    """Fits outcomes `y` in [0, 1] on finite covariates `x`, for `groups` numbered from 0.

    A row of weight w counts as w such rows of its group. The slopes pay `ridge` · ‖β‖² / 2.
    Where most groups have a single row the approximation rewards any σ, so `max_sigma` bounds it.
    """
    origin = x[:1].sum(axis=0)  # Measured from its first row, a constant column is exactly zero.
    design = np.ones((len(x), x.shape[1] + 1))
    np.subtract(x, origin, out=design[:, 1:])
    weights = np.ones(len(x)) if weights is None else weights
    laplace = _Laplace(design, y, groups, weights, ridge)
    point, covariance, converged = _maximise(laplace, max_sigma**2)

    from_zero = np.eye(design.shape[1], len(point.theta))
    from_zero[0, 1:-1] = -origin
    return MixedFit(
        coefficients=from_zero @ point.theta,
        standard_errors=np.sqrt(np.abs(np.diag(from_zero @ covariance @ from_zero.T))),
        sigma=math.sqrt(point.theta[-1]),
        intercepts=point.modes,
        log_likelihood=point.log_likelihood,
        converged=converged,
    )


@dataclass(frozen=True)
class _Point:
    theta: Floats
    modes: Floats
    probabilities: Floats
    log_likelihood: float
    objective: float


class _Laplace:
    """The penalised log-likelihood of one data set, and its derivatives."""

    def __init__(self, x: Floats, y: Floats, groups: Codes, weights: Floats, ridge: float) -> None:
        self.x, self.groups = x, groups.astype(np.intp)
        self.y, self.weights = y.astype(float), weights.astype(float)
        self.penalty = np.r_[0.0, np.full(x.shape[1] - 1, ridge), 0.0]
        sizes = np.bincount(self.groups)
        self.order = np.argsort(self.groups, kind="stable")
        self.bounds = np.r_[0, sizes.cumsum()]
        self.alone = sizes[self.groups] == 1
        self.shared_order = self.order[~self.alone[self.order]]
        self.shared_bounds = np.r_[0, sizes[sizes > 1].cumsum()]

    def start(self, variance: float) -> _Point:
        theta = np.zeros_like(self.penalty)
        theta[0] = math.log((self.weights @ self.y + 0.5) / (self.weights @ (1 - self.y) + 0.5))
        theta[-1] = variance
        return self.at(theta, np.zeros(len(self.bounds) - 1))

    def at(self, theta: Floats, guesses: Floats) -> _Point:
        logits, variance = self.x @ theta[:-1], theta[-1]
        modes, p = _modes(logits, self.y, self.weights, self.order, self.bounds, variance, guesses)
        logits += modes[self.groups]
        losses = np.maximum(logits, 0) - self.y * logits - np.log(np.maximum(p, 1 - p))
        prior = modes @ modes / variance if variance else 0.0
        volume = np.log1p(variance * self._totals(self.weights * p * (1 - p))).sum()
        value = float(-self.weights @ losses - (prior + volume) / 2)
        return _Point(theta, modes, p, value, value - self.penalty @ theta**2 / 2)

    def derivatives(self, point: _Point) -> tuple[Floats, Floats]:
        """The gradient and the negated Hessian, allowing for how the modes move with θ.

        r, h, t and q are a row's first four derivatives in its logit, all but r negated. Capitals
        are their sums over a group, whose mode solves b = σ²R.
        """
        p, variance, g = point.probabilities, point.theta[-1], self.groups
        r, h = self.weights * (self.y - p), self.weights * p * (1 - p)
        t, q = h * (1 - 2 * p), h * (1 - 6 * p * (1 - p))
        R, H, T = self._totals(r), self._totals(h), self._totals(t)
        D = 1 + variance * H
        spread, drift = variance / D, R / D  # The posterior variance of b, and ∂b/∂σ².
        s, d, skew = spread[g], D[g], (spread * T)[g]

        m = s * (t - skew * h)  # ∂ log D / ∂β is the sum of m·x over the group.
        M = (H + variance * T * drift) / D  # ∂ log D / ∂σ²
        gradient = np.r_[(r - m / 2) @ self.x, (R @ R - M.sum()) / 2]

        c = h + s * (q - skew * t) / 2  # A row's curvature if its group's mode stood still.
        C = self._totals(c)
        e = s * (((spread * C)[g] + 1 / d) * h - 2 * c)
        cross = drift[g] * (c + (spread * (H - C))[g] * h)
        cross += ((t - skew * h * (1 + 1 / d)) / d - m * M[g]) / 2

        # A group of one row joins the diagonal term, so that such data costs one product.
        beta = (self.x.T * (c + self.alone * (h * e - m * m / 2))) @ self.x
        hx, ex, mx = self._moments(h), self._moments(e), self._moments(m)
        beta += hx.T @ ex - mx.T @ mx / 2
        information = np.diag(self.penalty)
        information[:-1, :-1] += (beta + beta.T) / 2
        information[-1, :-1] = information[:-1, -1] = cross @ self.x
        information[-1, -1] = drift @ (drift * (C + variance * H * H) + T / D**2) - M @ M / 2
        return gradient - self.penalty * point.theta, information

    def _totals(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values).astype(float, copy=False)

    def _moments(self, values: Floats) -> Floats:
        """The sum of values · x in each group of several rows."""
        return _weighted_sums(self.x, values, self.shared_order, self.shared_bounds)


def _maximise(laplace: _Laplace, max_variance: float) -> tuple[_Point, Floats, bool]:
    """Projected Newton. Returns the last point, θ's covariance, and whether it is the maximum."""
    point = laplace.start(min(1.0, max_variance))
    for _ in range(MAX_STEPS):
        gradient, information = laplace.derivatives(point)
        covariance = _inverse(information)
        variance, push = point.theta[-1], covariance[-1] @ gradient
        if (variance == 0 and push <= 0) or (variance == max_variance and push >= 0):
            covariance = np.pad(_inverse(information[:-1, :-1]), (0, 1))
        step = covariance @ gradient
        if gradient @ step < TOLERANCE:
            return point, covariance, True
        better = _line_search(laplace, point, step, max_variance)
        if better is None:
            break
        point = better
    return point, covariance, False


def _line_search(
    laplace: _Laplace, point: _Point, step: Floats, max_variance: float
) -> _Point | None:
    # Among rare positives the curvature is tiny at first, and a full step overshoots wildly.
    length = 1 / max(1.0, np.abs(laplace.x @ step[:-1]).max() / 12)
    for _ in range(40):
        theta = point.theta + length * step
        theta[-1] = np.clip(theta[-1], 0, max_variance)
        trial = laplace.at(theta, point.modes)
        if trial.objective > point.objective:
            return trial
        length /= 2
    return None


def _inverse(information: Floats) -> Floats:
    """Positive definite whatever it is given, so that a step ascends where concavity fails."""
    scale = np.sqrt(np.abs(np.diag(information)) + 1e-12)
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    vectors /= scale[:, None]
    return vectors / np.maximum(np.abs(values), 1e-11) @ vectors.T


@njit(cache=True, nogil=True)
def _modes(
    logits: Floats,
    y: Floats,
    weights: Floats,
    order: Codes,
    bounds: Codes,
    variance: float,
    guesses: Floats,
) -> tuple[Floats, Floats]:
    """Each group's likeliest intercept, by bracketed Newton, and its rows' probabilities there."""
    modes, p = np.empty_like(guesses), np.empty_like(logits)
    for group in range(len(modes)):
        b, low, high = guesses[group] if variance else 0.0, -math.inf, math.inf
        for _ in range(MAX_STEPS):
            residual = curvature = 0.0
            for at in range(bounds[group], bounds[group + 1]):
                row = order[at]
                p[row] = expit(logits[row] + b)
                residual += weights[row] * (y[row] - p[row])
                curvature += weights[row] * p[row] * (1 - p[row])
            step = (variance * residual - b) / (1 + variance * curvature)
            if abs(step) < 1e-12:
                break
            low, high = (b, high) if step > 0 else (low, b)
            b += min(max(step, -3.0), 3.0)
            if not low < b < high:
                b = (low + high) / 2
        modes[group] = b
    return modes, p


@njit(cache=True, nogil=True)
def _weighted_sums(x: Floats, values: Floats, order: Codes, bounds: Codes) -> Floats:
    sums = np.zeros((len(bounds) - 1, x.shape[1]))
    for group in range(len(sums)):
        for row in order[bounds[group] : bounds[group + 1]]:
            for column in range(x.shape[1]):
                sums[group, column] += values[row] * x[row, column]
    return sums
