from pathlib import Path

import numpy as np
import pytest
from numba import njit
from scipy.optimize import minimize

from stream.models.intensity import DEGREES, compensator, fit

COAL = Path(__file__).parents[3] / "shared/data/reference/coal.csv"


def log_likelihood(coefficients, times, span):
    intensity = np.polynomial.Polynomial(coefficients)
    return np.log(np.maximum(intensity(times), 1e-300)).sum() - intensity.integ()(span)


def constrained_optimum(times, degree):
    """The paper's problem on [0, 1], handed to SLSQP as it is written."""
    n = len(times)
    result = minimize(
        lambda x: -log_likelihood(n * x, times, 1.0) / n,
        [1.0, 0.0, 0.0][: degree + 1],
        method="SLSQP",
        bounds=[(0, None), (None, None), (0, None)][: degree + 1],
        constraints={"type": "ineq", "fun": lambda x: x[0] + x[1]},
        options={"ftol": 1e-13, "maxiter": 500},
    )
    return -result.fun * n


def test_the_homogeneous_rate_is_one_over_the_mean_wait():
    waits = [2.0, 3.0, 7.0]
    assert fit(np.cumsum(waits), 20.0, DEGREES["homogeneous"]) == (1 / np.mean(waits), 0, 0)


@pytest.mark.parametrize("degree", DEGREES.values())
def test_no_fraud_or_no_time_means_no_intensity(degree):
    assert fit(np.empty(0), 10.0, degree) == (0, 0, 0)
    assert fit(np.zeros(2), 0.0, degree) == (0, 0, 0)


@pytest.mark.parametrize("degree", [1, 2])
def test_fits_reach_the_constrained_optimum(degree):
    rng = np.random.default_rng(degree)
    for _ in range(80):
        times = np.sort(rng.beta(*rng.uniform(0.5, 2.0, 2), rng.integers(1, 60)))
        a, b, c = fit(times, 1.0, degree)
        assert min(a, a + b, c) >= -1e-9
        assert log_likelihood((a, b, c), times, 1.0) == pytest.approx(
            constrained_optimum(times, degree), abs=1e-6
        )


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(
    "times", [[0], [1], [0, 0], [0, 1], [0.5] * 3, [2 / 3] * 2, [0, 0.5, 1], [0] + [1] * 40]
)
def test_ties_and_frauds_at_the_ends_reach_it_too(times, degree):
    times = np.array(times, float)
    assert log_likelihood(fit(times, 1.0, degree), times, 1.0) == pytest.approx(
        constrained_optimum(times, degree), abs=1e-6
    )


def test_frauds_at_time_zero_alone_are_spread_over_the_span():
    assert fit(np.zeros(2), 8.0, 0) == (0.25, 0, 0)


def test_the_unit_of_time_does_not_change_the_frauds_expected():
    days = np.array([1.0, 2.0, 40.0, 70.0, 85.0, 89.0])
    day = 86_400e6
    expected = compensator(*fit(days, 90.0, 2), 90.0, 95.0)
    assert expected > 0
    assert compensator(*fit(days * day, 90 * day, 2), 90 * day, 95 * day) == pytest.approx(expected)


@pytest.mark.skipif(not COAL.exists(), reason="the coal-mining disaster dates are not here")
def test_the_coal_disasters_give_scipys_figures():
    times = np.loadtxt(COAL, delimiter=",", skiprows=1, usecols=1) - 1851
    homogeneous, linear, quadratic = (fit(times, 112.0, degree) for degree in range(3))
    assert homogeneous == pytest.approx((1.717321, 0, 0), abs=1e-6)
    # SLSQP's line is good to four digits only: it expects 190.992 disasters, the optimum all 191.
    slsqp = (3.14800, -0.0257627, 0)
    assert linear == pytest.approx(slsqp, rel=1e-4)
    assert log_likelihood(linear, times, 112.0) > log_likelihood(slsqp, times, 112.0)
    scores = [(times**k / (linear[0] + linear[1] * times)).sum() for k in (0, 1)]
    assert scores == pytest.approx([112, 112**2 / 2], rel=1e-10)
    assert quadratic == pytest.approx((3.19801, -0.0285536, 2.5435e-5), rel=1e-4)
    assert log_likelihood(linear, times, 112.0) == pytest.approx(-60.616366, abs=1e-6)
    assert log_likelihood(quadratic, times, 112.0) == pytest.approx(-60.249749, abs=1e-6)


def test_a_true_linear_intensity_is_recovered():
    rng = np.random.default_rng(0)
    a = 200.0
    b = 8.0
    span = 100.0
    peak = a + b * span
    candidates = np.sort(rng.uniform(0, span, rng.poisson(peak * span)))
    times = candidates[rng.uniform(0, peak, len(candidates)) < a + b * candidates]
    assert fit(times, span, 1) == pytest.approx((a, b, 0), rel=0.05)


def test_the_compensator_counts_only_positive_intensity():
    rng = np.random.default_rng(0)
    for _ in range(300):
        a, b, c = rng.normal(size=3) * (rng.random(3) < 0.8)
        t = np.linspace(*np.sort(rng.uniform(-4, 4, 2)), 20_001)
        expected = np.trapezoid(np.maximum(a + b * t + c * t * t, 0), t)
        assert compensator(a, b, c, t[0], t[-1]) == pytest.approx(expected, abs=1e-6)


def test_an_empty_or_backward_interval_expects_no_fraud():
    assert compensator(1.0, 1.0, 1.0, 5.0, 5.0) == 0
    assert compensator(-1.0, 0.0, 0.0, 5.0, 2.0) == 0


def test_another_kernel_finds_that_a_fit_expects_as_many_frauds_as_it_saw():
    @njit
    def expected(times, span):
        a, b, c = fit(times, span, 2)
        return compensator(a, b, c, 0.0, span)

    assert expected(np.array([1.0, 4.0, 9.0]), 10.0) == pytest.approx(3)
