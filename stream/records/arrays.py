"""numpy arrays in MessagePack: a description of the columns, the shape, and the raw bytes."""

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy


def encode_array(array: np.ndarray | np.generic) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return describe_dtype(array.dtype), array.shape, array.ravel().view(np.uint8).data


def decode_array(encoded: Any) -> np.ndarray:
    description, shape, buffer = encoded
    # A writable copy, since numba would compile every kernel again for a read-only array.
    return np.frombuffer(bytearray(memoryview(buffer)), parse_dtype(description)).reshape(shape)


@lru_cache(256)
def describe_dtype(dtype: np.dtype) -> bytes:
    return msgspec.msgpack.encode(npy.dtype_to_descr(dtype))


@lru_cache(256)
def parse_dtype(description: bytes) -> np.dtype:
    return npy.descr_to_dtype(msgspec.msgpack.decode(description))
