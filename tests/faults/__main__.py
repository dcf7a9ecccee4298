"""`python -m tests.faults`."""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.faults.trial import named_schedules, schedules, trial


@click.command()
@click.option("--faults", type=click.IntRange(0), default=20, show_default=True)
@click.option("--transactions", type=click.IntRange(1_000), default=500_000, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--brokers", type=click.Choice([1, 3]), default=1, show_default=True)
@click.option("--only", multiple=True, help='Strike just this fault, such as "learner full disk".')
def main(faults, transactions, seed, brokers, only):
    """Strike a loaded pipeline with faults, and check that nothing was lost or counted twice."""
    directory, started = Path(tempfile.mkdtemp(prefix="fraud-stream-faults-")), time.monotonic()
    click.echo(f"Logs and data are in {directory}, and are kept if the run fails.")
    with trial(directory, transactions, seed, brokers) as run:
        run.run(
            named_schedules(run, only, seed) if only else schedules(run, faults, seed), click.echo
        )
        audit = run.audit().everything()
    sent = {
        "transactions": transactions,
        "of them sent twice": run.load.repeated.sum(),
        "labels": len(run.load.labels),
        "bad records": len(run.load.bad_records),
    }
    for title, figures in (
        (f"{run.struck.total()} faults, seed {seed}, brokers {brokers}", run.struck),
        ("Writes after which a learner was killed", run.learner_writes),
        ("Sent", sent),
        ("Found", audit.figures),
        ("Must be zero", audit.wrong),
    ):
        click.echo(f"\n{title}")
        for name, figure in sorted(figures.items()):
            click.echo(f"  {name:<44}{figure:>12,}")
    click.echo(f"\n{len(run.supervisor.unplanned)} unplanned exits")
    for line, count in Counter(run.supervisor.unplanned).most_common():
        click.echo(f"  {count:>3} of a {line}")
    click.echo(
        f"\n{'FAILED' if audit.problems else 'Passed'} in {time.monotonic() - started:.0f} s"
    )
    if audit.problems:
        sys.exit(1)
    shutil.rmtree(directory)


main()
