"""One client's state in plain terms, for `/clients/{id}`."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream.models.adaptive import intensity
from stream.records.log import ScoringConfig
from stream.records.scored import SCORED
from stream.records.transactions import TRANSACTION
from stream.scoring.clients import observe
from stream.scoring.features import FEATURE_ROW
from stream.scoring.scorer import Scorer
from stream.settings import DAY


def view_client(scorer: Scorer, client_id: str, config: ScoringConfig) -> dict[str, Any] | None:
    """Intensities are as of the client's last transaction, with every label known so far."""
    if (held := scorer.client(client_id)) is None:
        return None
    client, risk = held[0][0], held[1][0]
    last, model = float(client["last"]), scorer.active_model.model
    fitted_at = (last - risk["origin"]) / DAY

    # Show the copy of the row one more transaction, to read the features that it would get.
    probe, observed = np.zeros(1, TRANSACTION), np.zeros(1, FEATURE_ROW)
    probe["time"] = last
    windows = config.short_window, config.long_window, config.client_ttl
    found, unused = np.zeros((4, 1), np.int64), np.zeros(1, SCORED)
    observe(probe, held[0].copy(), held[1], found, windows, observed, unused)
    frauds, recent, exposure = (
        observed[name].astype(float)
        for name in ("client_frauds", "client_recent_frauds", "exposure")
    )
    return {
        "client_id": client_id,
        "shard": scorer.shard,
        "transactions": int(client["transactions"]),
        "first_seen": _time(client["first"]),
        "last_seen": _time(last),
        "usual_amount": round(float(client["mean"]), 2) if client["amounts"] else None,
        "last_fraud": _time(risk["last"]),
        "intensity": {
            "per_day": intensity(model.adaptive, frauds, recent, exposure).item(),
            "frauds": frauds.item(),
            "recent_frauds": recent.item(),
            "exposure_days": exposure.item(),
            "fitted": {
                "per_day": max(float(np.polyval([risk[name] for name in "cba"], fitted_at)), 0.0),
                "origin": _time(risk["origin"] or math.nan),
                **{name: float(risk[name]) for name in "abc"},
            },
        },
        "model": model.name,
    }


def _time(seconds: float) -> datetime | None:
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)
