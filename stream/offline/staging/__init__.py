"""Named attacks, and the honest crowds that resemble them, staged into simulated traffic."""

from stream.offline.staging.attacks import AccountRun, CardTesting, HugeAmount
from stream.offline.staging.crowds import (
    FamilyTablet,
    PlaceholderDevice,
    Sale,
    SharedTerminal,
    TinySales,
)
from stream.offline.staging.event import Event
from stream.offline.staging.merging import ATTACKS, CROWDS, draw, stage
from stream.offline.staging.payroll import Payroll

__all__ = [
    "ATTACKS",
    "CROWDS",
    "AccountRun",
    "CardTesting",
    "Event",
    "FamilyTablet",
    "HugeAmount",
    "Payroll",
    "PlaceholderDevice",
    "Sale",
    "SharedTerminal",
    "TinySales",
    "draw",
    "stage",
]
