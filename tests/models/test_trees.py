import lightgbm
import numpy as np
import pytest

from stream.models.inputs import Inputs
from stream.models.trees import MAX_DEPTH, Trees
from stream.records.envelope import pack, unpack
from stream.records.migrations import VERSIONS
from stream.records.text import CATEGORY_FLOOR

NAMES = ("smooth", "gappy", "whole", "category", "never missing in training")


def table(rng, rows, categories):
    features = rng.normal(size=(len(NAMES), rows)).astype(np.float32)
    features[1, rng.random(rows) < 0.3] = np.nan
    features[2] = rng.integers(-3, 4, rows)
    levels = rng.integers(categories, size=rows)
    features[3] = np.where(rng.random(rows) < 0.1, np.nan, CATEGORY_FLOOR * (1 + levels))
    margin = features[0] * features[2] + 2 * np.isnan(features[1]) + (levels % 3) + features[4]
    return features, rng.random(rows) < 1 / (1 + np.exp(2 - margin))


@pytest.fixture(scope="module", params=[2, 12, 32])
def fitted(request):
    rng = np.random.default_rng(request.param)
    features, fraud = table(rng, 4_000, categories=40)
    inputs = Inputs.learn(NAMES, features, NAMES)
    data = lightgbm.Dataset(inputs.encode(NAMES, features).T, fraud, categorical_feature=[3])
    shape = {"num_leaves": request.param, "max_depth": MAX_DEPTH, "min_data_per_group": 10}
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "learning_rate": 0.5, **shape}, data, 40
    )
    trees = Trees.from_lightgbm(booster.dump_model(), inputs, base=0.0)
    with pytest.MonkeyPatch.context() as patch:  # Trees are stored only as a part of a model.
        patch.setitem(VERSIONS, "Trees", 1)
        trees = unpack(pack(trees), Trees)
    new, _ = table(rng, 700, categories=50)
    new[4, ::7] = np.nan
    # A split on "is it missing?" has the largest threshold, and no feature is ever infinite.
    numeric = trees.splits[(trees.splits["categories"] < 0) & (trees.splits["threshold"] < 1e38)]
    for row, split in enumerate(numeric[:300]):  # Values on a threshold, and just past it.
        feature = NAMES.index(trees.inputs.names[split["input"]])
        new[feature, 2 * row : 2 * row + 2] = (
            split["threshold"],
            np.nextafter(split["threshold"], np.inf),
        )
    new[np.abs(new) < 1e-30] = 0
    return booster, inputs.encode(NAMES, new).T, trees, new


def test_margins_equal_lightgbms_on_missing_values_and_new_categories(fitted):
    booster, x, trees, features = fitted
    assert (trees.splits["categories"] >= 0).any()
    np.testing.assert_allclose(
        trees.margins(NAMES, features), booster.predict(x, raw_score=True), atol=1e-12
    )


def test_contributions_equal_lightgbms_shap_values(fitted):
    booster, x, trees, features = fitted
    expected = booster.predict(x, pred_contrib=True).T[list(map(NAMES.index, trees.inputs.names))]
    np.testing.assert_allclose(trees.contributions(NAMES, features), expected, atol=1e-5)


def test_inputs_are_found_by_name_and_one_that_is_gone_is_missing(fitted):
    _, _, trees, features = fitted
    gone = features.copy()
    gone[1] = np.nan
    names = ("new", *NAMES[:1:-1], NAMES[0])
    moved = np.vstack([features[:1], features[:1:-1], features[:1]])
    assert trees.margins(names, moved).tolist() == trees.margins(NAMES, gone).tolist()
