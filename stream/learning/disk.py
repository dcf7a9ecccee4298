"""What the learner says when its data directory fails it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stream.errors import FormatError, FraudStreamError


def damage_error(path: Path, problem: str) -> FormatError:
    return FormatError(
        f"{path} is damaged ({problem}); delete the data directory, "
        "and the learner rebuilds it from Kafka"
    )


def disk_error(path: Path, problem: str) -> FraudStreamError:
    return FraudStreamError(
        f"cannot write {path}: {problem}; give the disk more room or mend it, "
        "and the learner goes on from its last save"
    )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise disk_error(path, error.strerror or str(error)) from None
