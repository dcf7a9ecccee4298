"""The three methods as one model: from features to a calibrated probability and its reasons."""

from functools import lru_cache

import msgspec
import numpy as np
from numba import njit

from stream.events.packing import unpack
from stream.models.adaptive import Adaptive, intensity_of_one
from stream.models.inputs import positions
from stream.models.linear import Linear, client_intercept
from stream.models.trees import Trees

_LIMIT = 16.0  # Log odds. No transaction is ever certain.
_STACKING = (
    "client_frauds", "client_recent_frauds", "exposure", "wait", "expected_frauds", "intensity", "mixed"
)  # fmt: skip


class Reference(msgspec.Struct, array_like=True):
    """How the score and the features were distributed when a model was made."""

    names: tuple[str, ...]
    edges: np.ndarray
    shares: np.ndarray


class Model(msgspec.Struct):
    decider: str
    linear: Linear
    adaptive: Adaptive = Adaptive()
    trees: Trees | None = None
    slope: float = 1.0
    shift: float = 0.0
    unit: float = 0.0  # The currency that it knows amounts in.
    typical_value: float = 1.0
    as_of: float = 0.0
    seen_from: float = 0.0
    seen_until: float = 0.0  # It has seen no transaction after this time.
    reference: Reference | None = None
    id: int = 0

    @property
    def name(self) -> str:
        return f"{self.decider}-{self.id:08x}" if self.id else self.decider

    def population(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        return self.linear.evaluate(names, features)[0]

    def stack(
        self, names: tuple[str, ...], features: np.ndarray, population: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Write the `intensity` and `mixed` features. Returns the decider's log odds before
        calibration, and the adaptive intensity's probabilities."""
        at, prior, trained = (
            positions(_STACKING, names),
            tuple(self.adaptive),
            self.decider != "prior",
        )
        intensity = _stack(features, at, population, prior, self.linear.sigma, trained)
        if self.trees is not None:
            return self.trees.margins(names, features), intensity
        if self.decider == "intensity":
            return np.log(intensity / (1 - intensity)), intensity
        return features[at[-1]].astype(float) if trained else population, intensity

    def calibrated(self, margins: np.ndarray) -> np.ndarray:
        return _probabilities(margins, self.slope, self.shift)

    def margins(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        """For archived features, which it leaves as they are."""
        return self.stack(names, features.copy(), self.population(names, features))[0]

    def predict(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        return self.calibrated(self.margins(names, features))

    def contributions(
        self, names: tuple[str, ...], features: np.ndarray
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """Some features, and a row for each of its SHAP values in calibrated log odds."""
        if self.trees is not None:
            return self.trees.inputs.names, self.slope * self.trees.contributions(names, features)
        if self.decider == "intensity":
            usual = self.adaptive.shape / self.adaptive.rate
            rate, wait = features[positions(("intensity", "wait"), names)].astype(float)
            return ("intensity", "wait"), self.slope * np.log([rate / usual, wait])
        population, terms = self.linear.evaluate(names, features)
        intercept = np.nan_to_num(features[names.index("mixed")] - population)
        return (*self.linear.inputs.names, "client_frauds"), self.slope * np.vstack(
            [terms, intercept]
        )


# Before any label: what fraud usually looks like, as (from, to, gain in log odds). An ordinary
# transaction gets 0.15%, and it takes a very odd amount or several signs together to alert.
PRIOR = Model(
    "prior",
    Linear.by_hand(
        -6.5,
        {
            "amount_z": (1.0, 9.0, 4.5),
            "suspicion": (0.3, 4.0, 2.0),
            "minutes_count": (0.1, 4.0, 2.5),
            "hour_count": (1.0, 8.0, 1.5),
            "repeats": (0.0, 4.0, 1.0),
            "probes": (0.2, 4.0, 2.0),
            "odd_hour": (0.5, 1.0, 0.7),
            "new_device": (0.0, 1.0, 1.2),
            "new_country": (0.0, 1.0, 1.2),
            "new_merchant": (0.0, 1.0, 0.4),
        },
    ),
)


@lru_cache(8)
def load_model(packed: bytes | None) -> Model:
    """Cached, since every shard in a process receives the same bytes."""
    return PRIOR if packed is None else unpack(packed, Model)


@njit(cache=True, nogil=True)
def _stack(
    features: np.ndarray,
    at: np.ndarray,
    population: np.ndarray,
    prior: Adaptive,
    sigma: float,
    trained: bool,
) -> np.ndarray:
    frauds, recent, exposure, wait, expected, intensity, mixed = at
    probabilities = np.empty(population.size)
    for i in range(population.size):
        rate = intensity_of_one(
            prior, features[frauds, i], features[recent, i], features[exposure, i]
        )
        probabilities[i] = min(-np.expm1(-rate * features[wait, i]), 1 - 1e-7)
        intercept = client_intercept(sigma, features[frauds, i], features[expected, i])
        features[intensity, i] = rate
        features[mixed, i] = population[i] + intercept if trained else np.nan
    return probabilities


@njit(cache=True, nogil=True)
def _probabilities(margins: np.ndarray, slope: float, shift: float) -> np.ndarray:
    probabilities = np.empty(margins.size)
    for i, margin in enumerate(margins):
        odds = np.exp(min(max(slope * margin + shift, -_LIMIT), _LIMIT))
        probabilities[i] = np.rint(odds / (1 + odds) * 1e10) / 1e10
    return probabilities
