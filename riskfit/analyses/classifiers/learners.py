"""The learners: fitting and cross-validating with scikit-learn, and copying the models into plain arrays."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from riskfit.analyses.classifiers.classifier import Callback, Forest, Member, Network, ProbabilityFunction
from riskfit.analyses.classifiers.evaluation import LossCurves
from riskfit.analyses.classifiers.importance import MAX_FOLD_ROWS
from riskfit.analyses.classifiers.metrics import row_losses
from riskfit.analyses.classifiers.spec import Algorithm, Settings
from riskfit.analyses.classifiers.splits import EncodedRows
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError

MAX_NODES = 5_000_000
# Past this, more rows for each tree cost time and storage and add little.
_ROWS_PER_TREE = 20_000
_TREE_ROWS_BETWEEN_CALLBACKS = 100_000

# Training stops this many epochs after the best one.
_PATIENCE = 12
_TOLERANCE = 5e-4
# For a network with too few labels for folds, and so no way to tell when to stop.
_UNVALIDATED_EPOCHS = 40
# This many trees are enough to rank settings and to calibrate. Only the final forest is grown in full.
_TREES_PER_FOLD = 100


@dataclass(frozen=True)
class FittedLearner:
    models: list[Member]  # to be averaged
    # This computes the models' average, which for a forest is quicker in scikit-learn's compiled code.
    probabilities: ProbabilityFunction


@dataclass(frozen=True)
class ValidatedLearner:
    """An algorithm with its settings, after cross-validation on the training rows."""

    out_of_fold: Floats  # training rows × classes
    fold_predictors: list[ProbabilityFunction]  # each trained without its fold; not kept for a large table
    refit: Callable[[Callback], FittedLearner]  # gives the model to keep
    curves: LossCurves | None = None


def default_settings(algorithm: Algorithm, rows: int, given: Settings) -> Settings:
    """Fills in the settings that were not given, with defaults that suit the number of training rows."""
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


def _ensemble(networks: list[Network]) -> FittedLearner:
    return FittedLearner(
        list(networks), lambda matrix: np.mean([one.probabilities(matrix) for one in networks], axis=0)
    )


def network_from(weights: list[Floats], biases: list[Floats]) -> Network:
    return Network([np.vstack(layer) for layer in zip(weights, biases, strict=True)])


def fit_logistic(sample: EncodedRows, settings: Settings) -> FittedLearner:
    with warnings.catch_warnings():
        # A fit stopped short is still scored, like any other, on rows that it did not see.
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = LogisticRegression(**settings, max_iter=300).fit(sample.matrix, sample.labels)
    return _ensemble([network_from([fitted.coef_.T], [fitted.intercept_])])


def grow_forest(
    sample: EncodedRows, settings: Settings, seed: int, callback: Callback
) -> RandomForestClassifier:
    """Grows the forest a few trees at a time, so that a job can stop. The trees are the same either way."""
    rows = len(sample.labels)
    drawn = min(rows, _ROWS_PER_TREE) if settings["bootstrap"] else None
    forest = RandomForestClassifier(**settings, max_samples=drawn, random_state=seed, warm_start=True)
    matrix = sample.matrix.astype(np.float32)
    wanted, step = settings["n_estimators"], max(_TREE_ROWS_BETWEEN_CALLBACKS // (drawn or rows), 1)
    for grown in range(0, wanted, step):
        callback()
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


def _copy_forest(fitted: RandomForestClassifier) -> Forest:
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


def _forest_probabilities(fitted: RandomForestClassifier, matrix: Floats) -> Floats:
    # The forest's own method spends longer dispatching its trees than walking a few rows down them.
    single = matrix.astype(np.float32, order="C")
    total = np.zeros((len(matrix), fitted.n_classes_))
    for estimator in fitted.estimators_:
        total += estimator.tree_.predict(single)
    return total / len(fitted.estimators_)


def fit_forest(sample: EncodedRows, settings: Settings, seed: int, callback: Callback) -> FittedLearner:
    fitted = grow_forest(sample, settings, seed, callback)
    return FittedLearner([_copy_forest(fitted)], partial(_forest_probabilities, fitted))


def _epochs(
    sample: EncodedRows, rows: Ints, settings: Settings, seed: int, callback: Callback
) -> Iterator[Network]:
    # An integer seed would be read afresh by each call, and every epoch would have the same order.
    estimator = MLPClassifier(**settings, random_state=np.random.RandomState(seed))
    estimator.set_params(batch_size=min(settings["batch_size"], len(rows)))
    for _ in range(settings["max_iter"]):
        callback()
        try:
            with np.errstate(all="ignore"):
                estimator.partial_fit(
                    sample.matrix[rows], sample.labels[rows], classes=np.arange(sample.class_count)
                )
        except ValueError as error:
            if "non-finite" not in str(error):
                raise
            detail = "The network's weights grew without bound. Lower `learning_rate_init`."
            raise InputError("not_converged", detail, "/parameters/learning_rate_init") from error
        yield network_from(estimator.coefs_, estimator.intercepts_)


def _fit_network(sample: EncodedRows, settings: Settings, seed: int, callback: Callback) -> FittedLearner:
    """Trains for a fixed number of epochs, where there are too few labels to validate on."""
    epochs = _epochs(sample, np.arange(len(sample.labels)), settings, seed, callback)
    *_, last = islice(epochs, _UNVALIDATED_EPOCHS)
    return _ensemble([last])


def _loss_and_accuracy(probabilities: Floats, labels: Ints) -> Floats:
    return np.array(
        [row_losses(probabilities, labels).mean(), np.mean(probabilities.argmax(axis=1) == labels)]
    )


def _cross_validate_networks(
    sample: EncodedRows, folds: Ints, settings: Settings, seed: int, callback: Callback
) -> ValidatedLearner:
    """Trains a network for each fold, and stops all at one epoch so that none is tuned to its own fold."""
    held = [folds == fold for fold in np.unique(folds)]
    runs = [
        _epochs(sample, np.flatnonzero(~rows), settings, seed + n, callback) for n, rows in enumerate(held)
    ]
    training: list[Floats] = []
    validation: list[Floats] = []
    best_epoch = 0
    for epoch, networks in enumerate(zip(*runs, strict=True)):
        out_of_fold = np.empty((len(folds), sample.class_count))
        seen = []
        for network, rows in zip(networks, held, strict=True):
            probabilities = network.probabilities(sample.matrix)
            out_of_fold[rows] = probabilities[rows]
            seen.append(_loss_and_accuracy(probabilities[~rows], sample.labels[~rows]))
        training.append(np.mean(seen, axis=0))
        validation.append(_loss_and_accuracy(out_of_fold, sample.labels))
        if epoch == 0 or validation[epoch][0] < validation[best_epoch][0] - _TOLERANCE:
            best_epoch, best_networks, best_out_of_fold = epoch, list(networks), out_of_fold
        elif epoch - best_epoch >= _PATIENCE:
            break
    losses, accuracies = np.transpose([training, validation], (2, 0, 1)).tolist()
    curves = LossCurves(
        training=losses[0],
        validation=losses[1],
        training_accuracy=accuracies[0],
        validation_accuracy=accuracies[1],
        best_epoch=best_epoch + 1,
    )
    # The folds' networks, averaged, are steadier than one more network trained on every row.
    fit = _ensemble(best_networks)
    return ValidatedLearner(
        best_out_of_fold, [each.probabilities for each in best_networks], lambda _: fit, curves
    )


def fit_once(
    algorithm: Algorithm, sample: EncodedRows, settings: Settings, seed: int, callback: Callback
) -> FittedLearner:
    callback()
    if algorithm == "logistic":
        return fit_logistic(sample, settings)
    return (_fit_network if algorithm == "mlp" else fit_forest)(sample, settings, seed, callback)


def cross_validate(
    algorithm: Algorithm, sample: EncodedRows, folds: Ints, settings: Settings, seed: int, callback: Callback
) -> ValidatedLearner:
    if algorithm == "mlp":
        return _cross_validate_networks(sample, folds, settings, seed, callback)
    out_of_fold = np.empty((len(folds), sample.class_count))
    predictors: list[ProbabilityFunction] = []
    for fold in np.unique(folds):
        held, rest = folds == fold, sample.take(folds != fold)
        if algorithm == "random_forest":
            fewer = settings | {"n_estimators": min(settings["n_estimators"], _TREES_PER_FOLD)}
            predict: ProbabilityFunction = partial(
                _forest_probabilities, grow_forest(rest, fewer, seed + fold, callback)
            )
        else:
            predict = fit_once(algorithm, rest, settings, seed, callback).probabilities
        out_of_fold[held] = predict(sample.matrix[held])
        if len(folds) <= MAX_FOLD_ROWS:
            predictors.append(predict)
    return ValidatedLearner(out_of_fold, predictors, partial(fit_once, algorithm, sample, settings, seed))
