"""An evaluation in words, for the terminal and the report. All of it is plain text."""

from collections.abc import Iterator

from stream.display import printable
from stream.learning.refit import MIN_FRAUDS
from stream.offline import rule_summary
from stream.offline.evaluation import Evaluation
from stream.offline.formatting import money, number, percent
from stream.offline.incumbent import IncumbentComparison

FEW_FRAUDS = 30  # With fewer, recall is uncertain by 20 points or more.
_CURRENCIES_SHOWN = 5


def is_it_worth_it(result: Evaluation) -> tuple[str, str]:
    """The answer in a word or two, and a sentence that explains it."""
    counts = result.confusion
    if not result.measured:
        return "Cannot tell", "No outcome is known, so transactions are scored but not judged."
    if not counts.frauds or not counts.genuine:
        missing = "genuine transaction" if counts.frauds else "fraud"
        return "Cannot tell", f"There is no {missing} among the judged rows."

    def more_or_less(difference: float) -> str:
        amount = money(abs(difference), result.currency.code)
        return f"{amount} less" if difference < 0 else f"{amount} more"

    gain = result.profit.gain
    explanation = f"The alerts earn {more_or_less(gain)} than approving everything"
    if result.incumbent and result.incumbent.is_meaningful:
        difference = result.incumbent.profit_difference
        explanation += (
            f", and {more_or_less(difference)} than {result.incumbent.column} at equal alert volume"
        )
        gain = min(gain, difference)
    explanation += "."
    if counts.frauds < FEW_FRAUDS:
        return "Too few frauds to tell", explanation
    return ("Yes" if gain > 0 else "No"), explanation


def scope(result: Evaluation) -> str:
    """Which rows the figures rest on."""
    counts = result.confusion
    span = f"{result.start:%Y-%m-%d} to {result.history.end:%Y-%m-%d} ({result.days:,.1f} days)"
    judged = f"Judged: {counts.transactions:,} transactions with {counts.frauds:,} frauds, {span}"
    if not result.trained:
        return f"{judged}, which is the whole file."
    return (
        f"{judged}, from when the first trained model decides. "
        f"The {result.warm_up_rows:,} before that are the warm-up."
    )


def decisions(result: Evaluation) -> str:
    counts = result.decisions
    return "{approve:,} approved, {review:,} reviewed, {decline:,} declined".format(**counts)


def caveats(result: Evaluation) -> list[str]:
    """What was left out, and what to change."""
    return [printable(line) for line in _caveats(result)]


def summary(result: Evaluation) -> list[str]:
    answer, explanation = is_it_worth_it(result)
    lines = [f"Is it worth it? {answer}. {explanation}"]
    if result.measured:
        table = [f"  {name:<16}{text}" for name, text in _headline_figures(result)]
        lines += [scope(result), "", *table, ""]
    else:
        lines.append(f"Scored: {result.scored:,} transactions, with {result.alerts:,} alerts.")
        lines.append(f"Decisions: {decisions(result)}.")
    lines += rule_summary.lines(result)
    return [*map(printable, lines), *caveats(result)]


def _headline_figures(result: Evaluation) -> Iterator[tuple[str, str]]:
    counts = result.confusion
    profit = result.profit
    currency = result.currency.code
    yield (
        "Net profit",
        f"{money(profit.net_profit, currency)}, against {money(profit.net_profit_without_alerts)} "
        f"with no alerts; a year: {money(result.yearly(profit.net_profit))}",
    )
    yield (
        "Fraud",
        f"{money(profit.value_prevented, currency)} prevented, {money(profit.value_lost)} lost",
    )
    yield "Decisions", decisions(result)
    if result.settings.review_cost is not None:
        each = money(result.settings.review_cost)
        yield "Reviews", f"cost {money(profit.review_costs, currency)}, at {each} each"
    yield (
        "Alerts",
        f"{counts.alerts:,}, with precision {percent(counts.precision)} "
        f"and recall {percent(counts.recall)}",
    )
    if result.threshold is None:
        in_use = "depends on the amount; the best fixed one"
    else:
        in_use = f"{result.threshold:.3g}; the best"
    yield (
        "Threshold",
        f"{in_use} in hindsight, {result.best_threshold:.3g}, "
        f"nets {money(result.best_net_profit, currency)}",
    )
    yield (
        "Scores",
        f"average precision {number(result.average_precision, '.3f')}, "
        f"ROC AUC {number(result.roc_auc, '.3f')}, log loss {result.log_loss:.4f}",
    )
    yield "Refits", f"{len(result.verdicts):,}, of which {result.promoted:,} promoted"
    incumbent = result.incumbent
    if incumbent and incumbent.is_meaningful:
        for name, performance in (
            ("Only ours", incumbent.ours),
            ("Only incumbent", incumbent.theirs),
        ):
            yield (
                name,
                f"{number(performance.frauds_caught_alone)} frauds worth "
                f"{money(performance.value_prevented_alone, currency)}, "
                f"at {incumbent.alerts:,} alerts each",
            )


def _caveats(result: Evaluation) -> Iterator[str]:
    if not result.trained:
        yield f"No model was trained, so every score is the prior's. {_why_untrained(result)}"
    repeated = result.history.rows - result.scored
    if repeated:
        yield f"Rows not scored, because they repeat a transaction_id: {repeated:,}."
    if not result.measured:
        return
    if result.unknown_rows:
        yield f"Rows not judged, because their outcome is unknown: {result.unknown_rows:,}."
    silent_declines = result.decided.alerts - result.confusion.alerts
    if silent_declines:
        yield (
            f"Declines with no alert, because of the daily cap: {silent_declines:,}. "
            "They count in the money, but not in precision and recall."
        )
    if others := result.other_currencies:
        codes = ", ".join(other.code or "no currency" for other in others[:_CURRENCIES_SHOWN])
        if len(others) > _CURRENCIES_SHOWN:
            codes += " and others"
        yield (
            f"Money is counted in {result.currency.code or 'rows with no currency'} only. It "
            f"leaves out {sum(other.rows for other in others):,} transactions in {codes}. "
            "Set --currency CODE, and --rate CODE=RATE for each of the rest."
        )
    if result.incumbent:
        yield from _incumbent_caveats(result.incumbent)


def _why_untrained(result: Evaluation) -> str:
    if not result.history.labelled:
        return "Name the column of outcomes with --map fraud=COLUMN."
    cause = (
        f"The last refit was refused: {result.verdicts[-1].reason}"
        if result.verdicts
        else f"A refit needs {MIN_FRAUDS} frauds reported within the training window"
    )
    return f"{cause}. Export a longer span, or shorten --label-delay."


def _incumbent_caveats(incumbent: IncumbentComparison) -> Iterator[str]:
    if incumbent.blank:
        yield (
            f"Rows left out of the comparison, as {incumbent.column} is blank: {incumbent.blank:,}."
        )
    if not incumbent.is_meaningful:
        yield f"{incumbent.column} ranks nothing, as it never varies. If blank means 0, write 0."
    elif incumbent.theirs.roc_auc < 0.5:
        yield f"{incumbent.column} ranks worse than chance. If low means risky there, negate it."
