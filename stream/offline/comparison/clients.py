"""Whole clients drawn from a history, for the analyses that work client by client."""

import polars as pl

from stream.events.history import History
from stream.settings import DAY


def census(history: History) -> pl.DataFrame:
    """Each client's transactions of known outcome and its frauds, in a fixed random order."""
    clients = history.frame.drop_nulls("fraud").group_by("client_id")
    counts = clients.agg(transactions=pl.len(), frauds=pl.col("fraud").sum()).sort("client_id")
    return counts.collect().sample(fraction=1, shuffle=True, seed=0)


def about_rows(clients: pl.DataFrame, rows: int) -> pl.DataFrame:
    """The first clients, until they have this many transactions between them."""
    return clients.filter(pl.col("transactions").cum_sum() - pl.col("transactions") < rows)


def transactions_of_clients(history: History, clients: pl.DataFrame) -> pl.DataFrame:
    """Those of known outcome, in order of time, with `days` since the client's first."""
    chosen = pl.col("client_id").is_in(clients["client_id"].implode())
    rows = history.frame.drop_nulls("fraud").filter(chosen).collect()
    age = pl.col("timestamp") - pl.col("timestamp").min().over("client_id")
    return rows.with_columns(days=age.dt.total_microseconds() / (1e6 * DAY))
