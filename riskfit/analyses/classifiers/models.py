"""Fitted models as plain arrays, evaluated without the library that fitted them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from riskfit.arrays import Floats

# This many pairs of a row and a tree are evaluated at once, which fits in the processor's cache.
_TRAVERSALS = 32_768
_STEPS_BETWEEN_CHECKS = 4


@dataclass(frozen=True)
class Network:
    """ReLU layers under a softmax. Logistic regression is the case with no hidden layer."""

    layers: list[Floats]  # each (inputs + 1) × outputs, with the biases in the last row

    def probabilities(self, matrix: Floats) -> Floats:
        for layer in self.layers[:-1]:
            matrix = np.maximum(matrix @ layer[:-1] + layer[-1], 0)
        scores = matrix @ self.layers[-1][:-1] + self.layers[-1][-1]
        # A single output is the log odds of the second of two classes.
        if scores.shape[1] == 1:
            scores = np.column_stack([np.zeros(len(scores)), scores])
        return softmax(scores, axis=1)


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
        for start in range(0, len(matrix), _TRAVERSALS):
            rows = single[start : start + _TRAVERSALS]
            trees = _TRAVERSALS // len(rows)
            for first in range(0, len(self.roots), trees):
                leaves = self._leaves(rows, self.roots[first : first + trees])
                total[start : start + _TRAVERSALS] += self.shares.take(leaves, axis=0).sum(axis=0)
        return total / len(self.roots)

    def _leaves(self, rows: NDArray[np.float32], roots: NDArray[np.int32]) -> NDArray[np.int32]:
        """Finds the leaf that each row reaches in each tree, trees × rows."""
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
# A predictor takes a feature matrix and gives the class probabilities, rows × classes.
Predictor = Callable[[Floats], Floats]
# Long work calls this often, and it raises when the job must stop.
Callback = Callable[[], None]
