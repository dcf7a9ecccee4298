"""The geometry of a line chart. `templates/charts.html` draws it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream.settings import DAY, HOUR

_MOST_TICKS = 6


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    logarithmic: bool = False

    @classmethod
    def linear(
        cls, title: str, values: ArrayLike, label: Callable[[float], str] | None = None
    ) -> "Axis":
        """Round ticks that take in all of `values`."""
        values = np.asarray(values, float)
        low, high = np.nanmin(values), np.nanmax(values)
        high = high if high - low > 1e-9 else low + 1
        rough = (high - low) / (_MOST_TICKS - 1)
        decade = 10 ** math.floor(math.log10(rough))
        step = next(n * decade for n in (1, 2, 5, 10) if n * decade >= rough * 0.999)
        ticks = step * np.arange(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)
        return cls(title, ticks[0], ticks[-1], [(at, (label or _compact)(at)) for at in ticks])

    @classmethod
    def probability(cls, title: str, least: float) -> "Axis":
        ticks = 10.0 ** np.arange(min(math.floor(math.log10(least)), -1), 1)
        return cls(
            title, ticks[0], 1, [(at, f"{at:.7f}".rstrip("0").rstrip(".")) for at in ticks], True
        )

    @classmethod
    def time(cls, start: float, end: float) -> "Axis":
        end = max(end, start + HOUR)
        unit, layout = (DAY, "%d %b") if end - start > 2 * DAY else (HOUR, "%H:%M")
        step = unit * math.ceil((end - start) / unit / _MOST_TICKS)
        layout = "%b %Y" if step > 45 * DAY else layout
        times = np.arange(math.ceil(start / unit) * unit, end, step)
        ticks = [(at, format(datetime.fromtimestamp(at, UTC), layout)) for at in times]
        return cls("", start, end, ticks)

    def share(self, values: ArrayLike) -> np.ndarray:
        """How far along the axis, from 0 to 1."""
        scale = np.log if self.logarithmic else np.asarray
        low, high = scale(self.low), scale(self.high)
        return (scale(np.clip(values, self.low, self.high)) - low) / (high - low)


class Series(NamedTuple):
    """`style` holds CSS classes: a colour, and `dots`, `ticks`, `band` or `dashed`."""

    label: str
    style: str
    x: ArrayLike
    y: ArrayLike


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    width: int = 480
    height: int = 270
    left, top, right, bottom = 62, 10, 20, 42  # Margins

    def across(self, values: ArrayLike) -> np.ndarray:
        return (self.left + self.x.share(values) * (self.width - self.left - self.right)).round(1)

    def down(self, values: ArrayLike) -> np.ndarray:
        floor = self.height - self.bottom
        return (floor - self.y.share(values) * (floor - self.top)).round(1)

    def path(self, series: Series) -> str:
        """SVG path data, without the points that are undefined or that fall on the one before."""
        points = np.column_stack([self.across(series.x), self.down(series.y)])
        points = points[np.isfinite(points).all(1)]
        points = points[np.diff(points.round(), axis=0, prepend=-1).any(1)]
        pairs = [f"{x:g} {y:g}" for x, y in points]
        for style, stroke in (("dots", "h0"), ("ticks", "v-10")):
            if style in series.style:
                return "".join(f"M{pair}{stroke}" for pair in pairs)
        return f"M{'L'.join(pairs)}h0" if pairs else ""


def _compact(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{suffix}"
    return f"{value:z.6g}"
