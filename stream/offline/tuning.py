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

# As fractions of the rows: two validation periods, then the holdout period, which no trial sees.
PERIOD_STARTS = (0.55, 0.70, 0.85)
_TREE_SETTING_RANGES = {
    "leaves": (4, 32),
    "learning_rate": (0.02, 0.3),
    "feature_fraction": (0.2, 1.0),
    "regularization": (0.3, 300.0),
}
_SIGNIFICANT_ERRORS = 2.0  # A difference of fewer standard errors is put down to chance.

ProgressFactory = Callable[[int, str], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class TrialResult:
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


class SettingsSearch:
    """A search that starts from `history.settings`, and keeps its replays in `folder`."""

    def __init__(
        self,
        history: History,
        folder: Path,
        progress: ProgressFactory = lambda total, description: nullcontext(lambda rows: None),
    ) -> None:
        if not history.frauds:
            raise InputError("the file has no fraud, so there is nothing to tune on")
        self._history = history
        self._folder = folder
        self._progress = progress
        self._starts = [time_after(history, fraction) for fraction in PERIOD_STARTS]
        self.replays: dict[tuple[float, ...], list[Period]] = {}
        periods = self._periods(history.settings)
        obstacles = [period.obstacle(history.settings) for period in periods[:-1]]
        holdout_obstacle = periods[-1].obstacle(history.settings)
        if holdout_obstacle or all(obstacles):
            which = "the last period" if holdout_obstacle else "a validation period"
            raise InputError(
                f"{which} cannot judge settings: {holdout_obstacle or obstacles[-1]}; "
                "export a longer span, or check --label-delay"
            )
        self._validation_periods = [
            index for index, obstacle in enumerate(obstacles) if not obstacle
        ]

    def trials(self, count: int, sampler: str = "bayesian", seed: int = 0) -> Iterator[TrialResult]:
        """The first has the starting settings. One whose window is too short to fit is skipped."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        samplers = {"bayesian": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
        study = optuna.create_study(sampler=samplers[sampler](seed=seed))
        space = self._search_space()
        study.enqueue_trial(
            {name: _as_written(getattr(self._history.settings, name)) for name in space}
        )
        for number in range(count):
            trial = study.ask(space)
            values = trial.params if number == 0 else _rounded(trial.params)
            settings = self.settings_of(values)
            periods = [self._periods(settings)[index] for index in self._validation_periods]
            if any(period.obstacle(settings) for period in periods):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                continue
            figures = _mean_figures(periods, settings)
            study.tell(trial, figures["log_loss"])
            yield TrialResult(number, values, figures)

    def holdout(self, winner: TrialResult) -> Holdout:
        default_figures, default_losses = self._judge_on_holdout(self._history.settings)
        winner_figures, winner_losses = self._judge_on_holdout(self.settings_of(winner.values))
        clients = self._periods(self._history.settings)[-1].rows["client"]
        improvement, error = clustered_mean(default_losses - winner_losses, clients)
        if winner.number == 0:
            verdict = "No trial beat the defaults."
        else:
            verdict = conclusion_of(improvement, error)
        return Holdout(default_figures, winner_figures, improvement, error, verdict)

    def settings_of(self, values: dict[str, Any]) -> Settings:
        parsed = {
            name: Duration.parse(value) if isinstance(value, str) else value
            for name, value in values.items()
        }
        return self._history.settings.replace(**parsed)

    def _judge_on_holdout(self, settings: Settings) -> tuple[Row, np.ndarray]:
        """The figures of the last period, and the log loss of each of its rows."""
        period = self._periods(settings)[-1]
        if obstacle := period.obstacle(settings):
            raise InputError(f"the last period cannot judge the winner: {obstacle}")
        model = period.fit(settings)
        probability = period.predict(model)
        losses = -np.log(np.where(period.rows["fraud"], probability, 1 - probability))
        return period.measure(model, probability, settings), losses

    def _search_space(self) -> dict[str, BaseDistribution]:
        """Each window has only a few choices, since each new combination costs a replay."""
        settings = self._history.settings
        space: dict[str, BaseDistribution] = {}
        if settings.decider in ("stack", "trees"):
            for name, (low, high) in _TREE_SETTING_RANGES.items():
                # The range is widened to include the starting value.
                low = min(low, getattr(settings, name))
                high = max(high, getattr(settings, name))
                distribution: Any = IntDistribution if name == "leaves" else FloatDistribution
                space[name] = distribution(low, high, log=low > 0)
        for name in ("short_window", "long_window"):
            space[name] = _window_choices(getattr(settings, name), [0.5, 1, 2])
        # Windows that reach back past the file's start are all alike, so only one is tried.
        window = settings.training_window
        available = self._starts[-2] - self._history.start.timestamp()
        factors = [factor for factor in (0.25, 0.5, 2) if min(factor, 1) * window < available]
        space["training_window"] = _window_choices(window, [1, *factors])
        return space

    def _periods(self, settings: Settings) -> list[Period]:
        """A shorter training window needs no replay: it takes part of the same sample."""
        start = self._history.settings
        longest = max(settings.training_window, start.training_window)
        short, long = settings.short_window, settings.long_window
        key = (short, long, longest)
        if key not in self.replays:
            settings = start.replace(short_window=short, long_window=long, training_window=longest)
            title = f"Replaying with windows of {short} and {long}"
            with self._progress(self._history.rows, title) as advance:
                self.replays[key] = replay_periods(
                    self._history, settings, self._starts, self._folder, advance
                )
        return self.replays[key]


def clustered_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """The mean and its standard error, for values that are independent only between clusters."""
    sums = np.bincount(np.unique_inverse(clusters).inverse_indices, values - values.mean())
    variance = sums @ sums * sums.size / (sums.size - 1) if sums.size > 1 else math.inf
    return float(values.mean()), math.sqrt(variance) / values.size


def conclusion_of(improvement: float, error: float) -> str:
    if improvement > _SIGNIFICANT_ERRORS * error:
        return "The winner beats the defaults on the last period."
    if improvement < -_SIGNIFICANT_ERRORS * error:
        return "The winner is worse than the defaults on the last period: keep the defaults."
    return "The winner and the defaults differ by no more than chance on the last period."


def as_toml(settings: Settings, searched: dict[str, Any]) -> str:
    """The searched settings, and every other one that is not at its default."""
    defaults = msgspec.structs.asdict(Settings())
    values = {
        name: _as_written(value)
        for name, value in msgspec.structs.asdict(settings).items()
        if name in searched or value != defaults[name]
    }
    return tomli_w.dumps(values)


def _mean_figures(periods: list[Period], settings: Settings) -> Row:
    """Fit a model for each period and measure it there. Each figure is the mean over them."""
    rows = []
    for period in periods:
        model = period.fit(settings)
        rows.append(period.measure(model, period.predict(model), settings))
    means = {}
    for name in rows[0]:
        means[name] = float(np.mean([row[name] for row in rows]))
    return means


def _rounded(values: dict[str, Any]) -> dict[str, Any]:
    """To three significant digits, which is as fine as a search can tell settings apart."""
    return {
        name: float(f"{value:.3g}") if type(value) is float else value
        for name, value in values.items()
    }


def _window_choices(window: Duration, factors: list[float]) -> CategoricalDistribution:
    lengths = [factor * window for factor in factors]
    return CategoricalDistribution([str(Duration(length)) for length in lengths if length >= HOUR])


def _as_written(value: Any) -> Any:
    return str(value) if isinstance(value, Duration | Path) else value
