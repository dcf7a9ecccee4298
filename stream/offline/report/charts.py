"""The geometry of a line chart. `templates/charts.html` draws it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stream.settings import DAY, HOUR

_MAX_TICKS = 6


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]  # Each one's value and label.
    logarithmic: bool = False

    @classmethod
    def linear(
        cls, title: str, values: ArrayLike, label: Callable[[float], str] | None = None
    ) -> "Axis":
        """An axis that covers all of `values`, with ticks at round numbers."""
        values = np.asarray(values, float)
        low, high = np.nanmin(values), np.nanmax(values)
        high = high if high - low > 1e-9 else low + 1
        rough_step = (high - low) / (_MAX_TICKS - 1)
        decade = 10 ** math.floor(math.log10(rough_step))
        step = next(n * decade for n in (1, 2, 5, 10) if n * decade >= rough_step * 0.999)
        ticks = step * np.arange(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)
        label = label or _compact
        return cls(title, ticks[0], ticks[-1], [(tick, label(tick)) for tick in ticks])

    @classmethod
    def probability(cls, title: str, smallest: float) -> "Axis":
        """A logarithmic axis up to 1, from the power of ten below `smallest`."""
        lowest_power = min(math.floor(math.log10(smallest)), -1)
        ticks = 10.0 ** np.arange(lowest_power, 1)
        labelled = [(tick, f"{tick:.7f}".rstrip("0").rstrip(".")) for tick in ticks]
        return cls(title, ticks[0], 1, labelled, logarithmic=True)

    @classmethod
    def time(cls, start: float, end: float) -> "Axis":
        end = max(end, start + HOUR)
        unit = DAY if end - start > 2 * DAY else HOUR
        step = unit * math.ceil((end - start) / unit / _MAX_TICKS)
        if unit == HOUR:
            layout = "%H:%M"
        elif step > 45 * DAY:
            layout = "%b %Y"
        else:
            layout = "%d %b"
        times = np.arange(math.ceil(start / unit) * unit, end, step)
        ticks = [(tick, format(datetime.fromtimestamp(tick, UTC), layout)) for tick in times]
        return cls("", start, end, ticks)

    def position(self, values: ArrayLike) -> np.ndarray:
        """How far along the axis, from 0 to 1."""
        scale = np.log if self.logarithmic else np.asarray
        low, high = scale(self.low), scale(self.high)
        return (scale(np.clip(values, self.low, self.high)) - low) / (high - low)


class ChartSeries(NamedTuple):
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
    series: Sequence[ChartSeries]
    width: int = 480
    height: int = 270
    # The margins around the plot, in pixels.
    left = 62
    top = 10
    right = 20
    bottom = 42

    def x_pixels(self, values: ArrayLike) -> np.ndarray:
        plot_width = self.width - self.left - self.right
        return (self.left + self.x.position(values) * plot_width).round(1)

    def y_pixels(self, values: ArrayLike) -> np.ndarray:
        baseline = self.height - self.bottom
        return (baseline - self.y.position(values) * (baseline - self.top)).round(1)

    def path(self, series: ChartSeries) -> str:
        """SVG path data, without the points that are undefined or that fall on the one before."""
        points = np.column_stack([self.x_pixels(series.x), self.y_pixels(series.y)])
        points = points[np.isfinite(points).all(axis=1)]
        has_moved = np.diff(points.round(), axis=0, prepend=-1).any(axis=1)
        points = points[has_moved]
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
