"""History files: any export of past transactions, read into one checked and ordered table."""

from stream.events.history.history import History
from stream.events.history.reader import read_history

__all__ = ["History", "read_history"]
