"""Why a transaction scored as it did, in sentences."""

import math

import numpy as np

from stream.events.messages import Reason
from stream.records.text import CATEGORY_FLOOR
from stream.records.transactions import TEXT_FIELDS
from stream.scoring.features import declaration
from stream.scoring.model import Model
from stream.settings import ATTRIBUTE_PREFIX

_SPANS = ((2.0, 1, "days"), (2 / 24, 24, "hours"), (2 / 1_440, 1_440, "minutes"))


def reasons(
    model: Model,
    names: tuple[str, ...],
    features: np.ndarray,
    texts: list[list[str]],
    most: int = 3,
) -> list[list[Reason]]:
    """For each transaction, the features that raised its score most. There is always one."""
    contributions = model.contributions(names, features)
    top = np.argsort(-contributions, axis=0, kind="stable")[:most]
    amounts = np.take_along_axis(contributions, top, 0).round(3).T.tolist()
    reader = FeatureReader(names)
    return [
        [
            reader.reason(names[index], amount, values, text)
            for rank, (index, amount) in enumerate(zip(indices, row_amounts, strict=True))
            if amount > 0 or rank == 0
        ]
        for indices, row_amounts, values, text in zip(
            top.T.tolist(), amounts, features.T, texts, strict=True
        )
    ]


class FeatureReader:
    """Gives features back as people know them: a category by its text, a missing value as None."""

    def __init__(self, names: tuple[str, ...]) -> None:
        attributes = [name for name in names if name.startswith(ATTRIBUTE_PREFIX)]
        self._at = dict(zip(names, range(len(names)), strict=True))
        self._text_fields = (*TEXT_FIELDS, *attributes)

    def value(self, name: str, values: np.ndarray, text: list[str]) -> float | str | None:
        value = float(values[self._at[name]]) if name in self._at else math.nan
        if value >= CATEGORY_FLOOR and name in self._text_fields:
            return text[self._text_fields.index(name)]
        return None if math.isnan(value) else float(f"{value:.7g}")

    def reason(self, name: str, contribution: float, values: np.ndarray, text: list[str]) -> Reason:
        value = self.value(name, values, text)
        return Reason(name, value, contribution, sentence(name, value))


def sentence(name: str, value: float | str | None) -> str:
    feature = declaration(name)
    if value is None or (value == 0 and feature.otherwise):
        return feature.otherwise or f"no {name} is known"
    if "{span}" in feature.sentence:
        return feature.sentence.format(value, span=_span(float(value)))
    whole = isinstance(value, float) and value.is_integer()
    return feature.sentence.format(int(value) if whole else value)


def _span(days: float) -> str:
    for least, scale, unit in _SPANS:
        if days >= least:
            return f"{days * scale:.0f} {unit}"
    return f"{days * 86_400:.0f} s"
