"""A worker's log: our own lines, and a sample of what the libraries report."""

import logging
import math
import time

_REPEAT_SECONDS = 30
_EXPECTED = (  # A new cluster's first moment, and a new topic's.
    "GroupCoordinatorNotAvailable",
    "NotLeaderForPartition",
)


def set_up_logging(role: str) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_RateLimit())
    logging.basicConfig(
        level=logging.ERROR,
        format=f"%(asctime)s {role} %(levelname)s %(message)s",
        handlers=[handler],
    )
    logging.getLogger("stream").setLevel(logging.INFO)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # It would quote a malformed request.


class _RateLimit(logging.Filter):
    """The libraries' errors are faults that they retry, and log ten times a second meanwhile. So
    each is a warning, shown now and then. One that they give up on reaches `Worker.fail`."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}  # By file and line.

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("stream"):
            return True
        if any(name in record.getMessage() for name in _EXPECTED):
            return False
        record.levelname = "WARNING"
        source = record.pathname, record.lineno
        now = time.monotonic()
        if now - self._logged_at.get(source, -math.inf) < _REPEAT_SECONDS:
            return False
        self._logged_at[source] = now
        return True
