"""Fit a challenger: the three methods on one sample, and a calibration for the one that decides."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from stream.errors import InputError
from stream.events.money import comparable
from stream.features.catalogue import Catalogue
from stream.learning.sample import Sample
from stream.models.adaptive import Adaptive
from stream.models.inputs import Inputs, positions
from stream.models.late_labels import calibrate
from stream.models.linear import Linear
from stream.models.trees import Trees
from stream.records.envelope import pack
from stream.records.text import CATEGORY_FLOOR
from stream.scoring.model import INTENSITY_INPUTS, Model, Weights
from stream.settings import Settings

_USUAL_WEIGHTS = {
    "intensity": Weights(intensity=1.0),
    "mixed": Weights(mixed=1.0),
    "trees": Weights(trees=1.0),
    "stack": Weights(mixed=0.35, trees=0.65),
}
_HALF_LIVES = 4  # In the training window.
_HELD_OUT_SHARE = 0.25  # Of the frauds. The latest choose the number of trees and the calibration.
_SMALL_MODEL_ROWS = 15_000  # Enough for the few dozen parameters of the other two methods.


class NothingToLearnError(InputError):
    def __init__(self) -> None:
        super().__init__("no feature varies among the transactions to learn from")


def train(sample: Sample, catalogue: Catalogue, settings: Settings, as_of: float) -> Model:
    """A trial model, fitted to the earlier rows, is calibrated on the later ones. The model itself
    is fitted to all of them, and takes the trial's calibration."""
    sample = _favouring_the_recent(sample, settings.training_window / _HALF_LIVES)
    rows = sample.rows
    unit = _commonest_unit(sample)
    is_comparable = comparable(rows["unit"], unit)
    sample.features[catalogue.names.index("amount")] = np.where(
        is_comparable, rows["value"], np.nan
    )
    _drop_text_from_numbers(sample, catalogue)
    if not _inputs_for({"trees", "mixed"}, sample, catalogue).names:
        raise NothingToLearnError

    frauds = np.flatnonzero(sample.evidence.fraud)
    first_held_out = frauds[int(frauds.size * (1 - _HELD_OUT_SHARE))]
    earlier, later = np.split(np.arange(rows.size), [first_held_out])
    usual_weights = _USUAL_WEIGHTS[settings.decider]
    with ThreadPoolExecutor(1) as pool:  # LightGBM releases the interpreter.
        if usual_weights.trees:
            trees = pool.submit(_fit_trees, sample, catalogue, settings, earlier, later)
        model = _fit_small_models(sample, catalogue, settings.decider)
        trial = _fit_small_models(sample[earlier], catalogue, settings.decider)
    if usual_weights.trees:
        trial.trees, model.trees = trees.result()

    model.weights, model.shift = _calibrate(trial, sample[later], catalogue.names, usual_weights)
    model.unit = unit
    model.typical_value = float(np.median(rows["value"][is_comparable]))
    model.as_of = as_of
    model.seen_from = float(rows["time"][0])
    model.seen_until = float(rows["time"][-1])
    return model


def with_id(model: Model) -> Model:
    """The id is made from its content, so that no two models share a name."""
    return msgspec.structs.replace(model, id=zlib.crc32(pack(model)) or 1)


def _favouring_the_recent(sample: Sample, half_life: float) -> Sample:
    """Older rows count less, so that a new pattern is not drowned by the months before it."""
    recency = 0.5 ** ((sample.rows["time"][-1] - sample.rows["time"]) / half_life)
    return sample.reweighted(recency / recency.mean())


def _commonest_unit(sample: Sample) -> float:
    units, unit_of_row = np.unique(sample.rows["unit"], return_inverse=True)
    return float(units[np.bincount(unit_of_row, sample.evidence.weight).argmax()])


def _drop_text_from_numbers(sample: Sample, catalogue: Catalogue) -> None:
    """Rows archived before an attribute's kind was fixed can hold text, as a category."""
    for attribute in catalogue.schema.attributes:
        if attribute.kind == "number":
            values = sample.features[catalogue.names.index(attribute.field)]
            values[values >= CATEGORY_FLOOR] = np.nan


def _calibrate(
    trial: Model, held_out: Sample, names: tuple[str, ...], usual_weights: Weights
) -> tuple[Weights, float]:
    population = trial.population_log_odds(names, held_out.features)
    log_odds = trial.log_odds(names, held_out.features, population)
    weights = np.array(usual_weights)
    is_used = weights > 0
    *fitted_weights, shift = calibrate(log_odds[is_used], held_out.evidence, weights[is_used])
    weights[is_used] = fitted_weights
    return Weights(*weights.tolist()), shift


def _inputs_for(models: set[str], sample: Sample, catalogue: Catalogue) -> Inputs:
    wanted = [feature.name for feature in catalogue.features if models & set(feature.models)]
    return Inputs.learn(catalogue.names, sample.features, wanted)


def _fit_small_models(sample: Sample, catalogue: Catalogue, decider: str) -> Model:
    """The mixed model and the adaptive intensity."""
    sample = _thinned(sample)
    inputs = _inputs_for({"mixed"}, sample, catalogue)
    encoded = inputs.encode(catalogue.names, sample.features)
    linear = Linear.fit(inputs, encoded, sample.evidence, sample.rows["client"])
    intensity_inputs = sample.features[positions(INTENSITY_INPUTS, catalogue.names)]
    frauds, recent_frauds, exposure, wait = intensity_inputs.astype(float)
    adaptive = Adaptive.fit(frauds, recent_frauds, exposure, wait, sample.evidence)
    return Model(decider, linear, adaptive)


def _thinned(sample: Sample) -> Sample:
    """Every nth fraud and every mth other row, with weights to match."""
    is_fraud = sample.evidence.fraud
    kept = []
    factors = np.ones(sample.rows.size)
    for rows in (np.flatnonzero(is_fraud), np.flatnonzero(~is_fraud)):
        stride = rows.size // _SMALL_MODEL_ROWS + 1
        factors[rows] = stride
        kept.append(rows[::stride])
    return sample.reweighted(factors)[np.sort(np.concatenate(kept))]


def _fit_trees(
    sample: Sample, catalogue: Catalogue, settings: Settings, earlier: np.ndarray, later: np.ndarray
) -> tuple[Trees, Trees]:
    """Trees fitted to the earlier rows until the later gain no more, and as many fitted to all.

    The stack reads the intensities as they were archived, so always from an earlier model.
    """
    from stream.models.boosting import Booster

    inputs = _inputs_for({"trees", settings.decider}, sample, catalogue)
    directions = {name: int(catalogue[name].only_raises_risk) for name in inputs.names}
    encoded = inputs.encode(catalogue.names, sample.features)
    booster = Booster(inputs, encoded, sample.evidence, directions, settings)
    trial = booster.fit_until_no_better(earlier, later)
    return trial, booster.fit(np.arange(sample.rows.size), round(len(trial) * 1.1))
