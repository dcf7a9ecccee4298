"""Boosted trees, fitted by LightGBM to the likelihood of late labels."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from stream.models.inputs import Inputs
from stream.models.late_labels import Evidence
from stream.models.trees import MAX_DEPTH, Trees
from stream.settings import Settings

_MAX_TOTAL_LEAVES = 4_000  # In all trees together. It keeps a model within one record.
_FRAUDS_PER_LEAF = 250  # Few frauds support only small trees.
_MANY_FRAUDS = 2_000  # With fewer, each feature is constrained to its declared direction.
_PATIENCE = 15  # Rounds without improvement, after which a fit stops.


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
        self._inputs = inputs
        self._evidence = evidence
        self._base_margin = evidence.base_margin
        frauds = int(evidence.fraud.sum())
        leaves = min(4 + frauds // _FRAUDS_PER_LEAF, settings.leaves)
        constraints = directions if frauds < _MANY_FRAUDS else {}
        self._max_rounds = _MAX_TOTAL_LEAVES // max(leaves, 10)
        self._parameters: dict[str, Any] = {
            "num_leaves": leaves,
            "max_depth": MAX_DEPTH,
            "learning_rate": settings.learning_rate,
            "feature_fraction": settings.feature_fraction,
            "lambda_l2": settings.regularization,
            "monotone_constraints": [constraints.get(name, 0) for name in inputs.names],
            "max_delta_step": 4.0,  # Newton's step overshoots where frauds are rare.
            "min_data_in_leaf": 1,  # LightGBM infers counts from curvature, which is uneven here.
            "min_sum_hessian_in_leaf": 0.05,
            "min_data_per_group": 20,
            # Fraud patterns often have sharp limits in the amount, so it gets the most bins.
            "max_bin_by_feature": [1_023 if name == "amount" else 127 for name in inputs.names],
            "metric": "none",
            "num_threads": 1,
            "deterministic": True,
            "force_row_wise": True,
            "verbose": -1,
        }
        categories = np.flatnonzero(inputs.sizes >= 0).tolist()
        self._dataset = lightgbm.Dataset(
            x.T, evidence.fraud, categorical_feature=categories, params=self._parameters
        ).construct()

    def fit_until_no_better(self, rows: np.ndarray, check_rows: np.ndarray) -> Trees:
        """Add trees until the loss on `check_rows` stops falling."""
        held_out = self._evidence[check_rows]

        def loss(margin: np.ndarray, _: Any) -> tuple[str, float, bool]:
            higher_is_better = False
            return "loss", held_out.total_loss(margin + self._base_margin), higher_is_better

        loss_without_trees = held_out.total_loss(np.full(check_rows.size, self._base_margin))
        min_improvement = 2e-4 * loss_without_trees
        stop = lightgbm.early_stopping(_PATIENCE, min_delta=min_improvement, verbose=False)
        validation = [self._dataset.subset(check_rows.tolist())]
        return self.fit(rows, self._max_rounds, valid_sets=validation, feval=loss, callbacks=[stop])

    def fit(self, rows: np.ndarray, rounds: int, **train_options: Any) -> Trees:
        evidence = self._evidence[rows]
        objective = {
            "objective": lambda margin, _: evidence.derivatives(margin + self._base_margin)
        }
        dataset = self._dataset.subset(rows.tolist())
        booster = lightgbm.train(self._parameters | objective, dataset, rounds, **train_options)
        return Trees.from_lightgbm(booster.dump_model(), self._inputs, self._base_margin)
