"""The learner's view of quality and drift, as gauges."""

import math
import time

import numpy as np

from stream.learning.drift import drift
from stream.learning.learner import Learner
from stream.learning.quality import quality
from stream.runtime import metrics
from stream.settings import ATTRIBUTE_PREFIX, OPTIONAL_FIELDS

_LATEST_ROWS = 1_000


def measure(learner: Learner, stage: str) -> float:
    """Returns the processor time that it took."""
    started, model, frauds = time.thread_time(), learner.active_model.model, learner.cases.frauds
    figures = quality(frauds, learner.volumes, learner.delay, learner.clock, model.unit)
    archive = learner.archive
    for gauge, value in (
        (metrics.PENDING, learner.cases.pending),
        (metrics.ARCHIVED, archive.end - archive.start),
        (metrics.FRAUDS, frauds.size),
        (metrics.MODEL_AGE, max(learner.clock - model.as_of, 0) if model.id else math.nan),
        (metrics.PRECISION, figures.precision),
        (metrics.RECALL, figures.recall),
        (metrics.CALIBRATION, figures.calibration),
        (metrics.PREVENTED, figures.value_prevented),
        (metrics.LOST, figures.value_lost),
    ):
        if math.isnan(value):
            gauge.clear()
        else:
            gauge.labels(stage).set(value)
    for share in (0.5, 0.9) if frauds.size else ():
        metrics.LABEL_DELAY.labels(stage, share).set(learner.delay.quantile(share))
    if archive.end:
        _measure_inputs(learner, stage)
    return time.thread_time() - started


def _measure_inputs(learner: Learner, stage: str) -> None:
    archive, names, model = learner.archive, learner.names, learner.active_model.model
    if model.reference:
        for name, index in drift(
            model, names, archive.features(learner.recent_rows(), names)
        ).items():
            metrics.DRIFT.labels(stage, name).set(index)
    latest = np.arange(max(archive.end - _LATEST_ROWS, archive.start), archive.end)
    for name, values in zip(names, archive.features(latest, names), strict=True):
        if name in OPTIONAL_FIELDS or name.startswith(ATTRIBUTE_PREFIX):
            metrics.MISSING.labels(stage, name).set(np.isnan(values).mean())
    rows = archive.rows(latest)
    for entity in ("merchant", "device"):
        metrics.MISSING.labels(stage, f"{entity}_id").set((rows[entity] == 0).mean())
