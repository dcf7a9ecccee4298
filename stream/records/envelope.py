"""The one encoding of everything stored: log records, features, snapshots and models.

    "FS", the version of this kind of record, compressed?, CRC-32, MessagePack

A record's kind is the name of its class. `migrations.py` has each kind's version.
"""

import struct
import zlib
from functools import cache
from typing import Any, get_args

import cramjam
import msgspec
import numpy as np

from stream.errors import FormatError, NewerFormatError
from stream.records.arrays import decode_array, encode_array
from stream.records.migrations import VERSIONS, migrate

MAX_RECORD_BYTES = 512 * 1024

_MAGIC = b"FS"
_ZSTD_LEVEL = -5  # Level 1 takes nearly twice as long, to save an eighth of the bytes.
_HEADER = struct.Struct("<2sB?I")


class Record(msgspec.Struct, tag=True, array_like=True, forbid_unknown_fields=True):
    """A record that names its kind, so that several kinds can share a topic.

    Fields are stored by position. Add one at the end, with a default, and it needs no migration.
    """


class _Tag(msgspec.Struct, array_like=True):
    kind: str


def pack(record: msgspec.Struct, *, compress: bool = False) -> bytes:
    body = _encoder.encode(record)
    if compress:
        body = bytes(cramjam.zstd.compress(body, level=_ZSTD_LEVEL))
    version = VERSIONS[type(record).__name__]
    return _HEADER.pack(_MAGIC, version, compress, zlib.crc32(body, compress)) + body


def unpack(data: bytes | None, expected: Any, what: str = "a stored record") -> Any:
    """Read a record of the `expected` type, which may be a union of `Record` types.

    An older version is migrated. Anything else raises a `FormatError` about `what`.
    """
    try:
        version, body = _open(data or b"")
        return _decode(body, version, expected)
    except NewerFormatError as error:
        raise NewerFormatError(error.evidence, what) from None
    except (ValueError, cramjam.DecompressionError) as error:
        raise FormatError(f"{what} cannot be read: {error}") from None


def _open(data: bytes) -> tuple[int, Any]:
    """The version, and the body once it is checked and decompressed."""
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise ValueError("not a fraud-stream record")
    _, version, compressed, checksum = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body, data[3]) != checksum:
        raise ValueError("damaged: the checksum does not match")
    return version, cramjam.zstd.decompress(body) if compressed else body


def _decode(body: Any, version: int, expected: Any) -> Any:
    kind = _kind_of(body, expected)
    if kind not in VERSIONS:
        raise NewerFormatError(f"its kind, {kind!r:.40}, is unknown")
    if version > VERSIONS[kind]:
        raise NewerFormatError(f"format {version}, where this one reads up to {VERSIONS[kind]}")
    if version < VERSIONS[kind]:
        body = _encoder.encode(migrate(kind, version, msgspec.msgpack.decode(body)))
    try:
        return _decoder(expected).decode(body)
    except msgspec.ValidationError as error:
        if "unknown field" in str(error) or "of at most length" in str(error):
            raise NewerFormatError("it has an unknown field") from None
        raise


def _kind_of(body: Any, expected: Any) -> str:
    if get_args(expected) or issubclass(expected, Record):
        return _decoder(_Tag).decode(body).kind
    return expected.__name__


@cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(expected, dec_hook=_decode_array)


def _decode_array(_: type, encoded: Any) -> np.ndarray:
    return decode_array(encoded)


_encoder = msgspec.msgpack.Encoder(enc_hook=encode_array)
