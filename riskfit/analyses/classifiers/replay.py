"""Pool-based active learning, replayed on rows whose labels are known, beside labelling at random."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from riskfit.analyses.classifiers.calibration import decide, fit_calibration, tune_weights
from riskfit.analyses.classifiers.classifier import Callback
from riskfit.analyses.classifiers.learners import cross_validate, default_settings, fit_once
from riskfit.analyses.classifiers.learning_curve import (
    METRICS,
    LearningCurve,
    ReplayPlan,
    learning_curve,
    plan_replay,
)
from riskfit.analyses.classifiers.metrics import Classification, unweighted_scores
from riskfit.analyses.classifiers.predictions import most_uncertain, uncertainty
from riskfit.analyses.classifiers.scoring import baseline
from riskfit.analyses.classifiers.spec import ActiveLearningSpec
from riskfit.analyses.classifiers.splits import (
    EncodedRows,
    assign_folds,
    class_in_one_fold,
    encoded,
    learn_encoding,
)
from riskfit.arrays import Floats, Ints, numbered
from riskfit.jobs import Task

# A replay fits hundreds of models, so it uses fewer trees and folds than a classifier does.
_TREES = 50
_FOLDS = 3


def _learn(
    spec: ActiveLearningSpec,
    pool: EncodedRows,
    labelled: Ints,
    test: EncodedRows,
    seed: int,
    callback: Callback,
) -> tuple[Floats, list[float]]:
    """Fits the labelled rows, and returns the pool's probabilities and the test scores."""
    given = spec.parameters.of(spec.algorithm)
    if spec.algorithm == "random_forest":
        given = {"n_estimators": _TREES} | given
    settings = default_settings(spec.algorithm, len(labelled), given)
    known = pool.take(np.sort(labelled))
    folds = assign_folds(known.labels, numbered(known.clusters), np.random.default_rng(seed), _FOLDS)
    if np.bincount(known.labels).min() < _FOLDS or class_in_one_fold(known.labels, folds) is not None:
        fit = fit_once(spec.algorithm, known, settings, seed, callback)
        of_pool, of_test = (fit.probabilities(rows.matrix) for rows in (pool, test))
    else:
        # A model of the hardest rows is underconfident, and needs calibration to place its threshold.
        candidate = cross_validate(spec.algorithm, known, folds, settings, seed, callback)
        calibration, fit = fit_calibration(candidate.out_of_fold, known.labels), candidate.refit(callback)
        of_pool, of_test = (calibration.apply(fit.probabilities(rows.matrix)) for rows in (pool, test))
    scores = unweighted_scores(
        Classification.of(test.labels, decide(of_test, tune_weights(of_pool, 1)), of_test)
    )
    return of_pool, [scores[name] for name in METRICS]


def _shuffled(pool: EncodedRows, rng: np.random.Generator) -> EncodedRows:
    """Shuffles the pool, and puts one row of each class first so that the first labels can be fitted."""
    order = rng.permutation(len(pool.labels))
    firsts = np.unique(pool.labels[order], return_index=True)[1]
    return pool.take(np.r_[order[firsts], np.delete(order, firsts)])


def _rounds(
    spec: ActiveLearningSpec,
    pool: EncodedRows,
    test: EncodedRows,
    counts: list[int],
    seed: int,
    callback: Callback,
) -> Iterator[tuple[list[float], list[float]]]:
    """The scores of active and of random labelling at each count, from the same first labels."""
    everything = np.arange(len(pool.labels))
    asked = everything[: counts[0]]
    of_pool, scores = _learn(spec, pool, asked, test, seed, callback)
    yield scores, scores
    for count in counts[1:]:
        waiting = np.delete(everything, asked)
        asked = np.r_[
            asked, waiting[most_uncertain(uncertainty(of_pool[waiting], spec.strategy), count - len(asked))]
        ]
        of_pool, scores = _learn(spec, pool, asked, test, seed, callback)
        yield scores, _learn(spec, pool, everything[:count], test, seed, callback)[1]


def _repeat(
    task: Task[ActiveLearningSpec], plan: ReplayPlan, number: int
) -> tuple[Floats, list[float], list[float]]:
    spec, data, split = task.spec, plan.data, plan.splits[number]
    rng = np.random.default_rng([task.sampler.seed, number, 1])
    seed = int(rng.integers(2**31))
    callback = partial(task.progress, "replaying", number / spec.repeats)
    features = learn_encoding(data, spec, split)
    pool = _shuffled(encoded(data, features, split.training), rng)
    test = encoded(data, features, split.test)
    rounds = np.array(list(_rounds(spec, pool, test, plan.counts, seed, callback)))
    _, all_labels = _learn(spec, pool, np.arange(len(pool.labels)), test, seed, callback)
    majority = baseline(pool.labels, test.labels, data.classes, 1)
    return rounds, all_labels, [getattr(majority, name) for name in METRICS]


def replay(task: Task[ActiveLearningSpec]) -> LearningCurve:
    plan = plan_replay(task.table, task.spec, task.sampler.seed)
    repeats = [_repeat(task, plan, number) for number in range(task.spec.repeats)]
    rounds, all_labels, majority = (np.array(part) for part in zip(*repeats, strict=True))
    return learning_curve(task.spec, plan, rounds, all_labels, majority)
