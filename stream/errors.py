"""Failures that a person can mend. Anything else is a bug, and ends with a traceback."""


class FraudStreamError(Exception):
    """Shown as one line that names the cause and the way on."""


class InputError(FraudStreamError):
    """A setting, a file or an argument is wrong."""


class FormatError(FraudStreamError):
    """Stored bytes cannot be read."""


class NewerFormatError(FormatError):
    """Stored bytes are whole, but come from a newer release."""

    def __init__(self, evidence: str, what: str = "stored data") -> None:
        super().__init__(
            f"{what} was written by a newer release ({evidence}); upgrade fraud-stream"
        )
        self.evidence = evidence


class ClusterError(FraudStreamError):
    """Kafka is unreachable, refuses us, or is set up in a way that would lose data."""
