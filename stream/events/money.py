"""Amounts in major units, and in one currency wherever a rate is configured."""

import numpy as np

from stream.records.text import category_of, keys_of
from stream.settings import Settings

# ISO 4217's currencies whose minor unit is not a hundredth.
_WHOLE = "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF"
_THOUSANDTHS = "BHD IQD JOD KWD LYD OMR TND"
MINOR_UNITS = dict.fromkeys(_WHOLE.split(), 1) | dict.fromkeys(_THOUSANDTHS.split(), 1_000)


def unit_of(currency: str) -> float:
    return float(category_of(keys_of([currency.upper()])[0]))


def comparable(units: np.ndarray, unit: float) -> np.ndarray:
    """Whether amounts in these units may be set beside amounts in `unit`."""
    return (units == unit) | (units == 0) | (unit == 0)


class Money:
    """Fills in `value` and `unit`. Values may be compared only where their units are equal."""

    def __init__(self, settings: Settings) -> None:
        self._minor_units = _by_unit(MINOR_UNITS) if settings.minor_units else None
        self._base = unit_of(settings.currency) if settings.currency else 0.0
        self._rates = _by_unit(
            {settings.currency: 1, **settings.rates} if settings.currency else {}
        )

    def convert(self, rows: np.ndarray) -> None:
        currency = rows["currency"]
        rows["unit"] = np.where(np.isnan(currency), self._base, currency)
        rows["value"] = rows["amount"]
        if not self._minor_units and not self._rates:
            return
        for unit in np.unique(rows["unit"]).tolist():
            chosen = rows["unit"] == unit
            if self._minor_units:
                rows["amount"][chosen] /= self._minor_units.get(unit, 100)
            rows["value"][chosen] = rows["amount"][chosen] * self._rates.get(unit, 1)
        rows["unit"][np.isin(rows["unit"], list(self._rates))] = self._base


def _by_unit(table: dict) -> dict[float, float]:
    return {unit_of(code): table[code] for code in table}
