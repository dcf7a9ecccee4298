"""One client's state in plain terms, for `/clients/{id}`."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream.features.client_risk import faded_frauds, matured_past
from stream.features.visits import VISIT
from stream.models.adaptive import intensity
from stream.records.schema import CLIENT
from stream.records.text import keys_of
from stream.scoring.scorer import Scorer
from stream.settings import DAY, Settings


def view_client(scorer: Scorer, client_id: str, settings: Settings) -> dict[str, Any] | None:
    """Intensities are as of the client's last transaction, with every label known so far."""
    key = keys_of([client_id])
    (index,) = scorer.clients.table.find(key)
    if index < 0:
        return None
    client = scorer.clients.table.rows[int(index)]
    (risk,) = scorer.risks.of(CLIENT.salted(key))
    has_profile = client["profile_count"] > 0
    return {
        "client_id": client_id,
        "shard": scorer.shard,
        "transactions": int(client["transactions"]),
        "first_seen": _time(client["first_seen"]),
        "last_seen": _time(client["last_seen"]),
        "usual_amount": round(float(client["profile_mean"]), 2) if has_profile else None,
        "last_fraud": _time(risk["last"]),
        "intensity": {
            **_adaptive_intensity(scorer, client, risk, settings),
            "fitted": _fitted_intensity(client, risk),
        },
        "model": scorer.active_model.model.name,
    }


def _adaptive_intensity(
    scorer: Scorer, client: np.void, risk: np.void, settings: Settings
) -> dict[str, float]:
    short_window, long_window = float(settings.short_window), float(settings.long_window)
    (visit,) = np.zeros(1, VISIT)
    visit["time"], visit["first_seen"] = client["last_seen"], client["first_seen"]
    frauds = faded_frauds(risk["frauds"], risk, visit["time"], long_window)
    recent_frauds = faded_frauds(risk["recent_frauds"], risk, visit["time"], short_window)
    matured_weight, _ = matured_past(visit, risk, long_window)
    exposure = matured_weight * long_window / DAY
    parameters = scorer.active_model.model.adaptive
    return {
        "per_day": float(intensity(parameters, *np.array([frauds, recent_frauds, exposure]))),
        "frauds": frauds,
        "recent_frauds": recent_frauds,
        "exposure_days": exposure,
    }


def _fitted_intensity(client: np.void, risk: np.void) -> dict[str, Any]:
    a, b, c = float(risk["a"]), float(risk["b"]), float(risk["c"])
    days = float(client["last_seen"] - risk["origin"]) / DAY
    return {
        "per_day": max(a + b * days + c * days**2, 0.0),
        "origin": _time(risk["origin"] or math.nan),
        "a": a,
        "b": b,
        "c": c,
    }


def _time(seconds: float) -> datetime | None:
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)
