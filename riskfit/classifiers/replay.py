"""Pool-based active learning, replayed on rows whose labels are known, beside labelling at random."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.classifiers.calibration import fit_calibration
from riskfit.classifiers.candidates import cross_validate, fit_once
from riskfit.classifiers.clusters import numbered
from riskfit.classifiers.decision import decide, tune_weights
from riskfit.classifiers.learners import Tick, default_settings
from riskfit.classifiers.learning_curve import METRICS, LearningCurve, learning_curve
from riskfit.classifiers.metrics import Answers, plain_scores
from riskfit.classifiers.replay_plan import Plan, plan_replay
from riskfit.classifiers.scoring import baseline
from riskfit.classifiers.spec import ActiveLearningSpec
from riskfit.classifiers.splits import Sample, class_in_one_fold, deal_folds, encoded, learn_encoding
from riskfit.classifiers.uncertainty import least_sure, uncertainty
from riskfit.jobs import Task

# Fewer than a classifier has, since a replay fits hundreds of models.
_TREES = 50
_FOLDS = 3


def _learn(
    spec: ActiveLearningSpec, pool: Sample, labelled: Ints, test: Sample, seed: int, tick: Tick
) -> tuple[Floats, list[float]]:
    """The probabilities of the whole pool, and the test scores, from the labelled rows alone."""
    given = spec.parameters.of(spec.algorithm)
    if spec.algorithm == "random_forest":
        given = {"n_estimators": _TREES} | given
    settings = default_settings(spec.algorithm, len(labelled), given)
    known = pool.take(np.sort(labelled))
    folds = deal_folds(known.labels, numbered(known.clusters), np.random.default_rng(seed), _FOLDS)
    if np.bincount(known.labels).min() < _FOLDS or class_in_one_fold(known.labels, folds) is not None:
        learnt = fit_once(spec.algorithm, known, settings, seed, tick)
        of_pool, of_test = (learnt.probabilities(rows.matrix) for rows in (pool, test))
    else:
        # Rows chosen for being hard make a timid model, and uncalibrated it would place its threshold badly.
        candidate = cross_validate(spec.algorithm, known, folds, settings, seed, tick)
        calibration, learnt = fit_calibration(candidate.out_of_fold, known.labels), candidate.finish(tick)
        of_pool, of_test = (calibration.apply(learnt.probabilities(rows.matrix)) for rows in (pool, test))
    scores = plain_scores(Answers.of(test.labels, decide(of_test, tune_weights(of_pool, 1)), of_test))
    return of_pool, [scores[name] for name in METRICS]


def _shuffled(pool: Sample, rng: np.random.Generator) -> Sample:
    """In random order, but for one row of each class in front, without which nothing can be fitted."""
    order = rng.permutation(len(pool.labels))
    firsts = np.unique(pool.labels[order], return_index=True)[1]
    return pool.take(np.r_[order[firsts], np.delete(order, firsts)])


def _rounds(
    spec: ActiveLearningSpec, pool: Sample, test: Sample, counts: list[int], seed: int, tick: Tick
) -> Iterator[tuple[list[float], list[float]]]:
    """The scores of active and of random labelling at each count, from the same first labels."""
    everything = np.arange(len(pool.labels))
    asked = everything[: counts[0]]
    of_pool, scores = _learn(spec, pool, asked, test, seed, tick)
    yield scores, scores
    for count in counts[1:]:
        waiting = np.delete(everything, asked)
        asked = np.r_[
            asked, waiting[least_sure(uncertainty(of_pool[waiting], spec.strategy), count - len(asked))]
        ]
        of_pool, scores = _learn(spec, pool, asked, test, seed, tick)
        yield scores, _learn(spec, pool, everything[:count], test, seed, tick)[1]


def _repeat(
    task: Task[ActiveLearningSpec], plan: Plan, number: int
) -> tuple[Floats, list[float], list[float]]:
    spec, problem, split = task.spec, plan.problem, plan.splits[number]
    rng = np.random.default_rng([task.sampler.seed, number, 1])
    seed = int(rng.integers(2**31))
    tick = partial(task.progress, "replaying", number / spec.repeats)
    features = learn_encoding(problem, spec, split)
    pool = _shuffled(encoded(problem, features, split.training), rng)
    test = encoded(problem, features, split.test)
    rounds = np.array(list(_rounds(spec, pool, test, plan.counts, seed, tick)))
    _, all_labels = _learn(spec, pool, np.arange(len(pool.labels)), test, seed, tick)
    majority = baseline(pool.labels, test.labels, problem.classes, 1)
    return rounds, all_labels, [getattr(majority, name) for name in METRICS]


def replay(task: Task[ActiveLearningSpec]) -> LearningCurve:
    plan = plan_replay(task.table, task.spec, task.sampler.seed)
    repeats = [_repeat(task, plan, number) for number in range(task.spec.repeats)]
    rounds, all_labels, majority = (np.array(part) for part in zip(*repeats, strict=True))
    return learning_curve(task.spec, plan, rounds, all_labels, majority)
