"""Which transactions were frauds, and when that became known."""

from collections.abc import Collection
from hashlib import blake2b

import polars as pl

from stream.events.history.cells import Cells, ParsedField

FRAUD_WORDS = ("1", "true", "t", "yes", "y", "fraud")
GENUINE_WORDS = ("0", "false", "f", "no", "n", "genuine")
UNKNOWN_WORDS = ("blocked", "unknown")
IS_FRAUD = dict.fromkeys(FRAUD_WORDS, True) | dict.fromkeys(GENUINE_WORDS, False)


def parse_fraud(cells: Cells, fraud_values: Collection[str]) -> ParsedField:
    """True, false, or null for unknown. With `fraud_values`, every other word means genuine."""
    value: pl.Expr
    if fraud_values:
        word = _normalize_word(cells.text)
        given = pl.lit(pl.Series(list(fraud_values), dtype=pl.String))
        fraud_words = pl.select(_normalize_word(given)).to_series().to_list()
        unknown_words = [unknown for unknown in UNKNOWN_WORDS if unknown not in fraud_words]
        is_known = word.is_not_null() & ~word.is_in(unknown_words)
        value = pl.when(is_known).then(word.is_in(fraud_words))
    elif cells.dtype.is_numeric():
        is_known = cells.raw.is_not_null()
        value = pl.when((cells.raw == 0) | (cells.raw == 1)).then(cells.raw == 1)
    else:
        word = _normalize_word(cells.text)
        is_known = word.is_not_null() & ~word.is_in(UNKNOWN_WORDS)
        value = word.replace_strict(IS_FRAUD, default=None, return_dtype=pl.Boolean)
    problem = "is not 1/0, true/false or yes/no; name each word that means fraud with --fraud-value"
    return ParsedField(value, {problem: is_known & cells.parsed.is_null()})


def label_time(identity: pl.Expr, delay_range: tuple[float, float]) -> pl.Expr:
    """When each fraud was reported: at the file's own time, or else after a delay in the range.

    The delay is a hash of `identity`, so a transaction has the same one in every run.
    """
    shortest, longest = delay_range
    seconds = pl.lit(shortest)
    if longest > shortest:
        frauds = pl.when("fraud").then(identity)
        fraction = frauds.map_batches(_hash_to_uniform, pl.Float64, is_elementwise=True)
        seconds += (longest - shortest) * fraction
    delayed = pl.col("timestamp") + (seconds * 1e6).cast(pl.Int64).cast(pl.Duration("us"))
    return pl.when("fraud").then(pl.coalesce("label_timestamp", delayed))


def _normalize_word(text: pl.Expr) -> pl.Expr:
    """In lower case, and with 1.0 or 1,00 as 1."""
    return text.str.to_lowercase().str.replace(r"^(-?[0-9]+)[.,]0+$", "$1")


def _hash_to_uniform(identities: pl.Series) -> pl.Series:
    """A number in [0, 1) for each. Polars' own hash is not used, as it changes between releases."""

    def uniform(text: str) -> float:
        digest = blake2b(text.encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    fractions = [None if text is None else uniform(text) for text in identities.to_list()]
    return pl.Series(fractions, dtype=pl.Float64)
