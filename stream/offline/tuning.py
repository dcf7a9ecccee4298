"""A search over the trees' settings and the window lengths, validated forward in time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import optuna
import tomli_w
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from stream.errors import InputError
from stream.events.history import History
from stream.offline.comparison.findings import Row
from stream.offline.comparison.periods import Period, replay_periods, time_after
from stream.settings import HOUR, Duration, Settings

SHARES = (0.55, 0.70, 0.85)  # Of the rows, before each validation period and before the last one.
_TREES = {
    "leaves": (4, 32),
    "learning_rate": (0.02, 0.3),
    "feature_fraction": (0.2, 1.0),
    "regularization": (0.3, 300.0),
}
_CLEAR = 2.0  # Standard errors

Progress = Callable[[int, str], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class Trial:
    number: int
    values: dict[str, Any]  # The searched settings, as a person writes them.
    figures: Row  # Means over the validation periods.


@dataclass(frozen=True)
class Holdout:
    """The starting settings and the winner, on the period that no trial has seen."""

    defaults: Row
    winner: Row
    improvement: float  # In log loss.
    standard_error: float
    verdict: str


class Search:
    """It starts from `history.settings`, and keeps its replays in `folder`."""

    def __init__(
        self,
        history: History,
        folder: Path,
        progress: Progress = lambda total, description: nullcontext(lambda rows: None),
    ) -> None:
        if not history.frauds:
            raise InputError("the file has no fraud, so there is nothing to tune on")
        self._history, self._folder, self._progress = history, folder, progress
        self._starts = [time_after(history, share) for share in SHARES]
        self.replays: dict[tuple[float, ...], list[Period]] = {}
        periods = self._periods(history.settings)
        *obstacles, last = (period.obstacle(history.settings) for period in periods)
        if last or all(obstacles):
            which = "the last period" if last else "a validation period"
            raise InputError(
                f"{which} cannot judge settings: {last or obstacles[-1]}; "
                "export a longer span, or check --label-delay"
            )
        self._validating = [at for at, obstacle in enumerate(obstacles) if not obstacle]

    def trials(self, count: int, sampler: str = "bayesian", seed: int = 0) -> Iterator[Trial]:
        """The first has the starting settings. One whose window is too short to fit is skipped."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        samplers = {"bayesian": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
        study, space = optuna.create_study(sampler=samplers[sampler](seed=seed)), self._space()
        study.enqueue_trial(
            {name: _written(getattr(self._history.settings, name)) for name in space}
        )
        for number in range(count):
            trial = study.ask(space)
            values = trial.params
            if number:  # Three digits are all that a search can tell, and read better.
                values = {
                    n: float(f"{v:.3g}") if type(v) is float else v for n, v in values.items()
                }
            settings = self.settings_of(values)
            periods = [self._periods(settings)[at] for at in self._validating]
            if any(period.obstacle(settings) for period in periods):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                continue
            each = [p.measure(p.predict(p.fit(settings)), settings) for p in periods]
            figures = {name: float(np.mean([row[name] for row in each])) for name in each[0]}
            study.tell(trial, figures["log_loss"])
            yield Trial(number, values, figures)

    def holdout(self, winner: Trial) -> Holdout:
        figures, losses = [], []
        for settings in (self._history.settings, self.settings_of(winner.values)):
            period = self._periods(settings)[-1]
            if obstacle := period.obstacle(settings):
                raise InputError(f"the last period cannot judge the winner: {obstacle}")
            probability = period.predict(period.fit(settings))
            figures.append(period.measure(probability, settings))
            losses.append(-np.log(np.where(period.rows["fraud"], probability, 1 - probability)))
        improvement, error = clustered_mean(losses[0] - losses[1], period.rows["client"])
        verdict = verdict_of(improvement, error) if winner.number else "No trial beat the defaults."
        return Holdout(figures[0], figures[1], improvement, error, verdict)

    def settings_of(self, values: dict[str, Any]) -> Settings:
        windows = {name: Duration.parse(v) for name, v in values.items() if isinstance(v, str)}
        return self._history.settings.replace(**values | windows)

    def _space(self) -> dict[str, BaseDistribution]:
        """Windows have few lengths, since each new pair costs a replay."""
        settings, space = self._history.settings, dict[str, BaseDistribution]()
        for name, bounds in _TREES.items() if settings.decider in ("stack", "trees") else ():
            ends = *bounds, getattr(settings, name)
            kind: Any = IntDistribution if name == "leaves" else FloatDistribution
            space[name] = kind(min(ends), max(ends), log=min(ends) > 0)
        for name in ("short_window", "long_window"):
            space[name] = _lengths(getattr(settings, name), [0.5, 1, 2])
        # Windows that reach back past the file's start are all alike.
        window, span = settings.training_window, self._starts[-2] - self._history.start.timestamp()
        factors = [factor for factor in (0.25, 0.5, 2) if min(factor, 1) * window < span]
        return space | {"training_window": _lengths(window, [1, *factors])}

    def _periods(self, settings: Settings) -> list[Period]:
        """A shorter training window needs no replay: it takes part of the same sample."""
        start = self._history.settings
        longest = max(settings.training_window, start.training_window)
        key = short, long, _ = settings.short_window, settings.long_window, longest
        if key not in self.replays:
            settings = start.replace(short_window=short, long_window=long, training_window=longest)
            title = f"Replaying with windows of {short} and {long}"
            with self._progress(self._history.rows, title) as advance:
                self.replays[key] = replay_periods(
                    self._history, settings, self._starts, self._folder, advance
                )
        return self.replays[key]


def clustered_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """With its standard error, for values that are independent only between clusters."""
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], values - values.mean())
    variance = sums @ sums * sums.size / (sums.size - 1) if sums.size > 1 else math.inf
    return float(values.mean()), math.sqrt(variance) / values.size


def verdict_of(improvement: float, error: float) -> str:
    if improvement > _CLEAR * error:
        return "The winner beats the defaults on the last period."
    if improvement < -_CLEAR * error:
        return "The winner is worse than the defaults on the last period: keep the defaults."
    return "The winner and the defaults differ by no more than chance on the last period."


def as_toml(settings: Settings, searched: dict[str, Any]) -> str:
    """The searched settings, and every other one that is not at its default."""
    defaults = msgspec.structs.asdict(Settings())
    values = msgspec.structs.asdict(settings).items()
    return tomli_w.dumps({n: _written(v) for n, v in values if n in searched or v != defaults[n]})


def _lengths(window: Duration, factors: list[float]) -> CategoricalDistribution:
    return CategoricalDistribution(
        [str(Duration(f * window)) for f in factors if f * window >= HOUR]
    )


def _written(value: Any) -> Any:
    return str(value) if isinstance(value, Duration | Path) else value
