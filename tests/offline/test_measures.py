import math

import numpy as np
import pytest
from sklearn import metrics as reference

from stream.offline.measures import Confusion, average_precision, log_loss, roc_auc


def sample(decimals):
    rng = np.random.default_rng(decimals)
    probability = rng.beta(0.5, 3, 2_000)
    return rng.random(2_000) < probability, probability.round(decimals)


@pytest.mark.parametrize("decimals", [0, 1, 2, 12])
def test_ranking_and_loss_equal_scikit_learns_however_many_ties(decimals):
    fraud, score = sample(decimals)
    assert roc_auc(fraud, score) == pytest.approx(reference.roc_auc_score(fraud, score))
    assert average_precision(fraud.astype(int), score) == pytest.approx(
        reference.average_precision_score(fraud, score)
    )
    assert log_loss(fraud, score) == pytest.approx(reference.log_loss(fraud, score))


def test_the_confusion_matrix_and_its_rates_equal_scikit_learns():
    fraud, score = sample(3)
    alert = score > 0.3
    confusion = Confusion.of(fraud, alert)
    (tn, fp), (fn, tp) = reference.confusion_matrix(fraud, alert)
    (specificity, fpr), (fnr, _) = reference.confusion_matrix(fraud, alert, normalize="true")
    assert confusion == Confusion(tp, fp, fn, tn)
    assert confusion.precision == pytest.approx(reference.precision_score(fraud, alert))
    assert confusion.recall == pytest.approx(reference.recall_score(fraud, alert))
    assert confusion.f1 == pytest.approx(reference.f1_score(fraud, alert))
    assert confusion.accuracy == pytest.approx(reference.accuracy_score(fraud, alert))
    assert confusion.specificity == pytest.approx(specificity)
    assert confusion.false_positive_rate == pytest.approx(fpr)
    assert confusion.false_negative_rate == pytest.approx(fnr)


def test_a_figure_that_is_undefined_is_nan():
    none = np.zeros(3, bool)
    score = np.array([0.1, 0.2, 0.3])
    assert math.isnan(roc_auc(none, score))
    assert math.isnan(roc_auc(~none, score))
    assert math.isnan(average_precision(none, score))
    assert math.isnan(log_loss(none[:0], score[:0]))
    assert math.isnan(Confusion.of(none, none).precision)
