"""The learner's small records, in SQLite: labels, models, and how far everything has got.

All changes since the last `commit` are one transaction, so they are saved together or not at all.
"""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from stream.errors import FormatError, InputError, NewerFormatError
from stream.events.messages import GENUINE, DeadLetter
from stream.learning.segments import Extent
from stream.records.envelope import pack, unpack
from stream.records.migrations import LEDGER_SCRIPTS

FILE = "ledger.sqlite"
_AMONG = "key IN (SELECT value FROM json_each(?))"

Entry = tuple[int, float, int]  # A label: its transaction's key as a signed number, time, outcome.


class Progress(msgspec.Struct, forbid_unknown_fields=True):
    manifest: list[Extent] = []
    sequences: dict[int, int] = {}  # The next row expected from each shard.
    offsets: dict[str, int] = {}  # The next record to read, by topic and partition.
    clock: float = 0.0
    deployment: float = 0.0  # When the deployment that this belongs to was created.


class Ledger:
    def __init__(self, directory: Path, *, create: bool) -> None:
        path = directory / FILE
        if not create and not path.exists():
            raise InputError(f"{directory} holds no archive; give the learner's --data-dir")
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._migrate(path)
        except sqlite3.DatabaseError as error:
            raise FormatError(f"{path} cannot be opened: {error}") from None

    def _migrate(self, path: Path) -> None:
        """Each script is one transaction, so an interrupted migration can be run again."""
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > len(LEDGER_SCRIPTS):
            evidence = f"format {version}, where this one reads up to {len(LEDGER_SCRIPTS)}"
            raise NewerFormatError(evidence, str(path))
        for next_version, script in enumerate(LEDGER_SCRIPTS[version:], version + 1):
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {next_version}; COMMIT;")

    def progress(self) -> Progress:
        found = self._db.execute("SELECT packed FROM progress").fetchone()
        return unpack(found[0], Progress, "the archive's manifest") if found else Progress()

    def commit(self, progress: Progress) -> None:
        self._db.execute("REPLACE INTO progress (rowid, packed) VALUES (1, ?)", [pack(progress)])
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def keep_model(self, model_id: int, packed: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", [model_id, packed])

    def model(self, model_id: int) -> bytes | None:
        found = self._db.execute("SELECT packed FROM models WHERE id = ?", [model_id]).fetchone()
        return found and found[0]

    def add_labels(self, labels: Iterable[Entry]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", labels)

    def labels(self, keys: np.ndarray) -> list[Entry]:
        """These transactions' labels, each one's winner last."""
        query = f"SELECT * FROM labels WHERE {_AMONG} ORDER BY key, time, outcome"
        return self._db.execute(query, _among(keys)).fetchall()

    def disputed(self) -> np.ndarray:
        """The transactions that were ever called anything but genuine."""
        return self._keys("SELECT DISTINCT key FROM labels WHERE outcome != ?", GENUINE)

    def forget_labels(self, before: float) -> None:
        query = "DELETE FROM labels WHERE time < ? AND key NOT IN (SELECT key FROM pending)"
        self._db.execute(query, [before])

    def add_pending(self, labels: Iterable[tuple[int, float, float, DeadLetter]]) -> None:
        rows = ((*label, msgspec.msgpack.encode(letter)) for *label, letter in labels)
        self._db.executemany("INSERT INTO pending VALUES (?, ?, ?, ?)", rows)

    def pending(self) -> np.ndarray:
        return self._keys("SELECT DISTINCT key FROM pending")

    def drop_pending(self, keys: np.ndarray) -> None:
        self._db.execute(f"DELETE FROM pending WHERE {_AMONG}", _among(keys))

    def expire_pending(self, time: float, since: float) -> list[DeadLetter]:
        query = "DELETE FROM pending WHERE time < ? AND since < ? RETURNING letter"
        letters = self._db.execute(query, [time, since]).fetchall()
        return [msgspec.msgpack.decode(letter, type=DeadLetter) for (letter,) in letters]

    def _keys(self, query: str, *values: int) -> np.ndarray:
        found = self._db.execute(query, values)
        return np.fromiter((key for (key,) in found), np.int64).view(np.uint64)


def _among(keys: np.ndarray) -> list[str]:
    return [json.dumps(keys.view(np.int64).tolist())]
