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
TOLERANCE = 1e-7  # A fit stops when twice the log-likelihood still to be gained is below this.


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

    A row of weight w counts as w such rows of its group. The penalty on the slopes is
    `ridge` · ‖β‖² / 2. Where most groups have a single row the approximation overestimates σ
    without limit, so `max_sigma` bounds it.
    """
    # Subtracting the first row makes a constant column exactly zero.
    origin = x[0] if len(x) else np.zeros(x.shape[1])
    design = np.ones((len(x), x.shape[1] + 1))
    np.subtract(x, origin, out=design[:, 1:])
    weights = np.ones(len(x)) if weights is None else weights
    laplace = _Laplace(design, y, groups, weights, ridge)
    estimate, covariance, converged = _maximise(laplace, max_sigma**2)

    # This linear map drops σ² from θ, and undoes the subtraction of the first row.
    to_coefficients = np.eye(design.shape[1], len(estimate.theta))
    to_coefficients[0, 1:-1] = -origin
    variances = np.diag(to_coefficients @ covariance @ to_coefficients.T)
    return MixedFit(
        coefficients=to_coefficients @ estimate.theta,
        standard_errors=np.sqrt(np.abs(variances)),
        sigma=math.sqrt(estimate.variance),
        intercepts=estimate.modes,
        log_likelihood=estimate.log_likelihood,
        converged=converged,
    )


@dataclass(frozen=True)
class _Estimate:
    theta: Floats  # β, then σ².
    modes: Floats  # Each group's likeliest intercept.
    probabilities: Floats
    log_likelihood: float
    objective: float  # The log-likelihood less the ridge penalty.

    @property
    def variance(self) -> float:
        return self.theta[-1]


class _Laplace:
    """The penalised log-likelihood of one data set, and its derivatives."""

    def __init__(self, x: Floats, y: Floats, groups: Codes, weights: Floats, ridge: float) -> None:
        self.x = x
        self.y = y.astype(float)
        self.groups = groups.astype(np.intp)
        self.weights = weights.astype(float)
        self.penalty = np.r_[0.0, np.full(x.shape[1] - 1, ridge), 0.0]  # Only on the slopes.
        sizes = np.bincount(self.groups)
        # The rows of group g are order[bounds[g] : bounds[g + 1]].
        self.order = np.argsort(self.groups, kind="stable")
        self.bounds = np.r_[0, sizes.cumsum()]
        # The same again, for only the groups that have several rows.
        self.is_only_row = sizes[self.groups] == 1
        self.multi_row_order = self.order[~self.is_only_row[self.order]]
        self.multi_row_bounds = np.r_[0, sizes[sizes > 1].cumsum()]

    def start(self, variance: float) -> _Estimate:
        theta = np.zeros_like(self.penalty)
        theta[0] = math.log((self.weights @ self.y + 0.5) / (self.weights @ (1 - self.y) + 0.5))
        theta[-1] = variance
        return self.evaluate(theta, np.zeros(len(self.bounds) - 1))

    def evaluate(self, theta: Floats, guesses: Floats) -> _Estimate:
        """The search for each group's mode starts from `guesses`."""
        logits = self.x @ theta[:-1]
        variance = theta[-1]
        modes, p = _modes(logits, self.y, self.weights, self.order, self.bounds, variance, guesses)
        logits += modes[self.groups]
        losses = np.maximum(logits, 0) - self.y * logits - np.log(np.maximum(p, 1 - p))
        prior = modes @ modes / variance if variance else 0.0
        log_determinants = np.log1p(variance * self._group_sums(self.weights * p * (1 - p))).sum()
        log_likelihood = float(-self.weights @ losses - (prior + log_determinants) / 2)
        objective = log_likelihood - self.penalty @ theta**2 / 2
        return _Estimate(theta, modes, p, log_likelihood, objective)

    def derivatives(self, estimate: _Estimate) -> tuple[Floats, Floats]:
        """The gradient and the negated Hessian, allowing for how the modes move with θ.

        r, h, t and q are a row's first four derivatives in its logit, all but r negated. Capitals
        are their sums over a group, whose mode solves b = σ²R.
        """
        p = estimate.probabilities
        variance = estimate.variance
        group = self.groups  # Indexing by it gives each row its group's value.
        r = self.weights * (self.y - p)
        h = self.weights * p * (1 - p)
        t = h * (1 - 2 * p)
        q = h * (1 - 6 * p * (1 - p))
        R = self._group_sums(r)
        H = self._group_sums(h)
        T = self._group_sums(t)
        D = 1 + variance * H
        posterior_variance = variance / D  # Of b.
        mode_slope = R / D  # ∂b/∂σ²
        s = posterior_variance[group]
        d = D[group]
        skew = (posterior_variance * T)[group]

        m = s * (t - skew * h)  # ∂ log D / ∂β is the sum of m·x over the group.
        M = (H + variance * T * mode_slope) / D  # ∂ log D / ∂σ²
        beta_gradient = (r - m / 2) @ self.x
        variance_gradient = (R @ R - M.sum()) / 2
        gradient = np.r_[beta_gradient, variance_gradient]

        c = h + s * (q - skew * t) / 2  # A row's curvature if its group's mode stood still.
        C = self._group_sums(c)
        e = s * (((posterior_variance * C)[group] + 1 / d) * h - 2 * c)  # Corrects for its moving.
        # Each row's part in the mixed derivative, in β and σ².
        cross = mode_slope[group] * (c + (posterior_variance * (H - C))[group] * h)
        cross += ((t - skew * h * (1 + 1 / d)) / d - m * M[group]) / 2

        # For a group of one row the correction is a weight on that row, which saves a product.
        row_weights = np.where(self.is_only_row, c + (h * e - m * m / 2), c)
        beta_block = (self.x.T * row_weights) @ self.x
        hx = self._group_moments(h)
        ex = self._group_moments(e)
        mx = self._group_moments(m)
        beta_block += hx.T @ ex - mx.T @ mx / 2
        information = np.diag(self.penalty)
        information[:-1, :-1] += (beta_block + beta_block.T) / 2
        information[-1, :-1] = information[:-1, -1] = cross @ self.x
        through_modes = mode_slope @ (mode_slope * (C + variance * H * H) + T / D**2)
        information[-1, -1] = through_modes - M @ M / 2
        return gradient - self.penalty * estimate.theta, information

    def _group_sums(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values).astype(float, copy=False)

    def _group_moments(self, values: Floats) -> Floats:
        """The sum of values · x in each group of several rows."""
        return _weighted_sums(self.x, values, self.multi_row_order, self.multi_row_bounds)


def _maximise(laplace: _Laplace, max_variance: float) -> tuple[_Estimate, Floats, bool]:
    """Projected Newton. Returns the last estimate, its covariance, and whether it converged."""
    estimate = laplace.start(min(1.0, max_variance))
    for _ in range(MAX_STEPS):
        gradient, information = laplace.derivatives(estimate)
        covariance = _positive_definite_inverse(information)
        variance_step = covariance[-1] @ gradient
        stuck_at_zero = estimate.variance == 0 and variance_step <= 0
        stuck_at_limit = estimate.variance == max_variance and variance_step >= 0
        if stuck_at_zero or stuck_at_limit:  # Hold σ² at its bound, and step in β alone.
            covariance = np.pad(_positive_definite_inverse(information[:-1, :-1]), (0, 1))
        step = covariance @ gradient
        if gradient @ step < TOLERANCE:
            return estimate, covariance, True
        better = _line_search(laplace, estimate, step, max_variance)
        if better is None:
            break
        estimate = better
    return estimate, covariance, False


def _line_search(
    laplace: _Laplace, estimate: _Estimate, step: Floats, max_variance: float
) -> _Estimate | None:
    # Among rare positives the curvature is tiny at first, and a full step overshoots wildly.
    length = 1 / max(1.0, np.abs(laplace.x @ step[:-1]).max() / 12)
    for _ in range(40):
        theta = estimate.theta + length * step
        theta[-1] = np.clip(theta[-1], 0, max_variance)
        candidate = laplace.evaluate(theta, estimate.modes)
        if candidate.objective > estimate.objective:
            return candidate
        length /= 2
    return None


def _positive_definite_inverse(information: Floats) -> Floats:
    """Negative eigenvalues are flipped, so a step ascends even where the fit is not concave."""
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
    modes = np.empty_like(guesses)
    p = np.empty_like(logits)
    for group in range(len(modes)):
        b = guesses[group] if variance else 0.0
        low, high = -math.inf, math.inf
        for _ in range(MAX_STEPS):
            residual = curvature = 0.0
            for position in range(bounds[group], bounds[group + 1]):
                row = order[position]
                p[row] = expit(logits[row] + b)
                residual += weights[row] * (y[row] - p[row])
                curvature += weights[row] * p[row] * (1 - p[row])
            step = (variance * residual - b) / (1 + variance * curvature)
            if abs(step) < 1e-12:
                break
            if step > 0:
                low = b
            else:
                high = b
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
