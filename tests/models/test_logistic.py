import numpy as np
import pytest
from numba import njit
from scipy import special

from stream.models.logistic import expit, logit


def test_arrays_agree_with_scipy_far_into_the_tails():
    log_odds = np.array([-200.0, -31.0, -1.5, 0.0, 4.0, 31.0])
    assert expit(log_odds) == pytest.approx(special.expit(log_odds), rel=1e-14, abs=0)
    probabilities = np.array([1e-30, 0.01, 0.5, 0.99])
    assert logit(probabilities) == pytest.approx(special.logit(probabilities), rel=1e-14)


def test_a_kernel_can_call_both_on_single_numbers():
    @njit
    def with_doubled_odds(probability):
        return expit(logit(probability) + np.log(2))

    assert with_doubled_odds(0.2) == pytest.approx(1 / 3)
