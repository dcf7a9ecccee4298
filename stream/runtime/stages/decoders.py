"""Which layout a record is in: the team's own, through the mapping, or the standard one.

`send` has already applied the mapping to its file, and marks its records so.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, Generic, TypeVar

from stream.settings import Settings

STANDARD = ("fraud-stream-layout", b"standard")

Decoder = TypeVar("Decoder")


class Decoders(Generic[Decoder]):
    def __init__(self, settings: Settings, make: Callable[[Settings], Decoder]) -> None:
        plain = settings.replace(map={}, label_map={}, minor_units=False)
        self._standard = make(plain)
        self._mapped = None if plain == settings else make(settings)

    def runs(self, records: list[Any]) -> Iterator[tuple[slice, list[Any], Decoder]]:
        """Consecutive records of one layout: where they are, they themselves, and their decoder."""
        if self._mapped is None:
            yield slice(None), records, self._standard
            return
        start = 0
        for standard, group in groupby(records, lambda record: STANDARD in record.headers):
            run = list(group)
            yield slice(start, start + len(run)), run, self._standard if standard else self._mapped
            start += len(run)
