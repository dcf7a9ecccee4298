"""Fit a challenger: the three methods on one sample, and a calibration for the one that decides."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from stream.learning.sample import Sample
from stream.models.adaptive import Adaptive
from stream.models.inputs import Inputs, positions
from stream.models.late_labels import calibrate
from stream.models.linear import Linear
from stream.models.trees import Trees
from stream.records.envelope import pack
from stream.scoring.features import declaration
from stream.scoring.model import INTENSITY_INPUTS, Model, Weights
from stream.scoring.scorer import comparable
from stream.settings import Settings

_USUAL_WEIGHTS = {
    "intensity": Weights(intensity=1.0),
    "mixed": Weights(mixed=1.0),
    "trees": Weights(trees=1.0),
    "stack": Weights(mixed=0.35, trees=0.65),
}
_HALF_LIVES = 4  # In the training window.
_CHECK_SHARE = 0.25  # Of the frauds: the latest choose the number of trees and the calibration.
_SMALL_MODEL_ROWS = 15_000  # Enough for the few dozen parameters of the other two methods.


def train(sample: Sample, names: tuple[str, ...], settings: Settings, as_of: float) -> Model:
    sample = _favouring_the_recent(sample, settings.training_window / _HALF_LIVES)
    rows, evidence = sample.rows, sample.evidence
    units, owners = np.unique(rows["unit"], return_inverse=True)
    unit = float(units[np.bincount(owners, evidence.weight).argmax()])
    known = comparable(rows["unit"], unit)
    sample.features[names.index("amount")] = np.where(known, rows["value"], np.nan)

    frauds, everything = np.flatnonzero(evidence.fraud), np.arange(rows.size)
    earlier, later = np.split(everything, [frauds[int(frauds.size * (1 - _CHECK_SHARE))]])
    usual = np.array(_USUAL_WEIGHTS[settings.decider])
    with ThreadPoolExecutor(1) as aside:  # LightGBM releases the interpreter.
        trees = aside.submit(_trees, sample, names, settings, earlier, later) if usual[-1] else None
        model = _small_models(sample, names, settings.decider)
        trial = _small_models(sample[earlier], names, settings.decider)
    if trees:
        trial.trees, model.trees = trees.result()
    held_out = sample.features.take(later, 1)
    margins = trial.margins(names, held_out, trial.population(names, held_out))
    *usual[usual > 0], model.shift = calibrate(
        margins[usual > 0], evidence[later], usual[usual > 0]
    )
    model.weights = Weights(*usual.tolist())
    model.unit, model.typical_value = unit, float(np.median(rows["value"][known]))
    model.as_of, (model.seen_from, model.seen_until) = as_of, rows["time"][[0, -1]].tolist()
    return model


def identified(model: Model) -> Model:
    """Named after its content, so that no two models share a name."""
    return msgspec.structs.replace(model, id=zlib.crc32(pack(model)) or 1)


def _favouring_the_recent(sample: Sample, half_life: float) -> Sample:
    """So that a new pattern of fraud is not drowned by the months before it."""
    recency = 0.5 ** ((sample.rows["time"][-1] - sample.rows["time"]) / half_life)
    return sample.reweighted(recency / recency.mean())


def _inputs(sample: Sample, names: tuple[str, ...], reads: Callable[[tuple], bool]) -> Inputs:
    return Inputs.learn(names, sample.features, [n for n in names if reads(declaration(n).readers)])


def _small_models(sample: Sample, names: tuple[str, ...], decider: str) -> Model:
    sample = _thinned(sample)
    inputs, evidence = _inputs(sample, names, lambda readers: "mixed" in readers), sample.evidence
    linear = Linear.fit(
        inputs, inputs.encode(names, sample.features), evidence, sample.rows["client"]
    )
    frauds, recent, exposure, wait = sample.features[positions(INTENSITY_INPUTS, names)].astype(
        float
    )
    return Model(decider, linear, Adaptive.fit(frauds, recent, exposure, wait, evidence))


def _thinned(sample: Sample) -> Sample:
    fraud, kept, factors = sample.evidence.fraud, [], np.ones(sample.rows.size)
    for rows in (np.flatnonzero(fraud), np.flatnonzero(~fraud)):
        factors[rows] = stride = rows.size // _SMALL_MODEL_ROWS + 1
        kept.append(rows[::stride])
    return sample.reweighted(factors)[np.sort(np.concatenate(kept))]


def _trees(
    sample: Sample,
    names: tuple[str, ...],
    settings: Settings,
    earlier: np.ndarray,
    later: np.ndarray,
) -> tuple[Trees, Trees]:
    """Trees fitted to the earlier rows until the later gain no more, and as many fitted to all.

    The stack reads the intensities as they were archived, so always from an earlier model.
    """
    from stream.models.boosting import Booster

    inputs = _inputs(
        sample, names, lambda readers: bool({"trees", settings.decider} & set(readers))
    )
    directions = {name: declaration(name).direction for name in inputs.names}
    x = inputs.encode(names, sample.features)
    booster = Booster(inputs, x, sample.evidence, directions, settings)
    trial = booster.fit_until_no_better(earlier, later)
    return trial, booster.fit(np.arange(sample.rows.size), round(len(trial) * 1.1))
