"""A trained classifier, and the plain data in which it is stored."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from riskfit.analyses.classifiers.calibration import Calibration
from riskfit.analyses.classifiers.encoding import Feature
from riskfit.analyses.classifiers.models import Forest, Model, Network
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.jobs import Input, Stored
from riskfit.records import Record


class Recipe(Record):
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
    recipe: Recipe
    members: list[tuple[float, Model]]  # with their weights in the average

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
    recipe: Recipe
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


def load_classifier(stored: Stored) -> Classifier:
    document = _Document.model_validate(stored.document("classifier"))
    members: list[tuple[float, Model]] = []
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
