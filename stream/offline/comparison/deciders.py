"""Every decider, fitted on the same earlier transactions and judged on the same later ones."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from stream.events.history import History
from stream.offline.comparison.findings import Findings
from stream.offline.comparison.periods import replay_periods, time_after
from stream.offline.profit import fixed_threshold
from stream.scoring.model import PRIOR

TRAINED_DECIDERS = ("intensity", "mixed", "trees", "stack")
TRAINING_SHARE = 0.8


def compare_deciders(
    history: History, progress: Callable[[int], None] = lambda rows: None
) -> Findings:
    if not history.frauds:
        return Findings(["The file has no fraud, so there is nothing to judge the deciders on."])
    settings = history.settings
    start = time_after(history, TRAINING_SHARE)
    with TemporaryDirectory(prefix="fraud-stream-") as folder:
        (period,) = replay_periods(history, settings, [start], Path(folder), progress)
        since = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M} UTC"
        if obstacle := period.obstacle(settings):
            return Findings([f"The period from {since} cannot judge the deciders: {obstacle}."])
        trained = [period.fit(settings.replace(decider=name)) for name in TRAINED_DECIDERS]
        rows = []
        for model in (PRIOR, *trained):
            figures = period.measure(model, period.predict(model), settings)
            rows.append({"decider": model.decider} | figures)
        learned = period.sample(settings.training_window).evidence
        judged = period.rows
    threshold = fixed_threshold(settings)
    limit = "a threshold that depends on the amount" if threshold is None else f"{threshold:.3g}"
    notes = [
        f"Each decider is fitted once, on {learned.fraud.sum():,} frauds reported before {since}, "
        f"and judged on the {judged.size:,} transactions from then on, of which "
        f"{judged['fraud'].sum():,} are frauds. An alert is a probability above {limit}."
    ]
    if settings.alerts_per_day:
        notes.append("The limit of alerts_per_day is not applied here.")
    return Findings(notes, {"quality": rows})
