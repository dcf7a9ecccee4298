"""Every feature, declared once. `clients.py` computes them; models, reasons and docs read this."""

from typing import NamedTuple

import numpy as np

from stream.settings import ATTRIBUTE_PREFIX


class Feature(NamedTuple):
    name: str
    sentence: str  # For an analyst. {} is the value, and {span} a value in days, put in words.
    otherwise: str = ""  # The sentence for a value that is missing or zero.
    direction: int = 0  # 1 if more of it can only mean more risk, which small samples cannot show.
    readers: tuple[str, ...] = ("trees",)


BOTH = ("trees", "mixed")
STACK = ("stack",)  # An intensity model's output, which only the stack reads.
NO_HABIT = "no usual amount to compare with"
CLEAN_CLIENT = "no confirmed fraud for this client"
CLEAN_MERCHANT = "no confirmed fraud at this merchant"
CLEAN_DEVICE = "no confirmed fraud on this device"

# fmt: off
FEATURES = (
    Feature("amount", "an amount of {:,.2f}", "an amount of zero, or in a currency with no rate", 0, BOTH),
    Feature("hour", "made {:.1f} hours into the day (UTC)", "made at midnight (UTC)"),
    Feature("weekday", "made on day {:.0f} of the week, counting Monday as 1"),
    Feature("currency", "in the currency {}", "no currency given", 0, BOTH),
    Feature("channel", "through the channel {}", "no channel given", 0, BOTH),
    Feature("type", "of the type {}", "no type given", 0, BOTH),
    Feature("country", "from the country {}", "no country given", 0, BOTH),
    Feature("category", "in the category {}", "no category given", 0, BOTH),

    Feature("usual_amount", "this client usually spends {:,.2f}", NO_HABIT),
    Feature("amount_ratio", "{:.1f} times this client's usual amount", NO_HABIT, 0, BOTH),
    Feature("amount_z", "{:+.1f} standard deviations from this client's usual amount", NO_HABIT, 0, BOTH),
    Feature("amount_change", "{:.1f} times this client's previous amount", "no previous amount to compare with"),
    Feature("repeats", "repeats this client's previous amount, {:.0f} in a row", "differs from this client's previous amount", 0, BOTH),
    Feature("suspicion", "about {:.1f} unusually large amounts from this client lately", "no unusually large amounts from this client lately", 1, BOTH),
    Feature("probes", "about {:.1f} tiny amounts from this client in the past hour", "no tiny amounts from this client in the past hour", 1, BOTH),
    Feature("day_spend", "this client has spent about {:,.2f} in a day, counting this", "nothing comparable spent by this client today", 0, BOTH),

    Feature("gap", "{span} after this client's previous transaction", "this client's first transaction"),
    Feature("minutes_count", "about {:.1f} other transactions by this client within minutes", "no other transaction by this client within minutes", 1, BOTH),
    Feature("hour_count", "about {:.1f} other transactions by this client in the past hour", "no other transaction by this client in the past hour", 1, BOTH),
    Feature("day_count", "about {:.1f} other transactions by this client in the past day", "no other transaction by this client in the past day", 0, BOTH),
    Feature("long_count", "about {:.0f} earlier transactions by this client in recent weeks", "no earlier transaction by this client in recent weeks", 0, BOTH),
    Feature("bursts", "about {:.1f} quick repeat charges by this client in recent weeks", "no quick repeat charges by this client in recent weeks", 0, BOTH),
    Feature("odd_hour", "an hour of the day that is {:.0%} of the way to this client's least usual", "no usual hour to compare with", 1, BOTH),
    Feature("new_merchant", "a merchant that this client has not used lately", "no sign of a new merchant", 0, BOTH),
    Feature("new_device", "a device that this client has not used lately", "no sign of a new device", 0, BOTH),
    Feature("new_country", "a country that this client has not been in lately", "no sign of a new country", 0, BOTH),
    Feature("new_category", "a category that this client has not bought in lately", "no sign of a new category", 0, BOTH),
    Feature("device_age", "this client has been on this device for {span}", "no history on this device"),

    Feature("client_frauds", "this client's confirmed frauds weigh {:.2f}, older ones counting less", CLEAN_CLIENT, 1),
    Feature("client_recent_frauds", "this client's latest confirmed frauds weigh {:.2f}", CLEAN_CLIENT, 1, BOTH),
    Feature("client_odd_frauds", "this client's latest confirmed frauds of unusual amounts weigh {:.2f}", "no confirmed fraud of an unusual amount for this client", 1),
    Feature("client_rate", "{:.1%} of this client's transactions were confirmed frauds", CLEAN_CLIENT, 1, BOTH),
    Feature("client_last_fraud", "this client's last confirmed fraud was {span} ago", CLEAN_CLIENT),
    Feature("client_first_fraud", "this client's current run of frauds began {span} ago", CLEAN_CLIENT),

    Feature("merchant_frauds", "this merchant's confirmed frauds weigh {:.2f}, older ones counting less", CLEAN_MERCHANT, 1, BOTH),
    Feature("merchant_recent_frauds", "this merchant's latest confirmed frauds weigh {:.2f}", CLEAN_MERCHANT, 1),
    Feature("merchant_ordinary_frauds", "this merchant's latest confirmed frauds of ordinary amounts weigh {:.2f}", "no confirmed fraud of an ordinary amount at this merchant", 1, BOTH),
    Feature("merchant_rate", "{:.1%} of this merchant's transactions were confirmed frauds", "a merchant with no history", 1, BOTH),
    Feature("merchant_recent_rate", "{:.1%} of this merchant's latest settled transactions were frauds", "a merchant with no history", 1, BOTH),
    Feature("merchant_volume", "this merchant has about {:.0f} recent transactions old enough to judge", "a merchant with no history"),
    Feature("merchant_clean", "about {:.0f} transactions at this merchant have stayed clean since its last fraud", "nothing at this merchant has proved clean since a fraud"),
    Feature("merchant_last_fraud", "this merchant's last confirmed fraud was {span} ago", CLEAN_MERCHANT),
    Feature("merchant_first_fraud", "this merchant's current run of frauds began {span} ago", CLEAN_MERCHANT),
    Feature("merchant_last_ordinary", "this merchant's last fraud of an ordinary amount was {span} ago", CLEAN_MERCHANT),
    Feature("merchant_first_ordinary", "this merchant's run of frauds of ordinary amounts began {span} ago", CLEAN_MERCHANT),

    Feature("device_frauds", "this device's confirmed frauds weigh {:.2f}, older ones counting less", CLEAN_DEVICE, 1, BOTH),

    Feature("intensity", "this client's fraud intensity is {:.2g} a day", "", 1, STACK),
    Feature("fitted_intensity", "the trend of this client's frauds gives {:.2%} since its previous transaction", CLEAN_CLIENT, 1, STACK),

    Feature("mixed", "the mixed model gives log odds of {:+.1f}", "", 0, ()),
    Feature("wait", "{span} in which a fraud could have come", "", 0, ()),
    Feature("exposure", "this client has been watched for {span}", "a new client", 0, BOTH),
    Feature("expected_frauds", "{:.2f} frauds were expected of this client", "a new client", 0, ()),
)
# fmt: on

NAMES = tuple(feature.name for feature in FEATURES)
BY_NAME = dict(zip(NAMES, FEATURES, strict=True))
FEATURE_ROW = np.dtype([(name, "f4") for name in NAMES])


def names_with(attributes: tuple[str, ...]) -> tuple[str, ...]:
    return NAMES + tuple(ATTRIBUTE_PREFIX + name for name in attributes)


def declaration(name: str) -> Feature:
    """Also for an attribute, and for a feature that only an older model knows."""
    if name in BY_NAME:
        return BY_NAME[name]
    shown = name.removeprefix(ATTRIBUTE_PREFIX)
    escaped = shown.replace("{", "{{").replace("}", "}}")
    return Feature(name, f"{escaped} is {{}}", f"{shown} is zero or not given", 0, BOTH)
