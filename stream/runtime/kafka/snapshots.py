"""Snapshots of shards, as immutable chunks in the Faust table.

A key is [shard, offset, checksum, chunk]. A snapshot counts only when its chunks together give
the checksum, so one that was torn by a crash, or damaged since, is passed over.
"""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import MutableMapping

from stream.records.envelope import MAX_RECORD_BYTES
from stream.runtime.kafka.sender import Sender

log = logging.getLogger(__name__)
_CHUNK_BYTES = MAX_RECORD_BYTES - 1_024


class Snapshots:
    def __init__(self, chunks: MutableMapping[bytes, bytes], topic: str, sender: Sender) -> None:
        self._chunks, self._topic, self._sender = chunks, topic, sender

    def newest(self, shard: int, after: int) -> tuple[int, bytes] | None:
        """The latest whole snapshot beyond offset `after`, and its offset."""
        for (offset, checksum), keys in reversed(self._stored(shard).items()):
            if offset > after:
                packed = b"".join(self._chunks[key] or b"" for key in keys)
                if zlib.crc32(packed) == checksum:
                    return offset, packed
                log.warning("Shard %d: passing over the broken snapshot at %d", shard, offset)
        return None

    async def write(self, shard: int, offset: int, packed: bytes, previous: int = -1) -> None:
        """Then retire the older ones but `previous`, which stands in if this one is damaged."""
        checksum = zlib.crc32(packed)
        for number, start in enumerate(range(0, len(packed), _CHUNK_BYTES)):
            key = json.dumps([shard, offset, checksum, number]).encode()
            self._chunks[key] = chunk = packed[start : start + _CHUNK_BYTES]
            await self._sender.send(self._topic, shard, [chunk], [key])
        await self._sender.wait_for_acknowledgements()
        stored = self._stored(shard).items()
        retired = [
            key for (at, _), keys in stored if at < offset and at != previous for key in keys
        ]
        for key in retired:
            del self._chunks[key]
        await self._sender.send(self._topic, shard, [None] * len(retired), retired)

    def keep_only(self, shards: set[int]) -> None:
        for key in [key for key in self._chunks if json.loads(key)[0] not in shards]:
            del self._chunks[key]

    def _stored(self, shard: int) -> dict[tuple[int, int], list[bytes]]:
        """Each snapshot's keys by offset and checksum, oldest first."""
        found = defaultdict(list)
        for (owner, offset, checksum, _), key in sorted((json.loads(k), k) for k in self._chunks):
            if owner == shard:
                found[offset, checksum].append(key)
        return found
