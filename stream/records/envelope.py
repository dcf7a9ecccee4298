"""The one encoding of everything internal: log records, features, snapshots and models.

    "FS", format version, compressed?, CRC-32 of all the rest, MessagePack

Arrays travel as raw buffers beside a description of their columns. Nothing is a pickle.
"""

import struct
import zlib
from functools import cache
from typing import Any

import cramjam
import msgspec
import numpy as np
from numpy.lib import format as npy

from stream.errors import FormatError

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 512 * 1024

_MAGIC = b"FS"
_ZSTD_LEVEL = -5  # Level 1 takes nearly twice as long, to save an eighth of the bytes.
_HEADER = struct.Struct("<2sB?I")


class Record(msgspec.Struct, tag=True, array_like=True):
    pass


def pack(record: msgspec.Struct, *, compress: bool = False) -> bytes:
    body = _encoder.encode(record)
    if compress:
        body = bytes(cramjam.zstd.compress(body, level=_ZSTD_LEVEL))
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, compress, zlib.crc32(body, compress)) + body


def unpack(data: bytes | None, kind: Any, what: str = "a stored record") -> Any:
    """Read a record of type `kind`, which may be a union, or raise a `FormatError` about `what`."""
    try:
        return _unpack(data or b"", kind)
    except (ValueError, cramjam.DecompressionError) as error:
        raise FormatError(f"{what} cannot be read: {error}") from None


def _unpack(data: bytes, kind: Any) -> Any:
    if len(data) < _HEADER.size or data[:2] != _MAGIC:
        raise ValueError("not a fraud-stream record")
    _, version, compressed, checksum = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise ValueError(f"format {version}, where this release reads format {FORMAT_VERSION}")
    body: Any = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body, data[3]) != checksum:
        raise ValueError("damaged: the checksum does not match")
    return _decoder(kind).decode(cramjam.zstd.decompress(body) if compressed else body)


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(kind, dec_hook=_read_array)


@cache
def _describe(dtype: np.dtype) -> bytes:
    return msgspec.msgpack.encode(npy.dtype_to_descr(dtype))


@cache
def _dtype(description: bytes) -> np.dtype:
    return npy.descr_to_dtype(msgspec.msgpack.decode(description))


def _write_array(array: np.ndarray | np.generic) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return _describe(array.dtype), array.shape, array.ravel().view(np.uint8).data


def _read_array(_: type, written: list[Any]) -> np.ndarray:
    description, shape, buffer = written
    # Writable, since numba compiles every kernel again for a read-only array.
    return np.frombuffer(bytearray(buffer), _dtype(description)).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_write_array)
