import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit
from sklearn.linear_model import LogisticRegression

from stream.models.mixed import fit

REFERENCE = Path(__file__).parents[3] / "shared/data/reference"
needs_reference = pytest.mark.skipif(not REFERENCE.exists(), reason="lme4's fits are not here")


def grouped(rows, groups, coefficients, sigma, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(coefficients) - 1))
    codes = rng.integers(groups, size=rows)
    logits = coefficients[0] + x @ coefficients[1:] + rng.normal(0, sigma, groups)[codes]
    return x, (rng.random(rows) < expit(logits)).astype(float), codes


def sampled_down(rows, clients, seed=0):
    """Like a live refit: rare and nearly separable frauds, heavy genuine rows, idle covariates."""
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.02).astype(float)
    x = rng.normal(size=(rows, 6)) @ rng.normal(size=(6, 30)) + rng.normal(size=(rows, 30))
    x[:, :8] += 4 * y[:, None]
    x[:, 8] = y * (rng.random(rows) < 0.3)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    x[:, -3] = x[:, 0]
    x[:, -2] = 0.0
    x[:, -1] = 0.7
    groups = np.unique(rng.integers(clients, size=rows), return_inverse=True)[1]
    return x, y, groups, np.where(y, 1.0, rng.choice([20.0, 2_000.0], rows))


def slow_laplace(beta, sigma, x, y, groups, weights):
    def one_group(logits, y, w):
        mode = brentq(lambda b: w @ (y - expit(logits + b)) - b / sigma**2, -30, 30, xtol=1e-14)
        eta = logits + mode
        likelihood = w @ (y * log_expit(eta) + (1 - y) * log_expit(-eta))
        curvature = w @ (expit(eta) * expit(-eta))
        return likelihood - (mode / sigma) ** 2 / 2 - np.log(1 + sigma**2 * curvature) / 2

    logits = beta[0] + x @ beta[1:]
    masks = (groups == group for group in np.unique(groups))
    return sum(one_group(logits[mask], y[mask], weights[mask]) for mask in masks)


def assert_matches_lme4(name, x, y, groups):
    expected = json.loads((REFERENCE / "glmer_laplace.json").read_text())[name]
    fitted = fit(x.to_numpy(), y.to_numpy(), np.unique(groups, return_inverse=True)[1])
    assert fitted.converged
    assert fitted.coefficients == pytest.approx(list(expected["coef"].values()), abs=1e-3)
    assert fitted.sigma == pytest.approx(expected["sd_intercept"], abs=1e-3)
    assert fitted.standard_errors == pytest.approx(list(expected["se"].values()), rel=1e-3)
    assert fitted.intercepts == pytest.approx(list(expected["ranef"].values()), abs=1e-3)
    assert fitted.log_likelihood == pytest.approx(expected["loglik"], abs=1e-3)


@needs_reference
def test_the_contraception_survey_matches_lme4():
    data = pl.read_csv(REFERENCE / "Contraception.csv", schema_overrides={"livch": pl.String})
    children = {n: pl.col("livch") == n for n in ("1", "2", "3+")}
    x = data.select("age", square=pl.col("age") ** 2, urban=pl.col("urban") == "Y", **children)
    assert_matches_lme4("contraception", x, data["use"] == "Y", data["district"])


@needs_reference
def test_the_cattle_herds_match_lme4():
    data = pl.read_csv(REFERENCE / "cbpp_bernoulli.csv").cast(pl.Int64)
    x = data.select(**{str(n): pl.col("period") == n for n in (2, 3, 4)}).cast(pl.Float64)
    assert_matches_lme4("cbpp_bernoulli", x, data["y"], data["herd"])


@pytest.mark.parametrize("ridge", [0.0, 5.0])
def test_the_fit_is_the_maximum_and_the_curvature_of_an_obvious_laplace_objective(ridge):
    x, y, groups = grouped(150, 15, [-0.5, 1.0, -0.5], 1.0)
    groups[:10] = np.arange(15, 25)  # Some groups of one row.
    weights = np.random.default_rng(1).uniform(0.5, 3, len(y))

    def loss(theta):
        penalty = ridge * (theta[1:3] ** 2).sum() / 2
        return penalty - slow_laplace(theta[:3], theta[3], x, y, groups, weights)

    best = minimize(loss, [0, 0, 0, 1]).x
    steps = np.eye(4) * 1e-3
    differences = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(differences) / 4e-6)))

    fitted = fit(x, y, groups, weights, ridge=ridge)
    assert [*fitted.coefficients, fitted.sigma] == pytest.approx(best, abs=2e-4)
    assert fitted.standard_errors == pytest.approx(errors[:3], rel=1e-3)
    assert fitted.log_likelihood == pytest.approx(
        slow_laplace(fitted.coefficients, fitted.sigma, x, y, groups, weights)
    )


def test_a_weight_counts_as_that_many_rows():
    x, y, groups = grouped(400, 40, [-1.0, 1.0], 1.0)
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    weighted = fit(x, y, groups, counts)
    repeated = fit(x[rows], y[rows], groups[rows])
    assert weighted.coefficients == pytest.approx(repeated.coefficients)
    assert weighted.sigma == pytest.approx(repeated.sigma)


@pytest.mark.parametrize("max_sigma", [0.0, 10.0])
def test_identical_groups_leave_plain_logistic_regression(max_sigma):
    x, y, _ = grouped(100, 1, [-1.0, 1.0, 0.5], 0.0)
    x = np.tile(x, (5, 1))
    y = np.tile(y, 5)
    groups = np.repeat(np.arange(5), 100)
    plain = LogisticRegression(C=1 / 3, tol=1e-10).fit(x, y)
    fitted = fit(x, y, groups, ridge=3.0, max_sigma=max_sigma)
    assert fitted.converged and fitted.sigma == 0 and not fitted.intercepts.any()
    assert fitted.coefficients == pytest.approx([*plain.intercept_, *plain.coef_[0]], abs=1e-4)


def test_true_coefficients_and_sigma_are_recovered():
    truth = [-1.0, *np.linspace(-1, 1, 8)]
    fitted = fit(*grouped(100_000, 5_000, truth, 0.8))
    assert (abs(fitted.coefficients - truth) < 4 * fitted.standard_errors).all()
    assert fitted.sigma == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("clients", [50, 2_000, 1_000_000])
def test_sampled_and_nearly_separable_data_converge_repeatably(clients):
    data = sampled_down(5_000, clients)
    fitted, again = (fit(*data, ridge=1.0, max_sigma=1.5) for _ in range(2))
    assert fitted.converged and fitted.sigma <= 1.5
    assert np.isfinite(np.r_[fitted.standard_errors, fitted.intercepts]).all()
    assert fitted.coefficients[-2:] == pytest.approx([0, 0], abs=1e-9)
    assert fitted.coefficients[-3] == pytest.approx(fitted.coefficients[1])
    assert np.array_equal(fitted.coefficients, again.coefficients)


def test_max_sigma_stops_the_runaway_among_groups_of_one_row():
    x, y, _ = grouped(3_000, 1, [-3.0, 1.0], 0.0)
    data = x, y, np.arange(len(y)), np.where(y, 1.0, 100.0)
    assert fit(*data).sigma > 5
    bounded = fit(*data, max_sigma=1.5)
    assert bounded.converged and bounded.sigma == 1.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ridge", [0.0, 1.0])
@pytest.mark.parametrize("rows", [0, 1, 2, 200])
@pytest.mark.parametrize("cut", [-np.inf, 0.0, np.inf])
def test_data_of_one_class_or_fully_separated_give_finite_answers(cut, rows, ridge):
    x = np.c_[np.linspace(-1, 1, rows), np.ones(rows)]
    y = x[:, 0] > cut
    fitted = fit(x, y, np.arange(rows) // 2, ridge=ridge)
    assert np.isfinite(np.hstack(list(vars(fitted).values()))).all()
    logits = fitted.coefficients[0] + x @ fitted.coefficients[1:]
    assert np.array_equal(logits > 0, y)
