"""Fitted models as plain arrays, evaluated without the library that fitted them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from riskfit.arrays import Floats

# Walks of rows down trees, taken together: few enough to stay in the processor's cache.
_WALKS = 32_768
_STEPS_BETWEEN_CHECKS = 4


def softmax(scores: Floats) -> Floats:
    raised = np.exp(scores - scores.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Network:
    """ReLU layers under a softmax. Logistic regression is the case with no hidden layer."""

    layers: list[Floats]  # each (inputs + 1) × outputs, with the biases in the last row

    def probabilities(self, matrix: Floats) -> Floats:
        for layer in self.layers[:-1]:
            matrix = np.maximum(matrix @ layer[:-1] + layer[-1], 0)
        scores = matrix @ self.layers[-1][:-1] + self.layers[-1][-1]
        # A single output is the log odds of the second of two classes.
        return softmax(np.column_stack([np.zeros(len(scores)), scores]) if scores.shape[1] == 1 else scores)


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one list. A leaf is its own child on both sides."""

    roots: NDArray[np.int32]
    column: NDArray[np.int32]
    threshold: Floats
    children: NDArray[np.int32]  # nodes × 2: at or below the threshold, then above it
    shares: Floats  # nodes × classes

    def probabilities(self, matrix: Floats) -> Floats:
        # scikit-learn chooses its thresholds between single-precision values.
        single = matrix.astype(np.float32, order="C")
        total = np.zeros((len(matrix), self.shares.shape[1]))
        for start in range(0, len(matrix), _WALKS):
            rows = single[start : start + _WALKS]
            trees = _WALKS // len(rows)
            for first in range(0, len(self.roots), trees):
                leaves = self._leaves(rows, self.roots[first : first + trees])
                total[start : start + _WALKS] += self.shares.take(leaves, axis=0).sum(axis=0)
        return total / len(self.roots)

    def _leaves(self, rows: NDArray[np.float32], roots: NDArray[np.int32]) -> NDArray[np.int32]:
        """trees × rows."""
        cells, children = rows.ravel(), self.children.ravel()
        nodes = np.repeat(roots, len(rows))
        row_starts = np.tile(np.arange(len(rows)) * rows.shape[1], len(roots))
        leaves, walking = np.empty_like(nodes), np.arange(len(nodes))
        while len(walking):
            for _ in range(_STEPS_BETWEEN_CHECKS):
                above = cells.take(row_starts + self.column.take(nodes)) > self.threshold.take(nodes)
                nodes = children.take(2 * nodes + above)
            leaves[walking] = nodes
            inner = np.flatnonzero(children.take(2 * nodes) != nodes)
            walking, nodes, row_starts = walking.take(inner), nodes.take(inner), row_starts.take(inner)
        return leaves.reshape(len(roots), len(rows))


Model = Network | Forest
# From rows × columns to the probabilities, rows × classes.
Predictor = Callable[[Floats], Floats]
