"""Whole clients drawn from a history, for the analyses that work client by client."""

import polars as pl

from stream.events.history import History
from stream.settings import DAY


def shuffled_clients(history: History) -> pl.DataFrame:
    """Each client's count of known outcomes and of frauds, in a random but repeatable order."""
    clients = history.frame.drop_nulls("fraud").group_by("client_id")
    counts = clients.agg(transactions=pl.len(), frauds=pl.col("fraud").sum()).sort("client_id")
    return counts.collect().sample(fraction=1, shuffle=True, seed=0)


def first_clients(clients: pl.DataFrame, rows: int) -> pl.DataFrame:
    """The first clients, until they have this many transactions between them."""
    rows_before = pl.col("transactions").cum_sum() - pl.col("transactions")
    return clients.filter(rows_before < rows)


def transactions_of_clients(history: History, clients: pl.DataFrame) -> pl.DataFrame:
    """Their transactions of known outcome, in time order, with `days` since the client's first."""
    chosen = pl.col("client_id").is_in(clients["client_id"].implode())
    rows = history.frame.drop_nulls("fraud").filter(chosen).collect()
    age = pl.col("timestamp") - pl.col("timestamp").min().over("client_id")
    return rows.with_columns(days=age.dt.total_microseconds() / (1e6 * DAY))
