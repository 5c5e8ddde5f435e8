"""Pool-based active learning, replayed on rows whose labels are known, beside labelling at random.

One more run, on a split of its own, ends in the classifier that the job keeps.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riskfit.analyses.classifiers.calibration import Calibration, decide, fit_calibration, tune_weights
from riskfit.analyses.classifiers.classifier import Callback
from riskfit.analyses.classifiers.evaluation import Trial
from riskfit.analyses.classifiers.learners import (
    FittedLearner,
    ValidatedLearner,
    cross_validate,
    default_settings,
    fit_once,
)
from riskfit.analyses.classifiers.learning_curve import (
    METRICS,
    ReplayPlan,
    learning_curve,
    plan_replay,
)
from riskfit.analyses.classifiers.metrics import Classification, unweighted_scores
from riskfit.analyses.classifiers.predictions import most_uncertain, uncertainty
from riskfit.analyses.classifiers.scoring import baseline
from riskfit.analyses.classifiers.selection import validated_scores
from riskfit.analyses.classifiers.spec import ActiveLearningSpec, Settings
from riskfit.analyses.classifiers.splits import (
    EncodedRows,
    assign_folds,
    class_in_one_fold,
    encoded,
    learn_encoding,
)
from riskfit.analyses.classifiers.training import Trained, classifier_of, evaluated
from riskfit.arrays import Floats, Ints, numbered
from riskfit.findings import Finding
from riskfit.jobs import Result, Task

# A replay fits hundreds of models, so it uses fewer trees and folds than a classifier does.
_TREES = 50
_FOLDS = 3
_REPLAYING = 0.85  # the share of the job's progress
_UNCALIBRATED = Finding(
    code="uncalibrated",
    severity="warning",
    detail="A class had too few labels at the end of the run for the probabilities to be calibrated.",
    advice="Use them to rank cases, and do not read them as rates. Raise `final_share` for more labels.",
)


@dataclass(frozen=True)
class _Learnt:
    """A model of the rows that have been labelled so far."""

    fit: FittedLearner
    settings: Settings
    labels: Ints  # of those rows
    # Both are None where a class has too few labels to fold.
    validated: ValidatedLearner | None = None
    calibration: Calibration | None = None

    def probabilities(self, matrix: Floats) -> Floats:
        raw = self.fit.probabilities(matrix)
        return self.calibration.apply(raw) if self.calibration else raw


def _learn(
    spec: ActiveLearningSpec, pool: EncodedRows, labelled: Ints, seed: int, callback: Callback
) -> _Learnt:
    given = spec.parameters.of(spec.algorithm)
    if spec.algorithm == "random_forest":
        given = {"n_estimators": _TREES} | given
    settings = default_settings(spec.algorithm, len(labelled), given)
    known = pool.take(np.sort(labelled))
    folds = assign_folds(known.labels, numbered(known.clusters), np.random.default_rng(seed), _FOLDS)
    if np.bincount(known.labels).min() < _FOLDS or class_in_one_fold(known.labels, folds) is not None:
        return _Learnt(fit_once(spec.algorithm, known, settings, seed, callback), settings, known.labels)
    # A model of the hardest rows is underconfident, and needs calibration to place its threshold.
    validated = cross_validate(spec.algorithm, known, folds, settings, seed, callback)
    calibration = fit_calibration(validated.out_of_fold, known.labels)
    return _Learnt(validated.refit(callback), settings, known.labels, validated, calibration)


def _scores(learnt: _Learnt, of_pool: Floats, test: EncodedRows) -> list[float]:
    of_test = learnt.probabilities(test.matrix)
    chosen = decide(of_test, tune_weights(of_pool, 1))
    scores = unweighted_scores(Classification.of(test.labels, chosen, of_test))
    return [scores[name] for name in METRICS]


def _shuffled(pool: EncodedRows, rng: np.random.Generator) -> EncodedRows:
    """Shuffles the pool, and puts one row of each class first so that the first labels can be fitted."""
    order = rng.permutation(len(pool.labels))
    firsts = np.unique(pool.labels[order], return_index=True)[1]
    return pool.take(np.r_[order[firsts], np.delete(order, firsts)])


def _asking(
    spec: ActiveLearningSpec, pool: EncodedRows, counts: list[int], seed: int, callback: Callback
) -> Iterator[tuple[_Learnt, Floats]]:
    """Yields the active learner at each count of labels, with its probabilities for the pool."""
    asked = np.arange(counts[0])
    for following in [*counts[1:], counts[-1]]:
        learnt = _learn(spec, pool, asked, seed, callback)
        of_pool = learnt.probabilities(pool.matrix)
        yield learnt, of_pool
        waiting = np.delete(np.arange(len(of_pool)), asked)
        doubts = uncertainty(of_pool[waiting], spec.strategy)
        asked = np.r_[asked, waiting[most_uncertain(doubts, following - len(asked))]]


def _start(task: Task[ActiveLearningSpec], number: int) -> tuple[np.random.Generator, int, Callback]:
    """Returns a run's generator, its learners' seed and its callback."""
    rng = np.random.default_rng([task.sampler.seed, number, 1])
    done = _REPLAYING * number / (task.spec.repeats + 1)
    return rng, int(rng.integers(2**31)), partial(task.progress, "replaying", done)


def _repeat(
    task: Task[ActiveLearningSpec], plan: ReplayPlan, number: int
) -> tuple[Floats, list[float], list[float]]:
    spec, data, split = task.spec, plan.prepared.data, plan.splits[number]
    rng, seed, callback = _start(task, number)
    features = learn_encoding(data, spec, split)
    pool = _shuffled(encoded(data, features, split.training), rng)
    test = encoded(data, features, split.test)

    def at_random(count: int) -> list[float]:
        learnt = _learn(spec, pool, np.arange(count), seed, callback)
        return _scores(learnt, learnt.probabilities(pool.matrix), test)

    active = [_scores(*each, test) for each in _asking(spec, pool, plan.counts, seed, callback)]
    # Both start from the same labels.
    random = [active[0], *map(at_random, plan.counts[1:])]
    majority = baseline(pool.labels, test.labels, data.classes, 1)
    rounds = np.stack([active, random], axis=1)
    return rounds, at_random(len(pool.labels)), [getattr(majority, name) for name in METRICS]


def _kept(task: Task[ActiveLearningSpec], plan: ReplayPlan) -> Result:
    """Runs the active learner once more, and evaluates the classifier that it ends with."""
    spec, prepared = task.spec, plan.prepared
    rng, seed, callback = _start(task, spec.repeats)
    pool = _shuffled(encoded(prepared.data, prepared.features, prepared.split.training), rng)
    [(learnt, of_pool)] = deque(_asking(spec, pool, plan.counts, seed, callback), maxlen=1)
    members = []
    if validated := learnt.validated:
        scores = validated_scores(validated, learnt.labels)
        members = [
            Trial(number=1, algorithm=spec.algorithm, parameters=learnt.settings, chosen=True, **scores)
        ]
    else:
        prepared = replace(prepared, findings=[*prepared.findings, _UNCALIBRATED])
    calibration = learnt.calibration or Calibration(slope=1, biases=[0] * pool.class_count)
    # The labelled rows are the hard ones, so the decision weights come from the whole pool.
    classifier = classifier_of(prepared, spec.target, [learnt.fit], calibration, tune_weights(of_pool, 1))

    def probabilities(matrix: Floats) -> Floats:
        task.progress("evaluating", 0.85)
        return calibration.apply(learnt.fit.probabilities(matrix))

    curves = validated.curves if validated else None
    trained = Trained(classifier, probabilities, len(learnt.labels), members, curves, folds=[])
    return evaluated(prepared, trained, 1, seed, task.progress)


def replay(task: Task[ActiveLearningSpec]) -> Result:
    plan = plan_replay(task.table, task.spec, task.sampler.seed)
    repeats = [_repeat(task, plan, number) for number in range(task.spec.repeats)]
    rounds, all_labels, majority = (np.array(part) for part in zip(*repeats, strict=True))
    curve = learning_curve(task.spec, plan, rounds, all_labels, majority)
    return Result({"learning_curve": curve.model_dump(mode="json")}) | _kept(task, plan)
