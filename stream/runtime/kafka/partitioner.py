"""Kafka's default partitioner, for many keys at once.

It places a key where the Java client does, so our topics can be joined with any other that has
the same keys and as many partitions. The hash is `Utils.murmur2` in Apache Kafka.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

_SEED = 0x9747_B28C
_MULTIPLIER = 0x5BD1_E995
_LOW_32_BITS = 0xFFFF_FFFF


def partitions_of(keys: Sequence[bytes], partition_count: int) -> np.ndarray:
    joined = np.frombuffer(b"".join(keys), np.uint8)
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    return _positive_hashes(joined, lengths) % partition_count


@njit(cache=True, nogil=True)
def _positive_hashes(joined: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    hashes = np.empty(lengths.size, np.int64)
    start = 0
    for row, length in enumerate(lengths):
        hashes[row] = _murmur2(joined[start : start + length]) & 0x7FFF_FFFF
        start += length
    return hashes


@njit(cache=True, nogil=True)
def _murmur2(key: np.ndarray) -> int:
    state = _SEED ^ key.size
    tail = key.size - key.size % 4
    for start in range(0, tail, 4):
        word = _multiply(_little_endian(key, start, start + 4))
        word = _multiply(word ^ (word >> 24))
        state = _multiply(state) ^ word
    if tail < key.size:
        state = _multiply(state ^ _little_endian(key, tail, key.size))
    state = _multiply(state ^ (state >> 13))
    return state ^ (state >> 15)


@njit(cache=True, nogil=True)
def _multiply(number: int) -> int:
    return (number * _MULTIPLIER) & _LOW_32_BITS


@njit(cache=True, nogil=True)
def _little_endian(key: np.ndarray, start: int, stop: int) -> int:
    word = 0
    for position in range(start, stop):
        word |= int(key[position]) << (8 * (position - start))
    return word
