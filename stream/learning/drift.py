"""Drift of the score and the features since the deciding model was made. It needs no labels."""

import numpy as np

from stream.features.catalogue import Catalogue
from stream.scoring.model import Model, Reference

SCORE = "fraud_probability"
_BINS = 10  # And one more for missing values.
_CALENDAR = ("hour", "weekday")


def reference_of(
    model: Model, catalogue: Catalogue, features: np.ndarray, threshold: float
) -> Reference:
    names = catalogue.names
    watched = [n for n in names if "trees" in catalogue[n].models and n not in _CALENDAR]
    scores = model.predict(names, features)
    columns = [scores, *(features[names.index(name)] for name in watched)]
    edges = np.zeros((len(columns), _BINS - 1), np.float32)
    for row, column in zip(edges, columns, strict=True):
        present = np.sort(column[~np.isnan(column)])
        if present.size:
            row[:] = present[np.arange(1, _BINS) * present.size // _BINS]
    shares = np.array(list(map(_shares, columns, edges)), np.float32)
    alert_rate = float((scores > threshold).mean())
    return Reference(float(scores.mean()), alert_rate, (SCORE, *watched), edges, shares)


def drift(model: Model, names: tuple[str, ...], features: np.ndarray) -> dict[str, float]:
    """The population stability index. Above 0.25 is commonly read as a real change."""
    if model.reference is None:
        return {}
    columns = dict(zip(names, features, strict=True)) | {SCORE: model.predict(names, features)}
    indices = {}
    reference = model.reference
    for name, edges, before in zip(reference.names, reference.edges, reference.shares, strict=True):
        if name in columns:
            now = _shares(columns[name], edges)
            indices[name] = float(((now - before) * np.log(now / before)).sum())
    return indices


def _shares(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    bins = np.where(np.isnan(values), _BINS, np.searchsorted(edges, values.astype(np.float32)))
    return np.bincount(bins, minlength=_BINS + 1) / values.size + 1e-3
