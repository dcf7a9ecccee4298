"""Conditions as instructions for a stack machine whose every value is a column of a batch.

Every value is a float. A missing one is NaN, true is 1 and false is 0.
"""

from enum import IntEnum

import numpy as np
from numba import njit


class Op(IntEnum):
    LOAD = 0  # Push input number `argument`.
    CONSTANT = 1  # Push `constant`.
    ADD = 2  # These replace the top two values.
    SUBTRACT = 3
    MULTIPLY = 4
    DIVIDE = 5
    REMAINDER = 6
    LESS = 7
    LESS_OR_EQUAL = 8
    GREATER = 9
    GREATER_OR_EQUAL = 10
    EQUAL = 11
    NOT_EQUAL = 12
    AND = 13
    OR = 14
    NOT = 15  # These replace the top value.
    IS_MISSING = 16
    STORE = 17  # Pop the result of condition number `argument`.


INSTRUCTION = np.dtype([("op", "i4"), ("argument", "i4"), ("constant", "f8")])
Instruction = tuple[Op, int, float]

MAX_DEPTH = 40  # Of a condition's nesting.
_STACK_SIZE = 2 * MAX_DEPTH + 4  # A level holds a result so far, and one operand.
_BLOCK = 256  # Rows whose values stay in the processor's cache while all the conditions pass.


@njit(cache=True, nogil=True, error_model="numpy")
def run(instructions: np.ndarray, inputs: np.ndarray, conditions: int) -> np.ndarray:
    """Whether each condition holds for each column of `inputs`."""
    count = inputs.shape[1]
    holds = np.empty((conditions, count), np.bool_)
    stack = np.empty((_STACK_SIZE, _BLOCK))
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        top = -1
        for instruction in instructions:
            op, argument = instruction["op"], instruction["argument"]
            if op == Op.LOAD:
                top += 1
                source = inputs[argument, start:]
                for i in range(size):
                    stack[top, i] = source[i]
            elif op == Op.CONSTANT:
                top += 1
                stack[top, :size] = instruction["constant"]
            elif op == Op.NOT:
                for i in range(size):
                    stack[top, i] = 1 - stack[top, i]
            elif op == Op.IS_MISSING:
                for i in range(size):
                    stack[top, i] = np.isnan(stack[top, i])
            elif op == Op.STORE:
                target = holds[argument, start:]
                for i in range(size):
                    target[i] = stack[top, i] != 0
                top -= 1
            else:
                top -= 1
                _combine(op, stack[top], stack[top + 1], size)
    return holds


@njit(cache=True, inline="always", error_model="numpy")
def _combine(op: int, left: np.ndarray, right: np.ndarray, size: int) -> None:
    """Into `left`. Each operation has its own loop, so that it works on many rows at once."""
    if op == Op.AND or op == Op.MULTIPLY:
        for i in range(size):
            left[i] *= right[i]
    elif op == Op.OR:
        for i in range(size):
            left[i] = left[i] + right[i] > 0
    elif op == Op.LESS:
        for i in range(size):
            left[i] = left[i] < right[i]
    elif op == Op.LESS_OR_EQUAL:
        for i in range(size):
            left[i] = left[i] <= right[i]
    elif op == Op.GREATER:
        for i in range(size):
            left[i] = left[i] > right[i]
    elif op == Op.GREATER_OR_EQUAL:
        for i in range(size):
            left[i] = left[i] >= right[i]
    elif op == Op.EQUAL:
        for i in range(size):
            left[i] = left[i] == right[i]
    elif op == Op.NOT_EQUAL:  # Unlike `!=`, this is false where either is missing.
        for i in range(size):
            left[i] = (left[i] < right[i]) | (left[i] > right[i])
    elif op == Op.ADD:
        for i in range(size):
            left[i] += right[i]
    elif op == Op.SUBTRACT:
        for i in range(size):
            left[i] -= right[i]
    elif op == Op.DIVIDE:
        for i in range(size):
            left[i] = left[i] / right[i] if right[i] else np.nan
    else:
        for i in range(size):
            left[i] = left[i] % right[i] if right[i] else np.nan
