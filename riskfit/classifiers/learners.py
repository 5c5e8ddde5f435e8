"""Fitting with scikit-learn, and copying what it learnt into plain arrays."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from riskfit.arrays import Floats
from riskfit.classifiers.models import Forest, Model, Network
from riskfit.classifiers.spec import Algorithm, Settings
from riskfit.classifiers.splits import Sample
from riskfit.errors import InputError

MAX_NODES = 5_000_000
# Past this, more rows for each tree cost time and storage and add little.
_ROWS_PER_TREE = 20_000
_TREE_ROWS_BETWEEN_TICKS = 100_000

# Called often during long work; raises when the job must stop.
Tick = Callable[[], None]


@dataclass(frozen=True)
class Learnt:
    models: list[Model]  # to be averaged
    # The same average by the quickest means at hand, which for a forest is scikit-learn's compiled code.
    probabilities: Callable[[Floats], Floats]


def default_settings(algorithm: Algorithm, rows: int, given: Settings) -> Settings:
    """Every setting for a training set of this size, with those given taking precedence."""
    if algorithm == "logistic":
        return {"C": 1.0} | given
    if algorithm == "random_forest":
        # Leaves of several rows give steadier probabilities than pure ones.
        split = int(np.clip(rows // 80, 4, 20))
        return {
            "n_estimators": 300,
            "criterion": "entropy",
            "min_samples_split": split,
            "min_samples_leaf": 1,
            "max_features": "sqrt",
            "bootstrap": True,
        } | given
    batch = min(given.get("batch_size", int(np.clip(rows // 8, 16, 256))), rows)
    return {
        "hidden_layer_sizes": [32],
        "activation": "relu",
        "solver": "adam",
        # scikit-learn divides the penalty by the batch, so this is one normal prior at any size of data.
        "alpha": 2.5 * batch / rows,
        "learning_rate_init": 0.01,
        "batch_size": batch,
        "max_iter": 200,
    } | given


def averaging(networks: list[Network]) -> Learnt:
    return Learnt(
        list(networks), lambda matrix: np.mean([one.probabilities(matrix) for one in networks], axis=0)
    )


def network_from(weights: list[Floats], biases: list[Floats]) -> Network:
    return Network([np.vstack(layer) for layer in zip(weights, biases, strict=True)])


def fit_logistic(sample: Sample, settings: Settings) -> Learnt:
    with warnings.catch_warnings():
        # A fit stopped short is still scored, like any other, on rows that it did not see.
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = LogisticRegression(**settings, max_iter=300).fit(sample.matrix, sample.labels)
    return averaging([network_from([fitted.coef_.T], [fitted.intercept_])])


def grow_forest(sample: Sample, settings: Settings, seed: int, tick: Tick) -> RandomForestClassifier:
    """Grown a few trees at a time, which gives the same trees as all at once."""
    rows = len(sample.labels)
    drawn = min(rows, _ROWS_PER_TREE) if settings["bootstrap"] else None
    forest = RandomForestClassifier(**settings, max_samples=drawn, random_state=seed, warm_start=True)
    matrix = sample.matrix.astype(np.float32)
    wanted, step = settings["n_estimators"], max(_TREE_ROWS_BETWEEN_TICKS // (drawn or rows), 1)
    for grown in range(0, wanted, step):
        tick()
        forest.set_params(n_estimators=min(grown + step, wanted)).fit(matrix, sample.labels)
        nodes = int(wanted * np.mean([tree.tree_.node_count for tree in forest.estimators_]))
        if nodes > MAX_NODES:
            raise InputError(
                "too_large",
                f"The forest would have about {nodes:,} nodes, and the limit is {MAX_NODES:,}. "
                "Lower `n_estimators` or raise `min_samples_leaf`.",
                "/parameters",
            )
    return forest


def forest_from(fitted: RandomForestClassifier) -> Forest:
    trees = [estimator.tree_ for estimator in fitted.estimators_]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    local = np.vstack([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    is_leaf = local[:, :1] < 0
    children = np.where(is_leaf, np.arange(len(local))[:, None], local + np.repeat(roots, sizes)[:, None])
    return Forest(
        roots=roots.astype(np.int32),
        column=np.maximum(np.concatenate([tree.feature for tree in trees]), 0).astype(np.int32),
        threshold=np.concatenate([tree.threshold for tree in trees]),
        children=children.astype(np.int32),
        shares=np.vstack([tree.value[:, 0] for tree in trees]) * is_leaf,
    )


def forest_probabilities(fitted: RandomForestClassifier, matrix: Floats) -> Floats:
    # The forest's own method spends longer dispatching its trees than walking a few rows down them.
    single = matrix.astype(np.float32, order="C")
    total = np.zeros((len(matrix), fitted.n_classes_))
    for estimator in fitted.estimators_:
        total += estimator.tree_.predict(single)
    return total / len(fitted.estimators_)


def fit_forest(sample: Sample, settings: Settings, seed: int, tick: Tick) -> Learnt:
    fitted = grow_forest(sample, settings, seed, tick)
    return Learnt([forest_from(fitted)], partial(forest_probabilities, fitted))
