"""The docs' tables of settings, metrics, features and topics."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from prometheus_client.metrics import MetricWrapperBase

from stream.cli.options import flag_of
from stream.features.catalogue import catalogue_of
from stream.records.schema import Schema
from stream.runtime import metrics
from stream.runtime.kafka.topics import Topics
from stream.scoring.rules.built_in import BUILT_IN_RULES
from stream.settings import Duration, Settings, describe_settings


def name_of(metric: MetricWrapperBase) -> str:
    """As Prometheus sees it."""
    (family,) = metric.describe()
    return family.name + ("_total" if family.type == "counter" else "")


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |\n" for line in lines)


def _code(values: Iterable[object]) -> str:
    return ", ".join(f"`{value!s}`" for value in values)


def _settings() -> str:
    defaults, groups = Settings(), defaultdict(list)
    for name, about in describe_settings():
        default = getattr(defaults, name)
        if isinstance(default, bool):
            default = str(default).lower()
        shown = "" if default in (None, (), {}) else _code([default])
        meaning = about.extra_json_schema["description"] + _allowed(about.type)
        groups[about.extra["group"]].append((_code([name]), _code([flag_of(name)]), shown, meaning))
    heads = ("Setting", "Flag", "Default", "Meaning")
    return "\n".join(f"## {name.title()}\n\n{_table(heads, rows)}" for name, rows in groups.items())


def _allowed(declared: Any) -> str:
    kind = getattr(declared, "types", [declared])[0]
    if values := getattr(kind, "values", ()):
        return f" One of {_code(values)}."
    signs = {"gt": ">", "ge": "≥", "le": "≤"}
    limits = {sign: getattr(kind, bound, None) for bound, sign in signs.items()}
    stated = [f"{sign} {limit:,}" for sign, limit in limits.items() if limit is not None]
    return f" ({', '.join(stated)})" if stated else ""


def _metrics() -> str:
    rows = []
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.describe()
            labels = (label for label in metric._labelnames if label != "stage")
            name = name_of(metric).removeprefix(metrics.PREFIX)
            rows.append((_code([name]), family.type, _code(labels), family.documentation))
    return _table(("Metric", "Type", "Labels", "Meaning"), rows)


def _features() -> str:
    rows = (
        (
            _code([feature.name]),
            feature.meaning,
            feature.unit,
            ", ".join(feature.models),
            "yes" if feature.only_raises_risk else "",
        )
        for feature in catalogue_of(Schema()).features
    )
    return _table(("Feature", "Meaning", "Unit", "Read by", "Rising"), rows)


def _built_in_rules() -> str:
    rows = (
        (_code([rule.name]), _code([" ".join(rule.when.split())]), rule.then)
        for rule in BUILT_IN_RULES
    )
    return _table(("Name", "When", "Then"), rows)


def _topics() -> str:
    settings, rows = Settings(shards=2), []
    for topic in Topics(settings).plan():
        count = "`shards`" if topic.partitions == settings.shards else str(topic.partitions)
        policy = topic.policy or "any"
        least = str(Duration(topic.retention)) if topic.retention else ""
        rows.append((_code([topic.name]), count + (", exactly" * topic.exact), policy, least))
    return _table(("Topic", "Partitions", "`cleanup.policy`", "Least retention"), rows)


TABLES = {
    "settings": _settings,
    "metrics": _metrics,
    "built_in_rules": _built_in_rules,
    "features": _features,
    "topics": _topics,
}
