"""Simulated files with the shape of a web shop's chargeback export: short, sparse and noisy."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from stream.settings import DAY, HOUR, MINUTE

START = datetime(2026, 5, 1, tzinfo=UTC)
COLUMNS = ("transaction_id", "client_id", "timestamp", "amount", "fraud")


def chargeback_file(seed):
    """About 12,000 rows over four weeks, with no merchant and nothing but COLUMNS."""
    rng = np.random.default_rng(seed)
    return _charges(rng, clients=9_000, days=28, crooks=0.022).select(COLUMNS)


def marketplace_file(seed):
    """About 65,000 rows over three weeks: COLUMNS, `merchant_id`, and then 18 attributes."""
    rng = np.random.default_rng(seed)
    charges = _charges(rng, clients=50_000, days=21, crooks=0.015)
    client, visit = charges["client"].to_numpy(), charges["visit"].to_numpy()
    crook, n = charges["crook"].to_numpy(), len(charges)

    def trait(shift, per=client):
        """A standard normal that holds for a client or a visit, `shift` higher for crooks."""
        return rng.normal(size=per.max() + 1)[per] + shift * crook

    def graded(values, names, cuts):
        return pl.Series(np.array(names)[np.digitize(values, cuts)])

    def many(prefix, levels, bias, per):
        """A category of many unevenly popular levels. Crooks have favourites of their own."""
        popularity = rng.lognormal(0, 1.3, levels)
        weights = popularity, popularity * rng.lognormal(0, bias, levels)
        honest, crooked = (rng.choice(levels, per.max() + 1, p=w / w.sum())[per] for w in weights)
        return prefix + pl.Series(np.where(crook, crooked, honest)).cast(pl.String)

    def gappy(values, missing):
        return pl.Series(values).scatter(np.flatnonzero(missing), None)

    columns = {
        "merchant_id": many("m-", 800, 1.3, visit),
        "account_age_days": np.exp(5 + 1.3 * trait(-0.6)).round(),
        "earlier_orders": np.exp(1 + trait(-0.4)).astype(int),
        "basket_items": 1 + np.exp(0.8 * trait(0.15, visit)).astype(int),
        "seconds_to_checkout": gappy(np.exp(5 + trait(-0.4, visit)).round(), rng.random(n) < 0.1),
        "delivery_km": gappy(np.exp(3 + 1.5 * trait(0.35)).round(1), trait(0) > 0.8),
        "bureau_score": gappy((600 + 80 * trait(-0.5)).round(), trait(0.4) > 0.5),
        "email_score": gappy((1 / (1 + np.exp(trait(0.3)))).round(3), trait(0) > 1.5),
        "instalments": rng.integers(1, 13, visit.max() + 1)[visit],
        "screen_width": rng.choice([360, 390, 1366, 1920], client.max() + 1)[client],
        "page_load_ms": rng.lognormal(6, 0.5, n).round(),
        "survey_score": gappy(rng.normal(7, 1.5, n).round(1), rng.random(n) < 0.9),
        "document": gappy(graded(trait(0.5), ["verified", "failed"], [1.0]), trait(0.3) > 0),
        "shipping": graded(trait(0.35, visit), ["pickup", "standard", "express"], [-1.0, 0.8]),
        "card_tier": graded(trait(0.2), ["debit", "classic", "gold", "black"], [-0.5, 0.7, 1.7]),
        "region": many("r-", 25, 0.4, client),
        "browser": gappy(many("b-", 6, 0.0, client), rng.random(n) < 0.05),
        "newsletter": graded(trait(0), ["no", "yes"], [0.4]),
        "product": many("p-", 5_000, 1.0, visit),
    }
    return charges.select(*COLUMNS, **{name: pl.Series(v) for name, v in columns.items()})


def _charges(rng, clients, days, crooks):
    """Clients make visits, and a visit makes one charge or several in quick succession."""
    crook = rng.random(clients) < crooks
    client = np.repeat(np.arange(clients), rng.geometric(np.where(crook, 0.62, 0.86)))
    crook, visits = crook[client], len(client)
    returning = np.r_[False, np.diff(client) == 0]
    wait = returning * np.ceil(rng.exponential(np.where(crook, 3.0, 8.0)))
    day = (rng.integers(days, size=clients)[client] + wait) % days
    hour = rng.normal(np.where(crook, 17.0, 15.0), np.where(crook, 6.0, 4.0)) % 24
    price = np.exp(rng.normal(4.3, 0.7, clients)[client] + rng.normal(0.35 * crook, 0.4))
    # Some crooks are never charged back, and some honest clients dispute a purchase.
    disputed = rng.random(visits) < np.where(crook, 0.85, 0.007)

    repeats = rng.random(visits) < np.where(crook, 0.55, 0.07)
    sizes = 1 + repeats * rng.geometric(np.where(crook, 0.4, 0.75))
    visit = np.repeat(np.arange(visits), sizes)
    gaps = rng.lognormal(np.log(np.where(crook, 2.5, 4.0) * MINUTE)[visit], 1.1).cumsum()
    seconds = (day * DAY + hour * HOUR)[visit] + gaps - gaps[sizes.cumsum() - sizes][visit]
    one_amount = (rng.random(visits) < np.where(crook, 0.65, 0.5))[visit]
    amount = price[visit] * np.where(one_amount, 1, rng.lognormal(0, 0.4, len(visit)))
    charges = pl.DataFrame(
        {
            "client": client[visit],
            "visit": visit,
            "crook": crook[visit],
            "seconds": seconds.astype(int),
            "amount": amount.round(2),
            "fraud": disputed[visit] & (rng.random(len(visit)) < 0.95),
        }
    )
    return (
        charges.filter(pl.col("seconds") < days * DAY)
        .sort("seconds", maintain_order=True)
        .with_columns(
            transaction_id=pl.format("t-{}", pl.int_range(pl.len())),
            client_id=pl.format("c-{}", "client"),
            timestamp=START + pl.duration(seconds="seconds"),
        )
    )
