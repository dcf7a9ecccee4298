"""`fraud-stream explain`."""

import click
import msgspec

from stream.cli.options import with_settings
from stream.display import printable, when
from stream.settings import Settings


@click.command()
@click.argument("transaction_id")
@click.option("--client", help="Its client_id, if several clients have used this transaction id.")
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
@with_settings("archive")
def explain(settings: Settings, transaction_id: str, client: str | None, as_json: bool) -> None:
    """Why a transaction scored as it did. Reads the learner's archive."""
    from stream.learning.explanation import explain_transaction

    found = explain_transaction(settings.data_dir, transaction_id, client)
    if as_json:
        click.echo(msgspec.json.encode(found))
        return
    decision = "alert" if found.alert else "no alert"
    if not found.alert and found.fraud_probability > found.threshold:
        decision += ", since alerts_per_day kept larger expected losses"
    merchant = f" at merchant {found.merchant_id}" if found.merchant_id else ""
    lines = [
        f"Transaction {found.transaction_id} by client {found.client_id}{merchant}, "
        + when(found.timestamp.timestamp()),
        f"Fraud probability {found.fraud_probability:.2%} "
        f"against a threshold of {found.threshold:.2%}: {decision}",
        f"Model {found.model}; intensity probability {found.intensity_probability:.3%}",
        "",
        "Reasons, in log odds",
        *(f"  {reason.contribution:+6.2f}  {reason.text}" for reason in found.reasons),
        "",
        "Labels" if found.labels else "No labels",
        *(f"  {when(label.timestamp.timestamp())}  {label.outcome}" for label in found.labels),
        "",
        "Features as scored",
        *(
            f"  {name:<26}{'missing' if value is None else value}"
            for name, value in found.features.items()
        ),
    ]
    click.echo("\n".join(map(printable, lines)))
