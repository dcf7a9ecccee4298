"""In words: how far the simulation has come, what it stages, and how much of that was caught."""

from collections import Counter
from datetime import UTC, datetime

from stream.display import printable
from stream.local.demo.programme import Act
from stream.local.demo.simulation import HISTORY_DAYS, SHIFT_DAY, Simulation


def phase(simulation: Simulation) -> str:
    if simulation.is_live:
        return f"live at {datetime.now(UTC):%H:%M:%S} UTC"
    day = f"history, day {simulation.day} of {HISTORY_DAYS}"
    if simulation.day < SHIFT_DAY:
        return day
    return f"{day}, fraud changed its pattern on day {SHIFT_DAY}"


def title(act: Act) -> str:
    kind = "attack" if act.event.is_attack else "honest"
    return f"{act.event.name} ({kind})"


def tally(act: Act) -> str:
    outcome = "caught" if act.event.is_attack else "alerted"
    return f"{len(act.alerts)} of {act.sent} {outcome}"


def decisions(act: Act) -> str:
    """Such as "180 review, 3 decline, by card_testing"."""
    counts = Counter(alert.decision for alert in act.alerts.values())
    parts = [f"{number} {decision}" for decision, number in counts.most_common()]
    rules = sorted({rule for alert in act.alerts.values() for rule in alert.rules})
    if rules:
        parts.append(f"by {', '.join(rules)}")
    return printable(", ".join(parts))


class ActLines:
    """Plain lines about the acts: one when each begins, and one whenever its count has changed."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._printed: dict[Act, str] = {}

    def new(self, *, with_counts: bool = True) -> list[str]:
        lines = []
        current = {}
        for act in self._simulation.acts:
            if act not in self._printed:
                lines.append(f"  staging  {title(act)}: {act.event.describe()}")
            current[act] = count_line(act) if with_counts else ""
            if with_counts and current[act] != self._printed.get(act):
                lines.append(current[act])
        self._printed = current
        return lines


def count_line(act: Act) -> str:
    line = f"  staged  {title(act)}: {tally(act)}"
    return f"{line}: {decisions(act)}" if act.alerts else line
