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

INSTANT = 1e-60  # No time at all, in any unit: dividing by a shorter one could overflow.
MARGIN = 1e-13  # Keeps u off 0 and 1, where a density vanishes.
MAX_STEPS = 100


@njit(cache=True, nogil=True)
def fit(times: Times, span: float, degree: int) -> Triple:
    """The likeliest (a, b, c) for ascending fraud times in [0, span], in any unit of time.

    Without a fraud, or without any time to have seen one in, the intensity is zero.
    """
    n = len(times)
    if n == 0 or span < INSTANT:
        return 0.0, 0.0, 0.0
    if degree == 0:
        return n / (times[-1] if times[-1] >= INSTANT else span), 0.0, 0.0
    falling, rising, curved = _mixture(times, span, degree)
    rate = n / span
    return 2 * rate * falling, 2 * rate * (rising - falling) / span, 3 * rate * curved / span / span


@njit(cache=True, nogil=True)
def compensator(a: float, b: float, c: float, start: float, end: float) -> float:
    """The frauds expected in [start, end]: ∫ max(λ, 0), since a fit may turn negative past T."""
    if end <= start:
        return 0.0
    first = second = float(start)
    discriminant = b * b - 4 * a * c
    if discriminant > 0:
        q = -(b + math.copysign(math.sqrt(discriminant), b)) / 2  # This form never cancels.
        first = min(max(a / q, start), end)
        second = min(max(q / c, start), end) if c != 0 else first
    low, high = min(first, second), max(first, second)
    total = 0.0
    for left, right in ((float(start), low), (low, high), (high, float(end))):  # One sign in each.
        middle, width = (left + right) / 2, right - left
        total += max(width * (a + (b + c * middle) * middle + c * width * width / 12), 0.0)
    return total


@njit(cache=True, nogil=True)
def _densities(time: float, span: float) -> Triple:
    u = min(max(time / span, MARGIN), 1 - MARGIN)
    return 2 * (1 - u), 2 * u, 3 * u * u


@njit(cache=True, nogil=True)
def _mixture(times: Times, span: float, degree: int) -> Triple:
    """The weights of the three densities. Most optima lie on an edge, so those are tried first."""
    for edge in range(3):
        w = _edge_optimum(times, span, edge)
        weights = ((1 - w, w, 0.0), (0.0, 1 - w, w), (w, 0.0, 1 - w))[edge]
        if degree == 1 or _is_optimal(times, span, weights, (edge + 2) % 3):
            return weights
    return _interior_optimum(times, span)


@njit(cache=True, nogil=True)
def _edge_derivatives(times: Times, span: float, edge: int, w: float) -> tuple[float, float]:
    """The log-likelihood's slope and negated curvature, `w` of the way to the next corner."""
    slope = curvature = 0.0
    for time in times:
        densities = _densities(time, span)
        here, there = densities[edge], densities[(edge + 1) % 3]
        score = (there - here) / ((1 - w) * here + w * there)
        slope += score
        curvature += score * score
    return slope, curvature


@njit(cache=True, nogil=True)
def _edge_optimum(times: Times, span: float, edge: int) -> float:
    """Newton's method, which bisects whenever a step would leave the bracket."""
    low, w, high = 0.0, 0.5, 1.0
    if _edge_derivatives(times, span, edge, low)[0] <= 0:
        return low
    if _edge_derivatives(times, span, edge, high)[0] >= 0:
        return high
    for _ in range(MAX_STEPS):
        slope, curvature = _edge_derivatives(times, span, edge, w)
        if slope * slope <= 1e-22 * curvature:
            break
        low, high = (w, high) if slope > 0 else (low, w)
        w += slope / curvature
        if not low < w < high:
            w = (low + high) / 2
    return w


@njit(cache=True, nogil=True)
def _is_optimal(times: Times, span: float, weights: Triple, absent: int) -> bool:
    """The Karush-Kuhn-Tucker condition: weight moved to the absent density would gain nothing."""
    gain = 0.0
    for time in times:
        f = _densities(time, span)
        gain += f[absent] / (weights[0] * f[0] + weights[1] * f[1] + weights[2] * f[2])
    return gain <= len(times) * (1 + 1e-9)


@njit(cache=True, nogil=True)
def _interior_optimum(times: Times, span: float) -> Triple:
    """Newton's method. A sum of logarithms is self-concordant, so a damped step always ascends."""
    rising = curved = 1 / 3
    for _ in range(MAX_STEPS):
        g1 = g2 = h11 = h12 = h22 = 0.0
        for time in times:
            f = _densities(time, span)
            density = (1 - rising - curved) * f[0] + rising * f[1] + curved * f[2]
            s1, s2 = (f[1] - f[0]) / density, (f[2] - f[0]) / density
            g1, g2 = g1 + s1, g2 + s2
            h11, h12, h22 = h11 + s1 * s1, h12 + s1 * s2, h22 + s2 * s2
        determinant = h11 * h22 - h12 * h12
        if determinant <= 0:
            break
        step1, step2 = (h22 * g1 - h12 * g2) / determinant, (h11 * g2 - h12 * g1) / determinant
        decrement = math.sqrt(max(g1 * step1 + g2 * step2, 0.0))
        rising += step1 / (1 + decrement)
        curved += step2 / (1 + decrement)
        if decrement < 1e-8:
            break
    return 1 - rising - curved, rising, curved
