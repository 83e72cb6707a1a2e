"""A fitted pipeline as plain arrays, evaluated by NumPy alone."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np

MAX_DEPTH = 40
# Where the rows that have reached a leaf are set aside: boosted trees end by 4, and most of a forest by 18.
DEPTHS_TO_SIFT_AT = (4, 12, 15, 18, 22, 28, MAX_DEPTH)
ROWS_AT_ONCE = 768  # so that their nodes stay in the processor's cache
MIN_GROUP = 3  # fewer scans have no spread of their own
IQR_PER_SD = 1.349


@dataclass(frozen=True)
class PipelineArrays:
    """What a pipeline learned, in the order of use.

    Every model is a sum of a linear part and of trees; either may be empty.
    """

    fill: np.ndarray  # for each metric: what stands in for a missing value
    low: np.ndarray  # and where wild values are clipped
    high: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    projection: np.ndarray  # metrics x components; empty without PCA
    projection_centre: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray
    roots: np.ndarray  # each tree's first node
    votes: np.ndarray  # each tree's weight, where the trees' weighted median replaces their sum
    left: np.ndarray  # for each node: its children, or the node itself for a leaf
    right: np.ndarray
    column: np.ndarray
    number: np.ndarray  # a split's threshold, or a leaf's value

    def check(self, metrics: int) -> None:
        """Raise ValueError unless `score` will end, and stay within the arrays."""
        for each in fields(self):
            array = getattr(self, each.name)
            kind = "i" if each.name in ("roots", "left", "right", "column") else "f"
            dimensions = 2 if each.name == "projection" else 1
            if array.dtype.kind != kind or array.ndim != dimensions or not np.isfinite(array).all():
                raise ValueError(f"the array {each.name} has the wrong type or is not finite")
        width, nodes = self.projection.shape[1] or metrics, len(self.number)
        per_metric = (self.fill, self.low, self.high, self.centre, self.spread, self.projection_centre)
        lengths = [(array, metrics) for array in (*per_metric, self.projection)]
        lengths += [(self.coefficients, width), (self.intercept, 1), (self.left, nodes), (self.right, nodes)]
        lengths += [(self.column, nodes), (self.votes, len(self.roots) if len(self.votes) else 0)]
        if any(len(array) != length for array, length in lengths) or len(self.roots) > nodes:
            raise ValueError("its arrays do not fit together")
        indices = ((self.roots, nodes), (self.left, nodes), (self.right, nodes), (self.column, width))
        if any(((array < 0) | (array >= end)).any() for array, end in indices) or (self.spread <= 0).any():
            raise ValueError("its arrays hold values out of range")


@dataclass(frozen=True)
class Predictor:
    """Evaluates one fitted pipeline."""

    arrays: PipelineArrays
    logistic: bool = False  # whether the sum is a log-odds, to be turned into a probability
    group_scaling: Literal["standard", "robust"] | None = None

    def score(self, values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """One number for each row of metrics. `groups` matter only to a model that scales by them."""
        a = self.arrays
        values = np.clip(np.where(np.isnan(values), a.fill, values), a.low, a.high)
        robust = self.group_scaling == "robust"
        values = scale_groups(values, groups if self.group_scaling else None, a.centre, a.spread, robust)
        if a.projection.size:
            values = (values - a.projection_centre) @ a.projection
        total = a.intercept + (values * a.coefficients).sum(axis=1)
        if len(a.roots):
            for start in range(0, len(values), ROWS_AT_ONCE):
                total[start : start + ROWS_AT_ONCE] += self._trees(values[start : start + ROWS_AT_ONCE])
        return sigmoid(total) if self.logistic else total

    @cached_property
    def _splits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, thresholds and children, with two places for each node: to go right, and to go left."""
        a = self.arrays
        # Values are compared as float32, as in scikit-learn. Rounding a threshold down changes no answer.
        with np.errstate(over="ignore"):
            nearest = a.number.astype(np.float32)
        thresholds = np.where(nearest > a.number, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        children = 2 * np.column_stack([a.right, a.left]).astype(np.intp).ravel()
        return a.column.astype(np.intp).repeat(2), thresholds.repeat(2), children

    def _trees(self, values: np.ndarray) -> np.ndarray:
        a, (columns, thresholds, children) = self.arrays, self._splits
        values = values.astype(np.float32, order="C")
        rows = np.arange(len(values))[:, None]
        # One entry for each tree and row. Those that have reached a leaf drop out of `moving`.
        reached = 2 * a.roots.astype(np.intp).repeat(len(values))
        moving, nodes = np.arange(len(reached)), reached
        starts = np.tile(rows[:, 0] * values.shape[1], len(a.roots))
        for depth in range(1, MAX_DEPTH + 1):
            # No index is out of range (see `PipelineArrays.check`), and "wrap" is the quickest mode.
            compared = values.take(starts + columns.take(nodes, mode="wrap"), mode="wrap")
            goes_left = compared <= thresholds.take(nodes, mode="wrap")
            nodes, above = children.take(nodes + goes_left, mode="wrap"), nodes
            if depth in DEPTHS_TO_SIFT_AT:
                reached[moving] = nodes
                kept = np.flatnonzero(nodes != above)
                moving, nodes, starts = moving.take(kept), nodes.take(kept), starts.take(kept)
                if not len(moving):
                    break
        leaves = a.number.take((reached >> 1).reshape(-1, len(values)).T)
        if not len(a.votes):
            return leaves.sum(axis=1)
        order = np.argsort(leaves, axis=1)
        running = np.cumsum(a.votes[order], axis=1)
        middle = (running >= running[:, -1:] / 2).argmax(axis=1)
        return leaves[rows, order[rows, middle[:, None]]][:, 0]


def sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


def centre_and_spread(values: np.ndarray, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and SD, or if `robust` its median and the SD that its quartiles imply."""
    if not robust:
        return values.mean(axis=0), values.std(axis=0)
    lower, median, upper = np.percentile(values, [25, 50, 75], axis=0)
    return median, (upper - lower) / IQR_PER_SD


def scale_groups(
    values: np.ndarray, groups: np.ndarray | None, centre: np.ndarray, spread: np.ndarray, robust: bool
) -> np.ndarray:
    """Scale each group by its own statistics, and all other rows by the given ones."""
    scaled = (values - centre) / spread
    for rows in [] if groups is None else rows_by_group(groups):
        if len(rows) >= MIN_GROUP:
            own_centre, own_spread = centre_and_spread(values[rows], robust)
            scaled[rows] = (values[rows] - own_centre) / np.where(
                own_spread > 1e-9 * spread, own_spread, spread
            )
    return scaled


def rows_by_group(groups: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each group, in the order of the groups' names."""
    _, codes, counts = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
