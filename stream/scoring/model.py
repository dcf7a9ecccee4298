"""The three methods as one model: from features to a calibrated probability and its reasons."""

from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from numba import njit

from stream.models.adaptive import Adaptive, intensity_of_one
from stream.models.inputs import positions
from stream.models.linear import Linear, client_intercept
from stream.models.trees import Trees
from stream.records.envelope import unpack

_LIMIT = 16.0  # Log odds. No transaction is ever certain.
INTENSITY_INPUTS = ("client_frauds", "client_recent_frauds", "exposure", "wait")
_STACKING = (*INTENSITY_INPUTS, "expected_frauds", "intensity", "mixed")


class Reference(msgspec.Struct, array_like=True):
    """The score and the features, as they were distributed when a model was made."""

    fraud_rate: float
    alert_rate: float
    names: tuple[str, ...]
    edges: np.ndarray
    shares: np.ndarray


class Weights(NamedTuple):
    """Of each method's log odds. They are fitted on held-out data, and so also calibrate."""

    intensity: float = 0.0
    mixed: float = 0.0
    trees: float = 0.0


class Model(msgspec.Struct):
    decider: str
    linear: Linear
    adaptive: Adaptive = Adaptive()
    trees: Trees | None = None
    weights: Weights = Weights(mixed=1.0)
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
        """The mixed model's log odds before the client's own intercept."""
        return self.linear.evaluate(names, features)[0]

    def margins(
        self, names: tuple[str, ...], features: np.ndarray, population: np.ndarray
    ) -> np.ndarray:
        """A row of log odds for each method. Also writes the `intensity` and `mixed` features."""
        at, prior = positions(_STACKING, names), tuple(self.adaptive)
        margins = _first_two(features, at, population, prior, self.linear.sigma)
        if self.trees is not None:
            margins[2] = self.trees.margins(names, features)
        return margins

    def probabilities(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of fraud, and by the adaptive intensity alone."""
        return _probabilities(margins, tuple(self.weights), self.shift)

    def predict(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        """For archived features, which it leaves as they are."""
        margins = self.margins(names, features.copy(), self.population(names, features))
        return self.probabilities(margins)[0]

    def contributions(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        """SHAP values in log odds, in the shape of the features as they were scored."""
        total, weights = np.zeros((len(names) + 1, features.shape[1])), self.weights
        frauds, _, _, wait, _, rate, mixed = positions(_STACKING, names)
        if weights.intensity:
            usual = self.adaptive.shape / self.adaptive.rate
            total[[rate, wait]] += weights.intensity * np.log(
                [features[rate] / usual, features[wait]]
            )
        if weights.mixed:
            population, terms = self.linear.evaluate(names, features)
            total[positions(self.linear.inputs.names, names)] += weights.mixed * terms
            total[frauds] += weights.mixed * (features[mixed] - population.astype(np.float32))
        if self.trees is not None:
            shap = self.trees.contributions(names, features)
            total[positions(self.trees.inputs.names, names)] += weights.trees * shap
        return total[:-1]  # The last row took the inputs that are no longer recorded.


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
            "repeats": (0.0, 4.0, 1.8),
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
def _first_two(
    features: np.ndarray, at: np.ndarray, population: np.ndarray, prior: tuple, sigma: float
) -> np.ndarray:
    frauds, recent, exposure, wait, expected, intensity, mixed = at
    margins = np.zeros((3, population.size))
    for i in range(population.size):
        rate = intensity_of_one(
            prior, features[frauds, i], features[recent, i], features[exposure, i]
        )
        margins[0, i] = np.log(np.expm1(min(rate * features[wait, i], _LIMIT)))
        margins[1, i] = population[i] + client_intercept(
            sigma, features[frauds, i], features[expected, i]
        )
        features[intensity, i], features[mixed, i] = rate, margins[1, i]
    return margins


@njit(cache=True, nogil=True)
def _probabilities(margins: np.ndarray, weights: tuple, shift: float) -> tuple:
    fraud, intensity = np.empty(margins.shape[1]), np.empty(margins.shape[1])
    for i in range(fraud.size):
        margin = (
            weights[0] * margins[0, i] + weights[1] * margins[1, i] + weights[2] * margins[2, i]
        )
        fraud[i] = _expit(min(max(margin + shift, -_LIMIT), _LIMIT))
        intensity[i] = _expit(margins[0, i])
    return fraud, intensity


@njit
def _expit(margin: float) -> float:
    """To twelve places, which keeps messages short."""
    return np.rint(1e12 / (1 + np.exp(-margin))) / 1e12
