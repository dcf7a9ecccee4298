"""LightGBM's trees as flat arrays, evaluated and explained without LightGBM.

Margins follow QuickScorer (Lucchese et al., 2015): each split that goes right strikes out the
leaves on its left, and the leftmost leaf that remains is the exit. No branch depends on the data,
so many rows are evaluated at once.
"""

from typing import Any

import msgspec
import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from stream.models.inputs import CODES, Inputs

MAX_DEPTH = 6  # And at most 32 leaves, one for each bit of a mask.
_LARGEST = float(np.finfo(np.float32).max)
_BLOCK = 256  # Rows whose inputs stay in the processor's cache while all the trees pass.

SPLIT = np.dtype(
    [
        ("input", "i4"),
        ("threshold", "f4"),
        ("few_left", "u4"),  # The codes that go left as bits, if all are below 31, or else 0.
        ("remaining", "u4"),  # The leaves that are still possible after going right.
        ("categories", "i2"),  # Its row in `goes_left`, or -1 for a number.
        ("missing_left", "?"),
    ]
)
# What the path to a leaf asks of one input: of the tree's splits in `splits`, exactly those in
# `right` go right. `share` of the training rows pass.
STEP = np.dtype([("input", "i4"), ("splits", "u4"), ("right", "u4"), ("share", "f4")])

# Gauss-Legendre on [0, 1], exact for the polynomial that a path of MAX_DEPTH inputs gives.
_NODES = (0.5 - 0.15**0.5, 0.5, 0.5 + 0.15**0.5)
_WEIGHTS = (5 / 18, 8 / 18, 5 / 18)


class Trees(msgspec.Struct, array_like=True):
    inputs: Inputs
    base: float
    splits: np.ndarray
    split_bounds: np.ndarray  # By tree. A tree has one leaf more than it has splits.
    leaves: np.ndarray
    goes_left: np.ndarray
    steps: np.ndarray
    step_bounds: np.ndarray  # By leaf.

    @classmethod
    def from_lightgbm(cls, dump: dict[str, Any], inputs: Inputs, base: float) -> "Trees":
        """From `Booster.dump_model()`, keeping only the inputs that some split reads."""
        flat = _Flattened()
        for tree in dump["tree_info"]:
            flat.add(tree["tree_structure"], [])
            flat.split_bounds.append(len(flat.splits))
        splits, steps = np.array(flat.splits, SPLIT), np.array(flat.steps, STEP)
        used = np.unique(splits["input"])
        for table in (splits, steps):
            table["input"] = np.searchsorted(used, table["input"])
        goes_left = np.array(flat.goes_left, bool).reshape(-1, CODES)
        arrays = splits, np.array(flat.split_bounds), np.array(flat.leaves, float), goes_left
        return cls(inputs.keep(used), base, *arrays, steps, np.array(flat.step_bounds))

    def __len__(self) -> int:
        return self.split_bounds.size - 1

    def margins(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        x = self.inputs.encode(names, features)
        return _margins(x, self.base, self.splits, self.split_bounds, self.leaves, self.goes_left)

    def contributions(self, names: tuple[str, ...], features: np.ndarray) -> np.ndarray:
        """Exact TreeSHAP values (Lundberg et al., 2020), a row for each input."""
        x = self.inputs.encode(names, features)
        trees = self.splits, self.split_bounds, self.leaves, self.goes_left
        return _shap(x, *trees, self.steps, self.step_bounds)


class _Flattened:
    def __init__(self) -> None:
        self.splits: list[tuple] = []
        self.leaves: list[float] = []
        self.goes_left: list[np.ndarray] = []
        self.steps: list[tuple] = []
        self.split_bounds, self.step_bounds = [0], [0]

    def add(self, node: dict[str, Any], path: list[tuple[int, int, bool, float]]) -> None:
        """Add a subtree, from left to right. `path` holds (input, split's bit, right?, share)."""
        if "leaf_value" in node:
            self._add_leaf(node["leaf_value"], path)
            return
        at, tree_start = len(self.splits), self.split_bounds[-1]
        self.splits.append(())
        first_leaf = len(self.leaves) - tree_start - (len(self.split_bounds) - 1)
        leaves_before = len(self.leaves)
        for right, child in enumerate((node["left_child"], node["right_child"])):
            if right:
                left_leaves = ((1 << (len(self.leaves) - leaves_before)) - 1) << first_leaf
                self.splits[at] = self._split(node, remaining=~left_leaves & 0xFFFF_FFFF)
            share = child.get("leaf_count", child.get("internal_count")) / node["internal_count"]
            step = node["split_feature"], 1 << (at - tree_start), bool(right), share
            self.add(child, [*path, step])

    def _split(self, node: dict[str, Any], remaining: int) -> tuple:
        if node["decision_type"] == "==":
            codes = [int(code) for code in node["threshold"].split("||")]
            self.goes_left.append(np.isin(np.arange(CODES), codes))
            few_left = sum(1 << code for code in codes) if max(codes) < 31 else 0
            return node["split_feature"], 0, few_left, remaining, len(self.goes_left) - 1, False
        exact = min(max(node["threshold"], -_LARGEST), _LARGEST)
        threshold = np.float32(exact)
        if float(threshold) > exact:  # Rounded down, it splits float32 values as LightGBM does.
            threshold = np.nextafter(threshold, np.float32(-np.inf))
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else exact >= 0
        return node["split_feature"], threshold, 0, remaining, -1, missing_left

    def _add_leaf(self, value: float, path: list[tuple[int, int, bool, float]]) -> None:
        steps: dict[int, tuple[int, int, float]] = {}
        for feature, bit, right, share in path:
            splits, rights, passing = steps.get(feature, (0, 0, 1.0))
            steps[feature] = splits | bit, rights | bit * right, passing * max(share, 1e-6)
        self.leaves.append(value)
        self.steps += [(feature, *step) for feature, step in steps.items()]
        self.step_bounds.append(len(self.steps))


@njit(cache=True, inline="always")
def _mark_right(
    values: np.ndarray, split: Any, goes_left: np.ndarray, keep: np.uint32, marks: np.ndarray
) -> None:
    """`marks[i] &= keep` wherever row i goes right."""
    threshold, every = split["threshold"], np.uint32(0xFFFF_FFFF)
    few_left = split["few_left"]
    if few_left:  # Shifts work on many rows at once, where look-ups do not.
        for i in range(values.size):
            code = np.int32(values[i] if values[i] < np.float32(31) else np.float32(31))
            marks[i] &= every if np.uint32(few_left >> np.uint32(code)) & np.uint32(1) else keep
    elif split["categories"] >= 0:
        left = goes_left[split["categories"]]
        for i in range(values.size):
            known = values[i] >= 0
            marks[i] &= every if known & left[np.uint8(values[i] if known else 0)] else keep
    elif split["missing_left"]:
        for i in range(values.size):
            marks[i] &= keep if values[i] > threshold else every
    else:
        for i in range(values.size):
            marks[i] &= every if values[i] <= threshold else keep


@njit(cache=True, nogil=True)
def _margins(
    x: np.ndarray,
    base: float,
    splits: np.ndarray,
    bounds: np.ndarray,
    leaves: np.ndarray,
    goes_left: np.ndarray,
) -> np.ndarray:
    margins, remaining = np.full(x.shape[1], base), np.empty(_BLOCK, np.uint32)
    for start in range(0, margins.size, _BLOCK):
        block = margins[start : start + _BLOCK]
        for tree in range(bounds.size - 1):
            remaining[: block.size] = 0xFFFF_FFFF
            for at in range(bounds[tree], bounds[tree + 1]):
                split = splits[at]
                values = x[split["input"], start : start + _BLOCK]
                _mark_right(values, split, goes_left, split["remaining"], remaining)
            exits = leaves[bounds[tree] + tree :]
            for i in range(block.size):
                block[i] += exits[trailing_zeros(remaining[i])]  # type: ignore[call-arg]
    return margins


@njit(cache=True, nogil=True, error_model="numpy")
def _shap(
    x: np.ndarray,
    splits: np.ndarray,
    bounds: np.ndarray,
    leaves: np.ndarray,
    goes_left: np.ndarray,
    steps: np.ndarray,
    step_bounds: np.ndarray,
) -> np.ndarray:
    """A leaf gives input j its value times (oⱼ − zⱼ) ∫₀¹ ∏ (z + t(o − z)) dt over the path's other
    inputs, where z is the step's share and o says whether the row passes it."""
    rows = x.shape[1]
    shap, lefts = np.zeros(x.shape), np.empty(rows, np.uint32)
    p0, p1, p2 = np.empty(rows), np.empty(rows), np.empty(rows)
    (t0, t1, t2), (w0, w1, w2) = _NODES, _WEIGHTS
    for tree in range(bounds.size - 1):
        lefts[:] = 0xFFFF_FFFF
        for at in range(bounds[tree], bounds[tree + 1]):
            others = np.uint32(~(1 << (at - bounds[tree])))
            _mark_right(x[splits[at]["input"]], splits[at], goes_left, others, lefts)
        for leaf in range(bounds[tree] + tree, bounds[tree + 1] + tree + 1):
            for i in range(rows):
                p0[i], p1[i], p2[i] = leaves[leaf] * w0, leaves[leaf] * w1, leaves[leaf] * w2
            for at in range(step_bounds[leaf], step_bounds[leaf + 1]):
                asked, right, z = steps[at]["splits"], steps[at]["right"], float(steps[at]["share"])
                for i in range(rows):
                    slope = ((~lefts[i] & asked) == right) - z
                    p0[i] *= z + t0 * slope
                    p1[i] *= z + t1 * slope
                    p2[i] *= z + t2 * slope
            for at in range(step_bounds[leaf], step_bounds[leaf + 1]):
                asked, right, z = steps[at]["splits"], steps[at]["right"], float(steps[at]["share"])
                # (o − z) / (z + t(o − z)) takes this input's own factor out of the product again.
                odds = z / (1 - z)
                a0, a1, a2 = 1 / (odds + t0), 1 / (odds + t1), 1 / (odds + t2)
                b0, b1, b2 = 1 / (t0 - 1), 1 / (t1 - 1), 1 / (t2 - 1)
                j = np.uint32(steps[at]["input"])
                for i in range(rows):
                    passing = p0[i] * a0 + p1[i] * a1 + p2[i] * a2
                    failing = p0[i] * b0 + p1[i] * b1 + p2[i] * b2
                    shap[j, i] += passing if (~lefts[i] & asked) == right else failing
    return shap
