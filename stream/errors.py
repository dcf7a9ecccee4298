"""Failures that a person can mend. Anything else is a bug, and ends with a traceback."""


class FraudStreamError(Exception):
    """Shown as one line that names the cause and the way on."""


class InputError(FraudStreamError):
    """A setting, a file or an argument is wrong."""


class FormatError(FraudStreamError):
    """Stored bytes are damaged, or come from a release that this one cannot read."""


class ClusterError(FraudStreamError):
    """Kafka is unreachable, refuses us, or is set up in a way that would lose data."""
