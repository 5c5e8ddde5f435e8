"""A trained classifier as plain arrays, which are stored and evaluated without scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import softmax

from riskfit.analyses.classifiers.calibration import Calibration
from riskfit.analyses.classifiers.encoding import Feature
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Input, Stored
from riskfit.records import Record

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


Member = Network | Forest
# Takes a feature matrix and gives the class probabilities, rows × classes.
ProbabilityFunction = Callable[[Floats], Floats]
# Long work calls this often, and it raises when the job must stop.
Callback = Callable[[], None]


class ClassifierRecipe(Record):
    """The encoding, calibration and decision weights that surround a classifier's fitted models."""

    target: str
    classes: list[str]
    inputs: list[Input]
    features: list[Feature]
    calibration: Calibration
    decision_weights: list[float]
    findings: list[Finding]


@dataclass(frozen=True)
class Classifier:
    recipe: ClassifierRecipe
    members: list[tuple[float, Member]]  # with their weights in the average

    def probabilities(self, matrix: Floats) -> Floats:
        raw = np.sum([weight * model.probabilities(matrix) for weight, model in self.members], axis=0)
        return self.recipe.calibration.apply(raw)

    @property
    def trees(self) -> int:
        return sum(len(model.roots) for _, model in self.members if isinstance(model, Forest))


class _StoredNetwork(Record):
    weight: float
    shapes: list[tuple[int, int]]  # of its layers, whose values follow one another in the frame `layers`


class _StoredForest(Record):
    weight: float
    roots: list[int]  # rows of the frame `nodes`


class _Document(Record):
    format: Literal[1] = 1
    recipe: ClassifierRecipe
    networks: list[_StoredNetwork]
    forest: _StoredForest | None


def _node_frame(forest: Forest) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "column": forest.column,
            "threshold": forest.threshold,
            "left": forest.children[:, 0],
            "right": forest.children[:, 1],
            **{f"share_{label}": shares for label, shares in enumerate(forest.shares.T)},
        }
    )


def dump_classifier(classifier: Classifier) -> tuple[dict[str, object], dict[str, pl.DataFrame]]:
    """Returns the JSON document and the frames in which a classifier is stored."""
    frames, networks, forest = {}, [], None
    values: list[Floats] = []
    for weight, model in classifier.members:
        if isinstance(model, Forest):
            frames["nodes"] = _node_frame(model)
            forest = _StoredForest(weight=weight, roots=model.roots.tolist())
        else:
            values += [layer.ravel() for layer in model.layers]
            networks.append(_StoredNetwork(weight=weight, shapes=[layer.shape for layer in model.layers]))
    if values:
        frames["layers"] = pl.DataFrame({"value": np.concatenate(values)})
    document = _Document(recipe=classifier.recipe, networks=networks, forest=forest)
    return document.model_dump(mode="json"), frames


def _load_forest(roots: list[int], nodes: pl.DataFrame, class_count: int) -> Forest:
    return Forest(
        roots=np.array(roots, dtype=np.int32),
        column=nodes["column"].to_numpy(),
        threshold=nodes["threshold"].to_numpy(),
        children=nodes["left", "right"].to_numpy(order="c"),
        shares=nodes[[f"share_{label}" for label in range(class_count)]].to_numpy(order="c"),
    )


def has_classifier(stored: Stored) -> bool:
    """Every classifier job has one, and so has a replay unless it was stored by 0.1.0."""
    try:
        return bool(stored.document("classifier"))
    except KeyError:
        return False


def require_classifier(stored: Stored) -> None:
    if not has_classifier(stored):
        detail = "This replay was run before replays kept their classifier. Refit it to get one."
        raise InputError("no_classifier", detail)


def held_out_rows(stored: Stored) -> tuple[Ints, Ints]:
    """Returns the rows' places in the dataset and their clusters. If none were stored, each row is one."""
    frame = stored.frame("held_out")
    return frame["row"].to_numpy(), frame.get_column("cluster", default=frame["row"]).to_numpy()


def load_classifier(stored: Stored) -> Classifier:
    require_classifier(stored)
    document = _Document.model_validate(stored.document("classifier"))
    members: list[tuple[float, Member]] = []
    values = stored.frame("layers")["value"].to_numpy() if document.networks else np.empty(0)
    for network in document.networks:
        layers = []
        for inputs, outputs in network.shapes:
            layer, values = np.split(values, [inputs * outputs])
            layers.append(layer.reshape(inputs, outputs))
        members.append((network.weight, Network(layers)))
    if document.forest:
        forest = _load_forest(document.forest.roots, stored.frame("nodes"), len(document.recipe.classes))
        members.append((document.forest.weight, forest))
    return Classifier(document.recipe, members)
