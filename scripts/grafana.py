"""Grafana's classic dashboard JSON, which is the form that file provisioning reads."""

from typing import Any

Json = dict[str, Any]

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24


def figure(
    title: str, about: str, query: str, unit: str = "short", *, named_by: str = "", **options: Any
) -> Json:
    """One number as of now, or with `named_by`, the values of that label."""
    legend = "{{" + named_by + "}}" if named_by else title
    panel = _panel("stat", title, about, {legend: query}, unit, instant=True, **options)
    panel["options"] = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "textMode": "name" if named_by else "value",
        "graphMode": "none",
    }
    return panel


def ranking(title: str, about: str, query: str, label: str, unit: str = "short") -> Json:
    top = {"{{" + label + "}}": f"sort_desc(topk(8, {query}))"}
    panel = _panel("bargauge", title, about, top, unit, instant=True)
    panel["options"] = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "orientation": "horizontal",
        "displayMode": "basic",
    }
    return panel


def chart(title: str, about: str, queries: dict[str, str], unit: str = "short") -> Json:
    """`queries` are keyed by their legends."""
    return _panel("timeseries", title, about, queries, unit, instant=False)


def dashboard(title: str, question: str, *rows: list[Json]) -> Json:
    """The question heads the first row, which answers it. A row's panels share its width."""
    panels = [{"type": "row", "title": question, "gridPos": {"x": 0, "y": 0, "w": 24, "h": 1}}]
    top = 1
    for row in rows:
        width, height = _COLUMNS // len(row), 4 if row[0]["type"] == "stat" else 8
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append(panel | {"gridPos": place})
        top += height
    variables = [
        {"name": "datasource", "label": "Prometheus", "type": "datasource", "query": "prometheus"},
        {
            "name": "job",
            "label": "Deployment",
            "type": "query",
            "datasource": _SOURCE,
            "query": "label_values(fraud_stream_ready, job)",
            "refresh": 2,  # Whenever the time range moves, so that a late first scrape is found.
        },
    ]
    return {
        "uid": f"fraud-stream-{title.lower()}",
        "title": f"fraud-stream: {title}",
        "tags": ["fraud-stream"],
        "schemaVersion": 41,
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "10s",
        "graphTooltip": 1,
        "links": [{"type": "dashboards", "tags": ["fraud-stream"], "keepTime": True}],
        "templating": {"list": variables},
        "panels": [panel | {"id": number} for number, panel in enumerate(panels, 1)],
    }


def _panel(
    kind: str,
    title: str,
    about: str,
    queries: dict[str, str],
    unit: str,
    *,
    instant: bool,
    red_above: float | None = None,
) -> Json:
    steps: list[Json] = [{"color": "blue", "value": None}]
    if red_above is not None:
        steps = [{"color": "green", "value": None}, {"color": "red", "value": red_above}]
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": _SOURCE,
        "fieldConfig": {
            "defaults": {
                "unit": unit,
                "min": 0,
                "color": {"mode": "thresholds" if instant else "palette-classic"},
                "thresholds": {"mode": "absolute", "steps": steps},
            },
            "overrides": [],
        },
        "targets": [
            {
                "refId": chr(ord("A") + number),
                "expr": query,
                "legendFormat": legend,
                "instant": instant,
                "range": not instant,
            }
            for number, (legend, query) in enumerate(queries.items())
        ],
    }
