"""A client's frauds as a Poisson process of intensity λ(t) = a + bt + ct².

Houssou, Bovay and Robert, "Adaptive Financial Fraud Detection in Imbalanced Data with Time-Varying
Poisson Processes", J. Financial Risk Management 8 (2019), doi:10.4236/jfrm.2019.84020.

The paper maximises Σ log λ(τᵢ) − ∫λ over [0, T], subject to a ≥ 0, a + bT ≥ 0 and c ≥ 0. At the
optimum ∫λ = n, and with u = t/T the intensities that remain are exactly n/T times a mixture of
three densities: falling 2(1 − u), rising 2u and curved 3u². So a fit is a concave problem in the
mixture's weights, on a triangle. The linear form is the edge between the first two corners.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

DEGREES = {"homogeneous": 0, "linear": 1, "quadratic": 2}

Times = NDArray[np.float64]
Triple = tuple[float, float, float]

MIN_SPAN = 1e-60  # A shorter time counts as zero, since dividing by it could overflow.
MIN_DISTANCE_FROM_ENDS = 1e-13  # Keeps u off 0 and 1, where a density vanishes.
MAX_STEPS = 100


@njit(cache=True, nogil=True)
def fit(times: Times, span: float, degree: int) -> Triple:
    """The likeliest (a, b, c) for ascending fraud times in [0, span], in any unit of time.

    Without a fraud, or without any time to have seen one in, the intensity is zero.
    """
    n = len(times)
    if n == 0 or span < MIN_SPAN:
        return 0.0, 0.0, 0.0
    if degree == 0:
        observed = times[-1] if times[-1] >= MIN_SPAN else span
        return n / observed, 0.0, 0.0
    falling, rising, curved = _mixture_weights(times, span, degree)
    rate = n / span
    a = 2 * rate * falling
    b = 2 * rate * (rising - falling) / span
    c = 3 * rate * curved / span / span
    return a, b, c


@njit(cache=True, nogil=True)
def compensator(a: float, b: float, c: float, start: float, end: float) -> float:
    """The frauds expected in [start, end]: ∫ max(λ, 0), since a fit may turn negative past T."""
    if end <= start:
        return 0.0
    # λ's roots, clipped to [start, end], cut it into three pieces in which λ keeps its sign.
    first = second = float(start)
    discriminant = b * b - 4 * a * c
    if discriminant > 0:
        q = -(b + math.copysign(math.sqrt(discriminant), b)) / 2  # Avoids cancellation.
        first = min(max(a / q, start), end)
        second = min(max(q / c, start), end) if c != 0 else first
    low, high = min(first, second), max(first, second)
    total = 0.0
    for left, right in ((float(start), low), (low, high), (high, float(end))):
        middle = (left + right) / 2
        width = right - left
        mean_intensity = a + (b + c * middle) * middle + c * width * width / 12
        total += max(width * mean_intensity, 0.0)
    return total


@njit(cache=True, nogil=True)
def _densities(time: float, span: float) -> Triple:
    """The falling, rising and curved densities at `time`."""
    u = min(max(time / span, MIN_DISTANCE_FROM_ENDS), 1 - MIN_DISTANCE_FROM_ENDS)
    return 2 * (1 - u), 2 * u, 3 * u * u


@njit(cache=True, nogil=True)
def _mixture_weights(times: Times, span: float, degree: int) -> Triple:
    """The weights of the three densities. Most optima lie on an edge, so those are tried first."""
    for edge in range(3):
        weights = _weights_on_edge(edge, _edge_optimum(times, span, edge))
        opposite_corner = (edge + 2) % 3
        if degree == 1 or _is_optimal(times, span, weights, opposite_corner):
            return weights
    return _interior_optimum(times, span)


@njit(cache=True, nogil=True)
def _weights_on_edge(edge: int, w: float) -> Triple:
    """The point that is `w` of the way from corner number `edge` to the next corner."""
    if edge == 0:
        return 1 - w, w, 0.0
    if edge == 1:
        return 0.0, 1 - w, w
    return w, 0.0, 1 - w


@njit(cache=True, nogil=True)
def _edge_derivatives(times: Times, span: float, edge: int, w: float) -> tuple[float, float]:
    """The log-likelihood's slope and negated curvature, `w` of the way to the next corner."""
    slope = curvature = 0.0
    for time in times:
        densities = _densities(time, span)
        this_corner = densities[edge]
        next_corner = densities[(edge + 1) % 3]
        score = (next_corner - this_corner) / ((1 - w) * this_corner + w * next_corner)
        slope += score
        curvature += score * score
    return slope, curvature


@njit(cache=True, nogil=True)
def _edge_optimum(times: Times, span: float, edge: int) -> float:
    """Newton's method, which bisects whenever a step would leave the bracket."""
    low, high = 0.0, 1.0
    slope, _ = _edge_derivatives(times, span, edge, low)
    if slope <= 0:
        return low
    slope, _ = _edge_derivatives(times, span, edge, high)
    if slope >= 0:
        return high
    w = 0.5
    for _ in range(MAX_STEPS):
        slope, curvature = _edge_derivatives(times, span, edge, w)
        if slope * slope <= 1e-22 * curvature:
            break
        if slope > 0:
            low = w
        else:
            high = w
        w += slope / curvature
        if not low < w < high:
            w = (low + high) / 2
    return w


@njit(cache=True, nogil=True)
def _is_optimal(times: Times, span: float, weights: Triple, absent: int) -> bool:
    """The Karush-Kuhn-Tucker condition: weight moved to the absent density would gain nothing."""
    gain = 0.0
    for time in times:
        densities = _densities(time, span)
        mixture = weights[0] * densities[0] + weights[1] * densities[1] + weights[2] * densities[2]
        gain += densities[absent] / mixture
    return gain <= len(times) * (1 + 1e-9)


@njit(cache=True, nogil=True)
def _interior_optimum(times: Times, span: float) -> Triple:
    """Newton's method. A sum of logarithms is self-concordant, so a damped step always ascends."""
    rising = curved = 1 / 3
    for _ in range(MAX_STEPS):
        # The gradient g and the negated Hessian h, in the weights 1 (rising) and 2 (curved).
        g1 = g2 = h11 = h12 = h22 = 0.0
        for time in times:
            f0, f1, f2 = _densities(time, span)
            mixture = (1 - rising - curved) * f0 + rising * f1 + curved * f2
            score1 = (f1 - f0) / mixture
            score2 = (f2 - f0) / mixture
            g1 += score1
            g2 += score2
            h11 += score1 * score1
            h12 += score1 * score2
            h22 += score2 * score2
        determinant = h11 * h22 - h12 * h12
        if determinant <= 0:
            break
        step1 = (h22 * g1 - h12 * g2) / determinant
        step2 = (h11 * g2 - h12 * g1) / determinant
        decrement = math.sqrt(max(g1 * step1 + g2 * step2, 0.0))
        rising += step1 / (1 + decrement)
        curved += step2 / (1 + decrement)
        if decrement < 1e-8:
            break
    return 1 - rising - curved, rising, curved
