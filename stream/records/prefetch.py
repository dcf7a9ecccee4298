"""Asking the processor for a row before a kernel needs it.

Tables are far larger than the cache, so without this a kernel mostly waits for memory.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

LOOK_AHEAD = 8  # Rows
_CACHE_LINE = 64


@njit(cache=True, inline="always")
def prefetch_row(array: np.ndarray, index: int | np.integer) -> None:
    start = np.int64(array.ctypes.data) + index * array.strides[0]
    size = array.itemsize * (array.size // array.shape[0])
    for address in range(start & -_CACHE_LINE, start + size, _CACHE_LINE):
        _prefetch(address)  # type: ignore[call-arg]


@njit(cache=True, inline="always")
def prefetch_ahead(array: np.ndarray, indices: np.ndarray, i: int) -> None:
    """In a loop over `indices` that has come to number `i`."""
    prefetch_row(array, indices[min(i + LOOK_AHEAD, indices.size - 1)])


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, word(0), word(3), word(1)])  # Read, keep close, data.

    return types.void(types.int64), generate
