"""Words for the terminal. Whatever came from a message or a file stays plain text."""

from datetime import UTC, datetime

from stream.events.messages import Alert


def printable(text: object) -> str:
    """Without control characters, which could move the cursor or forge a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def alert_line(alert: Alert) -> str:
    amount = f"{alert.amount:,.2f} {alert.currency or ''}".strip()
    return printable(
        f"{alert.timestamp:%Y-%m-%d %H:%M:%S}  {alert.fraud_probability:4.0%}  {amount:>10}  "
        f"{alert.transaction_id}  client {alert.client_id}: "
        + "; ".join(reason.text for reason in alert.reasons)
    )
