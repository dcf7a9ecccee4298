"""An evaluation in words, for the terminal and the report. All of it is plain text."""

import math
from collections.abc import Iterator

from stream.display import printable
from stream.learning.refit import MIN_FRAUDS
from stream.offline.evaluation import Evaluation
from stream.offline.incumbent import Contest

FEW_FRAUDS = 30  # With fewer, recall is uncertain by 20 points or more.
_CURRENCIES_SHOWN = 5


def number(value: float, layout: str = ",.0f") -> str:
    return format(value, "z" + layout) if math.isfinite(value) else "n/a"


def percent(share: float) -> str:
    return number(share, ".2%" if min(share, 1 - share) < 0.05 else ".1%")


def money(value: float, currency: str | None = None) -> str:
    digits = number(value, ",.2f" if 0 < abs(value) < 100 else ",.0f")
    return f"{digits} {currency}" if currency and math.isfinite(value) else digits


def answer(result: Evaluation) -> tuple[str, str]:
    """Is it worth it? A word or two, and the grounds."""
    counts, gain, code = result.confusion, result.profit.gain, result.currency.code
    if not result.measured:
        return "Cannot tell", "No outcome is known, so transactions are scored but not judged."
    if not counts.frauds or not counts.genuine:
        missing = "genuine transaction" if counts.frauds else "fraud"
        return "Cannot tell", f"There is no {missing} among the judged rows."

    def earning(lead: float) -> str:
        return f"{money(abs(lead), code)} {'less' if lead < 0 else 'more'}"

    grounds = f"The alerts earn {earning(gain)} than approving everything"
    if (contest := result.contest) and contest.distinct_scores > 1:
        grounds += f", and {earning(contest.lead)} than {contest.column} at equal alert volume"
        gain = min(gain, contest.lead)
    word = "Too few frauds to tell" if counts.frauds < FEW_FRAUDS else "Yes" if gain > 0 else "No"
    return word, grounds + "."


def scope(result: Evaluation) -> str:
    """Which rows the figures rest on."""
    counts = result.confusion
    span = f"{result.start:%Y-%m-%d} to {result.history.end:%Y-%m-%d} ({result.days:,.1f} days)"
    judged = f"Judged: {counts.transactions:,} transactions with {counts.frauds:,} frauds, {span}"
    if not result.trained:
        return f"{judged}, which is the whole file."
    return (
        f"{judged}, from when the first trained model decides. "
        f"The {result.warm_up:,} before that are the warm-up."
    )


def caveats(result: Evaluation) -> list[str]:
    """What was left out, and what to change."""
    return [printable(line) for line in _caveats(result)]


def summary(result: Evaluation) -> list[str]:
    word, grounds = answer(result)
    lines = [f"Is it worth it? {word}. {grounds}"]
    if result.measured:
        lines += [scope(result), "", *(f"  {name:<16}{text}" for name, text in _rows(result)), ""]
    else:
        lines.append(f"Scored: {result.scored:,} transactions, with {result.alerts:,} alerts.")
    return [*map(printable, lines), *caveats(result)]


def _rows(result: Evaluation) -> Iterator[tuple[str, str]]:
    counts, profit, code = result.confusion, result.profit, result.currency.code
    yield (
        "Net profit",
        f"{money(profit.net_profit, code)}, against {money(profit.net_profit_without_alerts)} "
        f"with no alerts; a year: {money(result.yearly(profit.net_profit))}",
    )
    yield (
        "Fraud",
        f"{money(profit.value_prevented, code)} prevented, {money(profit.value_lost)} lost",
    )
    yield (
        "Alerts",
        f"{counts.alerts:,}, with precision {percent(counts.precision)} "
        f"and recall {percent(counts.recall)}",
    )
    yield (
        "Threshold",
        f"{result.settings.threshold:.3g}; the best in hindsight, {result.best_threshold:.3g}, "
        f"nets {money(result.best_net_profit, code)}",
    )
    yield (
        "Scores",
        f"average precision {number(result.average_precision, '.3f')}, "
        f"ROC AUC {number(result.roc_auc, '.3f')}, log loss {result.log_loss:.4f}",
    )
    yield "Refits", f"{len(result.verdicts):,}, of which {result.promoted:,} promoted"
    if (contest := result.contest) and contest.distinct_scores > 1:
        for name, side in (("Only ours", contest.ours), ("Only incumbent", contest.theirs)):
            yield (
                name,
                f"{number(side.frauds_caught_alone)} frauds worth "
                f"{money(side.value_prevented_alone, code)}, at {contest.alerts:,} alerts each",
            )


def _caveats(result: Evaluation) -> Iterator[str]:
    if not result.trained:
        yield f"No model was trained, so every score is the prior's. {_why_untrained(result)}"
    if repeated := result.history.rows - result.scored:
        yield f"Rows not scored, because they repeat a transaction_id: {repeated:,}."
    if not result.measured:
        return
    if result.unknown:
        yield f"Rows not judged, because their outcome is unknown: {result.unknown:,}."
    if others := result.uncounted:
        codes = ", ".join(c.code or "no currency" for c in others[:_CURRENCIES_SHOWN])
        yield (
            f"Money is counted in {result.currency.code or 'rows with no currency'} only. It "
            f"leaves out {sum(c.rows for c in others):,} transactions in {codes}"
            f"{' and others' * (len(others) > _CURRENCIES_SHOWN)}. "
            "Set --currency CODE, and --rate CODE=RATE for each of the rest."
        )
    if result.contest:
        yield from _contest_caveats(result.contest)


def _why_untrained(result: Evaluation) -> str:
    if not result.history.labelled:
        return "Name the column of outcomes with --map fraud=COLUMN."
    cause = (
        f"The last refit was refused: {result.verdicts[-1].reason}"
        if result.verdicts
        else f"A refit needs {MIN_FRAUDS} frauds reported within the training window"
    )
    return f"{cause}. Export a longer span, or shorten --label-delay."


def _contest_caveats(contest: Contest) -> Iterator[str]:
    if contest.blank:
        yield f"Rows left out of the comparison, as {contest.column} is blank: {contest.blank:,}."
    if contest.distinct_scores < 2:
        yield f"{contest.column} ranks nothing, as it never varies. If blank means 0, write 0."
    elif contest.theirs.roc_auc < 0.5:
        yield f"{contest.column} ranks worse than chance. If low means risky there, negate it."
