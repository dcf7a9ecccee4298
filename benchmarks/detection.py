"""Detection quality beside rival models, under the same label delay and on the same rows.

    pip install -r benchmarks/requirements-detection.txt
    python -m benchmarks.detection --handbook handbook.parquet --banksim banksim.parquet
    python -m benchmarks.detection --model fraud-stream --data chargebacks

Every rival reads the window aggregates of Le Borgne, Siblini, Lebichot and Bontempi, "Reproducible
Machine Learning for Credit Card Fraud Detection" (2022), and the file's other fields.
All but the LightGBM baseline, which keeps to the book, also read the amount over each mean.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from stream.events.frames import seconds
from stream.events.history import History, read_history
from stream.offline.backtest import run_backtest
from stream.settings import DAY, make_settings
from tests import shops

WINDOWS = (1, 7, 30)  # Days
GENUINE_ROWS, NETWORK_ROWS, RIVER_ROWS = 50_000, 20_000, 6_000
METHOD = f"""\
Rivals learn from the transactions whose labels are due, within the same training window as ours:
every fraud and at most {GENUINE_ROWS:,} genuine rows ({NETWORK_ROWS:,} for the network). River
learns online, a day at a time, from {RIVER_ROWS:,} genuine rows and at most a third as many frauds.
Odds are corrected for the sampling. Every row of the judged period counts, so the Handbook's
figures are not those of the book's protocol, which leaves out cards already known to be defrauded.
"""
HANDBOOK = (
    "transaction_id=TRANSACTION_ID,client_id=CUSTOMER_ID,merchant_id=TERMINAL_ID,"
    "timestamp=TX_DATETIME,amount=TX_AMOUNT,fraud=TX_FRAUD"
)
BANKSIM = "client_id=customer,merchant_id=merchant,timestamp=step"

# The first day judged, counted from 0; the days between the rivals' refits; the settings.
DATA: dict[str, tuple[int, int, dict[str, Any]]] = {
    "handbook": (129, 7, {"map": HANDBOOK, "label_delay": "7d"}),
    "banksim": (
        120,
        7,
        {"map": BANKSIM, "time_unit": "d", "attributes": "age,gender", "label_delay": "7d"},
    ),
    "chargebacks": (14, 2, {"label_delay": "3d"}),
    "marketplace": (11, 2, {"label_delay": "3d"}),
}
SIMULATED = {"chargebacks": shops.chargeback_file, "marketplace": shops.marketplace_file}


class Task:
    """One data set, as every model meets it."""

    def __init__(self, history: History, first_day: int, refit_days: int) -> None:
        self.history, self.frame = history, history.frame.collect()
        self.first_day, self.refit_days = first_day, refit_days
        times = seconds(self.frame["timestamp"])
        self.seconds = (times - times[0] // DAY * DAY).astype(np.int64)
        self.days, self.fraud = self.seconds / DAY, self.frame["fraud"].to_numpy()
        self.delay = history.settings.label_delay_range[1] / DAY
        self.judged = self.days >= first_day
        fields = self.frame.select("channel", "type", "country", "category", r"^attributes\..*$")
        self.fields = [column for column in fields if column.count()]
        self.levels = [c.n_unique() if c.dtype == pl.String else 0 for c in self.fields]

    @cached_property
    def x(self) -> np.ndarray:
        """The fields, with categories as codes, then the aggregates, then the amount's ratios."""
        fields = [c.rank("dense").fill_null(0) if c.dtype == pl.String else c for c in self.fields]
        clock, amount = self.frame["timestamp"].dt, self.frame["amount"].to_numpy()
        columns = [*fields, amount, clock.weekday() > 5, clock.hour() <= 6]
        ratios = []
        for count, mean in self._aggregates("client_id", amount, 0):
            columns += [count, mean]
            ratios.append(amount / np.maximum(mean, 0.01))
        if self.frame["merchant_id"].count():
            for count, rate in self._aggregates("merchant_id", self.fraud, self.delay):
                columns += [count, rate]
        return np.column_stack([np.asarray(column, np.float32) for column in columns + ratios])

    def _aggregates(self, key: str, values: np.ndarray, lag: float) -> Iterator[np.ndarray]:
        """For each window that ends `lag` days before a row: its key's count, and mean value."""
        places = (self.frame[key].rank("dense").to_numpy().astype(np.int64) << 32) + self.seconds
        order = np.argsort(places, kind="stable")
        ordered, sums = places[order], np.r_[0, values[order].cumsum()]
        ends = ordered - int(lag * DAY)
        last = np.searchsorted(ordered, ends, "right") if lag else np.arange(order.size) + 1
        for window in WINDOWS:
            first = np.searchsorted(ordered, ends - int(window * DAY), "right")
            result = np.empty((2, order.size))
            result[:, order] = last - first, (sums[last] - sums[first]) / (last - first).clip(1)
            yield result

    def between(self, first_day: float, end_day: float) -> np.ndarray:
        return np.arange(*np.searchsorted(self.days, [first_day, end_day]))

    def sample(self, rows: np.ndarray, genuine: int, frauds: int) -> tuple[np.ndarray, float]:
        """At most so many of each kind, and the factor by which that raises the odds of fraud."""
        rng, kinds = np.random.default_rng(0), (rows[~self.fraud[rows]], rows[self.fraud[rows]])
        kept = rng.permutation(kinds[0])[:genuine], rng.permutation(kinds[1])[:frauds]
        factor = (kept[1].size / kinds[1].size) / (kept[0].size / kinds[0].size)
        return np.sort(np.concatenate(kept)), factor

    def encoder(self) -> Any:
        """The preparation of H. Peter, "Identifying Fraudulent Digital Transactions" (2024)."""
        few = [j for j, levels in enumerate(self.levels) if 0 < levels <= 30]
        many = [j for j, levels in enumerate(self.levels) if levels > 30]
        pooled = OneHotEncoder(
            min_frequency=0.005, handle_unknown="infrequent_if_exist", sparse_output=False
        )
        folds = StratifiedKFold(shuffle=True, random_state=0)
        return make_column_transformer(
            (pooled, few),
            (TargetEncoder(smooth=20.0, cv=folds), many),
            remainder=SimpleImputer(strategy="median", add_indicator=True),
        )


def corrected(probability: np.ndarray, factor: float) -> np.ndarray:
    return probability / (probability + factor * (1 - probability))


@dataclass(frozen=True)
class Refitted:
    """A batch model, fitted afresh at the start of each period."""

    fit: Callable[..., Any]
    genuine_rows: int = GENUINE_ROWS
    baseline: bool = False  # It reads no ratios, and missing values and categories as they are.
    balanced: bool = False  # It resamples to even odds.

    def __call__(self, task: Task) -> np.ndarray:
        scores, window = [], task.history.settings.training_window / DAY
        for day in range(task.first_day, int(task.days[-1]) + 1, task.refit_days):
            known = task.between(day - window, day - task.delay)
            rows, factor = task.sample(known, self.genuine_rows, known.size)
            x, y = task.x[rows], task.fraud[rows]
            later = task.x[task.between(day, day + task.refit_days)]
            if self.baseline:
                x, later = x[:, : -len(WINDOWS)], later[:, : -len(WINDOWS)]
                model = self.fit(x, y, np.flatnonzero(task.levels).tolist())
            else:
                encoder = task.encoder()
                model, later = self.fit(encoder.fit_transform(x, y), y), encoder.transform(later)
            factor *= (~y).sum() / y.sum() if self.balanced else 1
            scores.append(corrected(model.predict_proba(later)[:, 1].astype(float), factor))
        return np.concatenate(scores)


def best_on_latest(candidates: list[Any], x: np.ndarray, y: np.ndarray) -> Any:
    """The candidate that ranks the latest fifth of the rows best, refitted to them all."""
    cut = len(y) * 4 // 5

    def quality(model: Any) -> float:
        scores = model.fit(x[:cut], y[:cut]).predict_proba(x[cut:])[:, 1]
        return average_precision_score(y[cut:], scores)

    return max(candidates, key=quality).fit(x, y)


def decision_tree(x: np.ndarray, y: np.ndarray) -> Any:
    tree = partial(DecisionTreeClassifier, criterion="entropy", min_samples_leaf=20, random_state=0)
    return best_on_latest([tree(max_leaf_nodes=leaves) for leaves in (12, 80)], x, y)


def balanced_forest(x: np.ndarray, y: np.ndarray) -> Any:
    from imblearn.ensemble import BalancedRandomForestClassifier

    return BalancedRandomForestClassifier(100, min_samples_leaf=3, random_state=0).fit(x, y)


def xgboost(x: np.ndarray, y: np.ndarray) -> Any:
    from xgboost import XGBClassifier

    model = partial(
        XGBClassifier, max_depth=4, learning_rate=0.08, colsample_bytree=0.7, reg_lambda=5, n_jobs=1
    )
    cut, trial = len(y) * 4 // 5, model(n_estimators=400, early_stopping_rounds=20)
    trial.fit(x[:cut], y[:cut], eval_set=[(x[cut:], y[cut:])], verbose=False)
    return model(n_estimators=trial.best_iteration + 10).fit(x, y)


def lightgbm(x: np.ndarray, y: np.ndarray, categories: list[int]) -> Any:
    from lightgbm import LGBMClassifier, early_stopping

    shape = partial(LGBMClassifier, num_leaves=15, colsample_bytree=0.7, reg_lambda=5)
    model, cut = partial(shape, learning_rate=0.06, n_jobs=1, verbose=-1), len(y) * 4 // 5
    trial = model(n_estimators=400).fit(
        x[:cut],
        y[:cut],
        eval_X=x[cut:],
        eval_y=y[cut:],
        categorical_feature=categories,
        callbacks=[early_stopping(20, verbose=False)],
    )
    return model(n_estimators=trial.best_iteration_ + 10).fit(x, y, categorical_feature=categories)


def network(x: np.ndarray, y: np.ndarray) -> Any:
    scaler = QuantileTransformer(n_quantiles=200, output_distribution="normal", random_state=0)
    layers = MLPClassifier(
        (32, 16), alpha=0.05, learning_rate_init=0.003, tol=1e-3, n_iter_no_change=5, random_state=0
    )
    return make_pipeline(scaler, layers).fit(x, y)


def river_forest(task: Task) -> np.ndarray:
    from river.forest import ARFClassifier

    known = task.between(0, task.days[-1] - task.delay)
    lessons, factor = task.sample(known, RIVER_ROWS, RIVER_ROWS // 3)
    early = lessons[task.days[lessons] < task.first_day - task.delay]
    encoder = task.encoder()
    x = encoder.fit_transform(task.x[early], task.fraud[early])
    x = np.vstack([x, encoder.transform(task.x[lessons[early.size :]])])
    forest = ARFClassifier(n_models=10, max_features=0.4, leaf_prediction="mc", seed=0)
    scores, learned = [], 0
    for day in range(task.first_day, int(task.days[-1]) + 1):
        due = int(np.searchsorted(task.days[lessons], day - task.delay))
        for at in range(learned, due):
            forest.learn_one(dict(enumerate(x[at].tolist())), bool(task.fraud[lessons[at]]))
        learned = due
        for row in encoder.transform(task.x[task.between(day, day + 1)]).tolist():
            scores.append(forest.predict_proba_one(dict(enumerate(row))).get(True, 0.0))
    return corrected(np.array(scores), factor)


def fraud_stream(task: Task) -> np.ndarray:
    with run_backtest(task.history, task.history.settings) as backtest:
        scores = backtest.scored.select("fraud_probability").collect().to_series()
    return scores.to_numpy()[task.judged]


MODELS: dict[str, tuple[str, Callable[[Task], np.ndarray]]] = {
    "fraud-stream": ("fraud-stream, default settings", fraud_stream),
    "lightgbm": ("Window aggregates with LightGBM", Refitted(lightgbm, baseline=True)),
    "xgboost": ("XGBoost", Refitted(xgboost)),
    "forest": ("Balanced random forest", Refitted(balanced_forest, balanced=True)),
    "tree": ("Decision tree", Refitted(decision_tree)),
    "network": ("Neural network", Refitted(network, NETWORK_ROWS)),
    "river": ("River's adaptive random forest", river_forest),
}


def table(name: str, task: Task, models: tuple[str, ...]) -> Iterator[str]:
    settings, fraud = task.history.settings, task.fraud[task.judged]
    amount = task.frame["amount"].to_numpy()[task.judged]
    gain = amount * np.where(fraud, -settings.loss, settings.margin)
    yield (
        f"## {name}\n\nJudged from day {task.first_day}: {fraud.size:,} transactions, "
        f"{fraud.sum():,} frauds. Labels {settings.label_delay} late; rivals refitted every "
        f"{task.refit_days} days. Approving everything earns {gain.sum():,.0f}.\n"
    )
    yield "| Model | Average precision | ROC AUC | Log loss | Net profit | CPU seconds |"
    yield "|---|--:|--:|--:|--:|--:|"
    for title, score in map(MODELS.__getitem__, models):
        started = time.process_time()
        p = score(task)
        yield (
            f"| {title} | {average_precision_score(fraud, p):.3f} | {roc_auc_score(fraud, p):.3f} "
            f"| {log_loss(fraud, p.clip(1e-6, 1 - 1e-6)):.4f} "
            f"| {gain[p <= settings.threshold].sum():,.0f} | {time.process_time() - started:.0f} |"
        )
    yield ""


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--handbook", type=FILE, help="The Fraud Detection Handbook's transactions.")
@click.option("--banksim", type=FILE, help="BankSim's payments.")
@click.option("--data", type=click.Choice(DATA), multiple=True, help="[default: all that it has]")
@click.option("--model", type=click.Choice(MODELS), multiple=True, help="[default: all]")
def main(data: tuple[str, ...], model: tuple[str, ...], **paths: Path | None) -> None:
    """Print a Markdown table of detection quality for each data set."""
    available = [name for name in DATA if name in SIMULATED or paths[name]]
    if missing := set(data) - set(available):
        raise click.UsageError(f"give the file with --{min(missing)}")
    click.echo(METHOD)
    for name in data or available:
        first_day, refit_days, values = DATA[name]
        source = paths.get(name) or SIMULATED[name](seed=0)
        if isinstance(source, pl.DataFrame):
            extra = source.drop(*shops.COLUMNS, "merchant_id", strict=False).columns
            values = values | {"attributes": extra}
        with read_history(source, make_settings(**values)) as history, threadpool_limits(1):
            for line in table(name, Task(history, first_day, refit_days), model or tuple(MODELS)):
                click.echo(line)


if __name__ == "__main__":
    main()
