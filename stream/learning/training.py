"""Fit a challenger: the three methods on one sample, and a calibration for the one that decides."""

import zlib
from collections.abc import Callable

import msgspec
import numpy as np

from stream.events.packing import pack
from stream.learning.sample import Sample
from stream.models.adaptive import Adaptive
from stream.models.inputs import Inputs
from stream.models.late_labels import Evidence, calibrate
from stream.models.linear import Linear
from stream.scoring.features import declaration
from stream.scoring.model import Model
from stream.scoring.scorer import comparable
from stream.settings import Settings

_CHECK_SHARE = 0.25  # Of the frauds: the latest choose the number of trees and the calibration.
_SMALL_MODEL_ROWS = 15_000  # Enough for the few dozen parameters of the other two methods.


def train(sample: Sample, names: tuple[str, ...], settings: Settings, as_of: float) -> Model:
    rows, evidence = sample.rows, sample.evidence
    units, owners = np.unique(rows["unit"], return_inverse=True)
    unit = float(units[np.bincount(owners, evidence.weight).argmax()])
    known = comparable(rows["unit"], unit)
    sample.features[names.index("amount")] = np.where(known, rows["value"], np.nan)

    frauds, everything = np.flatnonzero(evidence.fraud), np.arange(rows.size)
    earlier, later = np.split(everything, [frauds[int(frauds.size * (1 - _CHECK_SHARE))]])
    model = _small_models(sample, names, settings.decider)
    if settings.decider in ("stack", "trees"):
        margins = _add_trees(model, sample, names, settings, earlier, later)
    else:
        trial = _small_models(sample[earlier], names, settings.decider)
        margins = trial.margins(names, sample[later].features)
    model.slope, model.shift = calibrate(margins, evidence[later])
    model.unit, model.typical_value = unit, float(np.median(rows["value"][known]))
    model.as_of, (model.seen_from, model.seen_until) = as_of, rows["time"][[0, -1]].tolist()
    return model


def identified(model: Model) -> Model:
    """Named after its content, so that no two models share a name."""
    return msgspec.structs.replace(model, id=zlib.crc32(pack(model)) or 1)


def _inputs(sample: Sample, names: tuple[str, ...], reads: Callable[[tuple], bool]) -> Inputs:
    return Inputs.learn(names, sample.features, [n for n in names if reads(declaration(n).readers)])


def _small_models(sample: Sample, names: tuple[str, ...], decider: str) -> Model:
    sample = _thinned(sample)
    inputs, evidence = _inputs(sample, names, lambda readers: "mixed" in readers), sample.evidence
    linear = Linear.fit(
        inputs, inputs.encode(names, sample.features), evidence, sample.rows["client"]
    )
    history = ("client_frauds", "client_recent_frauds", "exposure", "wait")
    frauds, recent, exposure, wait = sample.features[list(map(names.index, history))].astype(float)
    return Model(decider, linear, Adaptive.fit(frauds, recent, exposure, wait, evidence))


def _thinned(sample: Sample) -> Sample:
    evidence, kept, weight = sample.evidence, [], sample.evidence.weight.copy()
    for rows in (np.flatnonzero(evidence.fraud), np.flatnonzero(~evidence.fraud)):
        stride = rows.size // _SMALL_MODEL_ROWS + 1
        kept.append(rows[::stride])
        weight[rows] *= stride
    reweighted = Evidence(evidence.fraud, evidence.maturity, weight)
    return Sample(sample.rows, sample.features, reweighted)[np.sort(np.concatenate(kept))]


def _add_trees(
    model: Model,
    sample: Sample,
    names: tuple[str, ...],
    settings: Settings,
    earlier: np.ndarray,
    later: np.ndarray,
) -> np.ndarray:
    """Returns log odds for the later rows, from trees that were not fitted to them.

    The stack reads the other methods' outputs as they were archived, and so always from models
    that were fitted before the transaction.
    """
    from stream.models.boosting import Booster

    inputs = _inputs(sample, names, lambda readers: bool({"trees", model.decider} & set(readers)))
    directions = {name: declaration(name).direction for name in inputs.names}
    booster = Booster(
        inputs, inputs.encode(names, sample.features), sample.evidence, directions, settings
    )
    trial = booster.fit_until_no_better(earlier, later)
    model.trees = booster.fit(np.arange(sample.rows.size), round(len(trial) * 1.1))
    return trial.margins(names, sample.features.take(later, 1))
