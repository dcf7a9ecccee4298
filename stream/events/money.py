"""Amounts in major units, and in one currency wherever a rate is configured.

In arrays, a currency is a `unit`: its code as a category, or 0 where it is not known.
"""

import math
from collections.abc import Mapping

import numpy as np

from stream.records.text import category_of, keys_of
from stream.settings import Settings

# ISO 4217's currencies whose minor unit is not a hundredth.
_NO_DECIMALS = "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF"
_THREE_DECIMALS = "BHD IQD JOD KWD LYD OMR TND"
_MINOR_PER_MAJOR = {
    **dict.fromkeys(_NO_DECIMALS.split(), 1),
    **dict.fromkeys(_THREE_DECIMALS.split(), 1_000),
}
_USUAL_MINOR_PER_MAJOR = 100


def unit_of(currency: str) -> float:
    return float(category_of(keys_of([currency.upper()])[0]))


def decimals_of(currency: str) -> int:
    return round(math.log10(_MINOR_PER_MAJOR.get(currency, _USUAL_MINOR_PER_MAJOR)))


def comparable(units: np.ndarray, unit: float) -> np.ndarray:
    """Whether amounts in these units can be compared with amounts in `unit`."""
    return (units == unit) | (units == 0) | (unit == 0)


class AmountConverter:
    def __init__(self, settings: Settings) -> None:
        self._is_in_minor_units = settings.minor_units
        self._minor_per_major = _keyed_by_unit(_MINOR_PER_MAJOR)
        self._base_unit = 0.0
        self._rates: dict[float, float] = {}
        if settings.currency:
            self._base_unit = unit_of(settings.currency)
            self._rates = _keyed_by_unit({settings.currency: 1, **settings.rates})

    def convert(self, rows: np.ndarray) -> None:
        """Put each transaction's `amount` in major units, and fill in its `value` and `unit`."""
        currency = rows["currency"]
        rows["unit"] = np.where(np.isnan(currency), self._base_unit, currency)
        rows["value"] = rows["amount"]
        if not self._is_in_minor_units and not self._rates:
            return
        for unit in np.unique(rows["unit"]).tolist():
            in_unit = rows["unit"] == unit
            if self._is_in_minor_units:
                rows["amount"][in_unit] /= self._minor_per_major.get(unit, _USUAL_MINOR_PER_MAJOR)
            rows["value"][in_unit] = rows["amount"][in_unit] * self._rates.get(unit, 1)
        has_rate = np.isin(rows["unit"], list(self._rates))
        rows["unit"][has_rate] = self._base_unit


def _keyed_by_unit(by_currency: Mapping[str, float]) -> dict[float, float]:
    return {unit_of(currency): number for currency, number in by_currency.items()}
