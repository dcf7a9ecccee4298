"""A streaming fraud scorer: Kafka in, calibrated and explained alerts out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream.offline.api import backtest

__all__ = ["backtest"]


def __getattr__(name: str) -> Any:
    """Load the models on first use, so that `import stream` is instant."""
    if name == "backtest":
        from stream.offline.api import backtest

        return backtest
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
