"""Snapshots of shards, as immutable chunks in the Faust table.

A snapshot counts only when its chunks together give its checksum. So one that was torn by a
crash, or damaged since, is passed over.
"""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import MutableMapping
from typing import NamedTuple

import msgspec

from stream.records.envelope import MAX_RECORD_BYTES
from stream.runtime.kafka.sender import Sender

log = logging.getLogger(__name__)
_CHUNK_BYTES = MAX_RECORD_BYTES - 1_024


class ChunkKey(NamedTuple):
    """Stored as a JSON array."""

    shard: int
    offset: int
    checksum: int
    number: int

    @classmethod
    def parse(cls, key: bytes | None) -> "ChunkKey | None":
        """None for a key that some other program wrote."""
        try:
            return msgspec.json.decode(key or b"", type=cls)
        except ValueError:
            return None


class Snapshots:
    def __init__(self, chunks: MutableMapping[bytes, bytes], topic: str, sender: Sender) -> None:
        self._chunks = chunks
        self._topic = topic
        self._sender = sender

    def newest(self, shard: int, after: int) -> tuple[int, bytes] | None:
        """The offset and bytes of the latest whole snapshot beyond offset `after`."""
        for (offset, checksum), keys in reversed(self._keys_by_snapshot(shard).items()):
            if offset > after:
                packed = b"".join(self._chunks[key] or b"" for key in keys)
                if zlib.crc32(packed) == checksum:
                    return offset, packed
                log.warning("Shard %d: passing over the broken snapshot at %d", shard, offset)
        return None

    async def write(self, shard: int, offset: int, packed: bytes, previous: int = -1) -> None:
        """Then delete the older ones but `previous`, which stands in if this one is damaged."""
        checksum = zlib.crc32(packed)
        for number, start in enumerate(range(0, len(packed), _CHUNK_BYTES)):
            key = json.dumps(ChunkKey(shard, offset, checksum, number)).encode()
            self._chunks[key] = packed[start : start + _CHUNK_BYTES]
            await self._sender.send(self._topic, shard, [self._chunks[key]], [key])
        await self._sender.wait_for_acknowledgements()

        obsolete = []
        for (older_offset, _), keys in self._keys_by_snapshot(shard).items():
            if older_offset < offset and older_offset != previous:
                obsolete += keys
        for key in obsolete:
            del self._chunks[key]
        await self._sender.send(self._topic, shard, [None] * len(obsolete), obsolete)

    def keep_only(self, shards: set[int]) -> None:
        """Free the memory of all other shards' chunks."""
        for chunk, key in self._sorted_keys():
            if chunk.shard not in shards:
                del self._chunks[key]

    def _keys_by_snapshot(self, shard: int) -> dict[tuple[int, int], list[bytes]]:
        """By offset and checksum, oldest first."""
        keys = defaultdict(list)
        for chunk, key in self._sorted_keys():
            if chunk.shard == shard:
                keys[chunk.offset, chunk.checksum].append(key)
        return keys

    def _sorted_keys(self) -> list[tuple[ChunkKey, bytes]]:
        parsed = ((ChunkKey.parse(key), key) for key in self._chunks)
        return sorted((chunk, key) for chunk, key in parsed if chunk)
