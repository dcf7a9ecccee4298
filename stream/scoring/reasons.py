"""Why a transaction scored as it did, in sentences."""

import math

import numpy as np

from stream.events.messages import Reason
from stream.features.catalogue import catalogue_of
from stream.features.family import Feature
from stream.records.schema import Schema
from stream.records.text import CATEGORY_FLOOR
from stream.scoring.model import Model

_UNITS_A_DAY = {"days": 1, "hours": 24, "minutes": 1_440}


class FeatureReader:
    """Gives features back as people know them: a category by its text, a missing value as None."""

    def __init__(self, schema: Schema, names: tuple[str, ...]) -> None:
        self._catalogue = catalogue_of(schema)
        self._names = names
        self._text_fields = schema.text_fields

    def value(self, index: int, values: np.ndarray, text: list[str]) -> float | str | None:
        """Of feature `index`, given one transaction's features and text."""
        name, value = self._names[index], float(values[index])
        if value >= CATEGORY_FLOOR and name in self._text_fields:
            return text[self._text_fields.index(name)]
        return None if math.isnan(value) else float(f"{value:.7g}")

    def reasons(
        self, model: Model, features: np.ndarray, texts: list[list[str]], limit: int = 3
    ) -> list[list[Reason]]:
        """For each transaction, the features that raised its score most. There is always one."""
        contributions = model.contributions(self._names, features)
        strongest = np.argsort(-contributions, axis=0, kind="stable")[:limit]
        rounded = np.take_along_axis(contributions, strongest, 0).round(3)
        rows = zip(strongest.T.tolist(), rounded.T.tolist(), features.T, texts, strict=True)
        return [self._reasons_of_one(*row) for row in rows]

    def _reasons_of_one(
        self, indices: list[int], contributions: list[float], values: np.ndarray, text: list[str]
    ) -> list[Reason]:
        reasons: list[Reason] = []
        for index, contribution in zip(indices, contributions, strict=True):
            if contribution > 0 or not reasons:
                feature = self._catalogue[self._names[index]]
                value = self.value(index, values, text)
                reasons.append(Reason(feature.name, value, contribution, sentence(feature, value)))
        return reasons


def sentence(feature: Feature, value: float | str | None) -> str:
    if value is None or (value == 0 and feature.if_absent):
        return feature.if_absent or f"no {feature.name} is known"
    if "{span}" in feature.sentence:
        return feature.sentence.format(value, span=_span(float(value)))
    is_whole = isinstance(value, float) and value.is_integer()
    return feature.sentence.format(int(value) if is_whole else value)


def _span(days: float) -> str:
    """In the largest unit of which there are at least two."""
    for unit, units_a_day in _UNITS_A_DAY.items():
        if days >= 2 / units_a_day:
            return f"{days * units_a_day:.0f} {unit}"
    return f"{days * 86_400:.0f} s"
