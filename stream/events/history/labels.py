"""Which transactions were frauds, and when that became known."""

from collections.abc import Collection
from hashlib import blake2b

import polars as pl

from stream.events.history.cells import Cells, Reading

WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "fraud"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "genuine"), False),
}
UNKNOWN = ("blocked", "unknown")


def read_fraud(cells: Cells, fraud_values: Collection[str]) -> Reading:
    if cells.kind.is_numeric() and not fraud_values:
        known = cells.raw.is_not_null()
        value: pl.Expr = pl.when((cells.raw == 0) | (cells.raw == 1)).then(cells.raw == 1)
    else:
        word = _word(cells.text)
        stated = (
            pl.select(_word(pl.lit(pl.Series(list(fraud_values), dtype=pl.String))))
            .to_series()
            .to_list()
        )
        known = word.is_not_null() & ~word.is_in([w for w in UNKNOWN if w not in stated])
        value = (
            pl.when(known).then(word.is_in(stated))
            if stated
            else word.replace_strict(WORDS, default=None, return_dtype=pl.Boolean)
        )
    problem = "is not 1/0, true/false or yes/no; name each word that means fraud with --fraud-value"
    return Reading(value, {problem: known & cells.parsed.is_null()})


def label_time(identity: pl.Expr, delay_range: tuple[float, float]) -> pl.Expr:
    """The file's own time for a fraud, or else one after a delay that `identity` alone decides."""
    shortest, longest = delay_range
    seconds = pl.lit(shortest)
    if longest > shortest:
        frauds = pl.when("fraud").then(identity)
        seconds += (longest - shortest) * frauds.map_batches(
            _uniform, pl.Float64, is_elementwise=True
        )
    delayed = pl.col("timestamp") + (seconds * 1e6).cast(pl.Int64).cast(pl.Duration("us"))
    return pl.when("fraud").then(pl.coalesce("label_timestamp", delayed))


def _word(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace(r"^(-?[0-9]+)[.,]0+$", "$1")


def _uniform(identities: pl.Series) -> pl.Series:
    """Polars' own hash may change between its releases, and a backtest's result with it."""
    draws = [
        None
        if text is None
        else int.from_bytes(blake2b(text.encode(), digest_size=6).digest()) / 2**48
        for text in identities.to_list()
    ]
    return pl.Series(draws, dtype=pl.Float64)
