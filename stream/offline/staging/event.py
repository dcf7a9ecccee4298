"""What all staged events have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar, Self, TypeVar

import numpy as np
import polars as pl

from stream.offline.staging.scene import Scene

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Event(ABC):
    """An attack or an honest crowd.

    With a `duration` and no `start`, the seed picks a time in the last quarter of the traffic.
    With no `duration`, it lasts from its start, or the traffic's, to the traffic's end.
    """

    name: ClassVar[str]
    is_attack: ClassVar[bool] = False

    seed: int = 0
    start: datetime | None = None
    duration: timedelta | None = None
    size: int

    def __post_init__(self) -> None:
        if self.start is not None and self.start.utcoffset() is None:
            raise ValueError(f"start: expected a time with a zone, got {self.start}")
        if self.duration is not None and self.duration <= timedelta(0):
            raise ValueError(f"duration: expected more than zero, got {self.duration}")
        if self.size < 1:
            raise ValueError(f"size: expected at least 1, got {self.size}")

    @classmethod
    @abstractmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        """An event of this kind, with its options drawn from wide, realistic ranges."""

    @abstractmethod
    def describe(self) -> str:
        """What happens, in a few words."""

    @abstractmethod
    def payments(self, scene: Scene) -> pl.DataFrame:
        """The payments that the event adds. Their ids and labels are filled in afterwards."""

    def changed_payments(self, scene: Scene) -> pl.DataFrame:
        """Payments of the traffic as the event alters them. They keep their ids and labels."""
        return scene.traffic.clear()


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_size(rng: np.random.Generator, low: int, high: int) -> int:
    return round(log_uniform(rng, low, high))


def draw_minutes(rng: np.random.Generator, low: float, high: float) -> timedelta:
    return timedelta(seconds=round(60 * log_uniform(rng, low, high)))


def one_of(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def check_choice(option: str, value: str, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ValueError(f"{option}: expected one of {', '.join(allowed)}, got {value!r}")
