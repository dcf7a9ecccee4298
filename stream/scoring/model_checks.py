"""What the kernels assume of a model's arrays. Each check raises `ValueError`."""

import numpy as np

from stream.models.inputs import CODES, Inputs
from stream.models.linear import TERM, Linear
from stream.models.trees import SPLIT, STEP, Trees
from stream.records.arrays import check_array, check_range

_MAX_LEAVES = 32  # One for each bit of a mask.
_MAX_SIGMA = 1e6


def check_linear(linear: Linear) -> None:
    inputs = linear.inputs
    _check_inputs(inputs)
    check_array("terms", linear.terms, TERM, len(inputs.names))
    has_categories = (inputs.sizes >= 0).any()
    codes = CODES if has_categories else None
    check_array("effects", linear.effects, np.float32, len(inputs.names), codes)
    check_range("sigma", linear.sigma, 0, _MAX_SIGMA)


def check_trees(trees: Trees) -> None:
    _check_inputs(trees.inputs)
    check_array("splits", trees.splits, SPLIT, None)
    check_array("steps", trees.steps, STEP, None)
    check_array("goes_left", trees.goes_left, bool, None, CODES)
    _check_bounds("split_bounds", trees.split_bounds, trees.splits.size)
    _check_bounds("step_bounds", trees.step_bounds, trees.steps.size)
    check_array("leaves", trees.leaves, float, trees.splits.size + len(trees))
    check_array("step_bounds", trees.step_bounds, np.int64, trees.leaves.size + 1)

    last_input = len(trees.inputs.names) - 1
    check_range("a split's input", trees.splits["input"], 0, last_input)
    check_range("a step's input", trees.steps["input"], 0, last_input)
    check_range("a split's categories", trees.splits["categories"], -1, len(trees.goes_left) - 1)

    split_counts = np.diff(trees.split_bounds)
    check_range("a tree's size", split_counts, 0, _MAX_LEAVES - 1)
    # No split strikes out its tree's last leaf, so every row exits at one of the tree's own.
    last_leaves = np.repeat(split_counts, split_counts)
    check_range("a split's leaves", trees.splits["remaining"] >> last_leaves & 1, 1, 1)


def _check_inputs(inputs: Inputs) -> None:
    check_array("sizes", inputs.sizes, np.int64, len(inputs.names))
    check_array("vocabulary", inputs.vocabulary, np.float32, len(inputs.names), None)
    check_range("sizes", inputs.sizes, -1, min(inputs.vocabulary.shape[1], CODES - 1))


def _check_bounds(name: str, bounds: np.ndarray, end: int) -> None:
    """They must rise from 0 to `end`."""
    check_array(name, bounds, np.int64, None)
    check_range(name, bounds, 0, end)
    if not bounds.size or bounds[0] != 0 or bounds[-1] != end or (np.diff(bounds) < 0).any():
        raise ValueError(f"{name} is out of order")
