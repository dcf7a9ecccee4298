"""What is known of one scored transaction, and the words to say it in.

A reason states only what an analyst can check against the history: whole counts, real windows and
amounts of money. A faded count is never shown. Its reason gives an exact count instead, or nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stream.events.money import decimals_of
from stream.features.windows import KEPT, WINDOW_WORDS
from stream.records.text import CATEGORY_FLOOR
from stream.settings import DAY, HOUR, MINUTE

_MAX_EXACT_MINOR_UNITS = 2_000_000  # A feature has seven digits.


@dataclass(slots=True)
class Facts:
    positions: Mapping[str, int]  # Of the features, by name.
    features: Sequence[float]
    text: Mapping[str, str]  # By field.
    time: float
    amount: float  # As it was sent.
    value: float  # The same, converted. Features that are money are in this unit.
    currency: str

    def __getitem__(self, feature: str) -> float:
        """NaN if it is missing, or was not recorded."""
        position = self.positions.get(feature)
        return math.nan if position is None else self.features[position]

    def shown(self, feature: str) -> float | str | None:
        """As people know it: a category by its text, and a missing value as None."""
        value = self[feature]
        if value >= CATEGORY_FLOOR and feature in self.text:
            return self.text[feature]
        return None if math.isnan(value) else float(f"{value:.7g}")

    def money(self, value: float) -> str:
        """A feature that is money, in the transaction's own currency."""
        amount = value * (self.amount / self.value if self.value else 1.0)
        if abs(amount) * 10 ** decimals_of(self.currency) < _MAX_EXACT_MINOR_UNITS:
            return self._in_currency(amount, decimals_of(self.currency))
        return f"about {self._in_currency(float(f'{amount:.4g}'), 0)}"

    @property
    def own_amount(self) -> str:
        return self._in_currency(self.amount, decimals_of(self.currency))

    def busiest(self, subject: str, counted: str, windows: Sequence[str]) -> str | None:
        """Such as "this device had 5 clients in 1 hour". None unless there were at least two.

        It takes the shortest of the windows that has the highest count.
        """
        counts = {
            window: min(self[f"{subject}.{counted}_{window}"], KEPT + 1) for window in windows
        }
        window = max(counts, key=counts.__getitem__)
        if not counts[window] >= 2:
            return None
        count = f"more than {KEPT}" if counts[window] > KEPT else f"{counts[window]:.0f}"
        return f"this {subject} had {count} {counted} in {WINDOW_WORDS[window]}"

    def _in_currency(self, amount: float, decimals: int) -> str:
        return f"{amount:,.{decimals}f} {self.currency}".rstrip()


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def span(days: float) -> str:
    """In the largest unit of which there are at least two, to the nearest whole one."""
    seconds = days * DAY
    for unit, size in (("day", DAY), ("hour", HOUR), ("minute", MINUTE)):
        if seconds >= 2 * size:
            return plural(round(seconds / size), unit)
    return plural(round(seconds), "second")
