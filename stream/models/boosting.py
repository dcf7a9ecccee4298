"""Boosted trees, fitted by LightGBM to the likelihood of late labels."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from stream.models.inputs import Inputs
from stream.models.late_labels import Evidence
from stream.models.trees import MAX_DEPTH, Trees
from stream.settings import Settings

_MOST_LEAVES = 4_000  # In all trees together. It keeps a model within one record.
_FRAUDS_A_LEAF = 250  # Few frauds support only small trees.
_MANY_FRAUDS = 2_000  # From here on the data shows each feature's direction by itself.
_PATIENCE = 15  # Rounds


class Booster:
    """Fits trees to any rows of one table of features."""

    def __init__(
        self,
        inputs: Inputs,
        x: np.ndarray,
        evidence: Evidence,
        directions: Mapping[str, int],
        settings: Settings,
    ) -> None:
        self._inputs, self._evidence = inputs, evidence
        frauds = int(evidence.fraud.sum())
        leaves, few = min(4 + frauds // _FRAUDS_A_LEAF, settings.leaves), int(frauds < _MANY_FRAUDS)
        self._base, self._most_rounds = evidence.base_margin, _MOST_LEAVES // max(leaves, 10)
        self._parameters: dict[str, Any] = {
            "num_leaves": leaves,
            "max_depth": MAX_DEPTH,
            "learning_rate": settings.learning_rate,
            "feature_fraction": settings.feature_fraction,
            "lambda_l2": settings.regularization,
            "monotone_constraints": [few * directions.get(name, 0) for name in inputs.names],
            "max_delta_step": 4.0,  # Newton's step overshoots where frauds are rare.
            "min_data_in_leaf": 1,  # LightGBM infers counts from curvature, which is uneven here.
            "min_sum_hessian_in_leaf": 0.05,
            "min_data_per_group": 20,
            # Fraud meets sharp limits in the amount, so that gets the finest grid.
            "max_bin_by_feature": [1_023 if name == "amount" else 127 for name in inputs.names],
            "metric": "none",
            "num_threads": 1,
            "deterministic": True,
            "force_row_wise": True,
            "verbose": -1,
        }
        categories = np.flatnonzero(inputs.sizes >= 0).tolist()
        self._table = lightgbm.Dataset(
            x.T, evidence.fraud, categorical_feature=categories, params=self._parameters
        ).construct()

    def fit_until_no_better(self, rows: np.ndarray, check_rows: np.ndarray) -> Trees:
        check = self._evidence[check_rows]

        def loss(margin: np.ndarray, _: Any) -> tuple[str, float, bool]:
            return "loss", check.total_loss(margin + self._base), False

        enough = 2e-4 * loss(np.zeros(check_rows.size), None)[1]
        stop = lightgbm.early_stopping(_PATIENCE, min_delta=enough, verbose=False)
        watched = [self._table.subset(check_rows.tolist())]
        return self.fit(rows, self._most_rounds, valid_sets=watched, feval=loss, callbacks=[stop])

    def fit(self, rows: np.ndarray, rounds: int, **watch: Any) -> Trees:
        evidence = self._evidence[rows]
        objective = {"objective": lambda margin, _: evidence.derivatives(margin + self._base)}
        table = self._table.subset(rows.tolist())
        booster = lightgbm.train(self._parameters | objective, table, rounds, **watch)
        return Trees.from_lightgbm(booster.dump_model(), self._inputs, self._base)
