"""A classifier job from start to end. The held-out rows are first touched in `_evaluate`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from riskfit.analyses.classifiers import importance, scoring
from riskfit.analyses.classifiers.calibration import Calibration, decide, fit_calibration, tune_weights
from riskfit.analyses.classifiers.checks import CheckedTable, check
from riskfit.analyses.classifiers.classifier import (
    Classifier,
    ClassifierRecipe,
    ProbabilityFunction,
    dump_classifier,
)
from riskfit.analyses.classifiers.encoding import spans
from riskfit.analyses.classifiers.evaluation import (
    Confusion,
    Evaluation,
    FeatureImportance,
    LossCurves,
    SplitReport,
    Trial,
    Trials,
)
from riskfit.analyses.classifiers.learners import FittedLearner
from riskfit.analyses.classifiers.metrics import Classification, unweighted_scores
from riskfit.analyses.classifiers.selection import blended, select
from riskfit.analyses.classifiers.spec import ClassifierSpec
from riskfit.analyses.classifiers.splits import EncodedRows, encoded
from riskfit.arrays import Floats
from riskfit.jobs import Progress, Result, Task


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    probabilities: ProbabilityFunction  # as the classifier's own, but quicker
    rows: int  # whose labels it learnt from
    members: list[Trial]
    loss_curves: LossCurves | None
    folds: list[tuple[ProbabilityFunction, EncodedRows]]  # each with the blend that was trained without it


def classifier_of(
    prepared: CheckedTable, target: str, parts: list[FittedLearner], calibration: Calibration, weights: Floats
) -> Classifier:
    recipe = ClassifierRecipe(
        target=target,
        classes=prepared.data.classes,
        inputs=prepared.inputs,
        features=prepared.features,
        calibration=calibration,
        decision_weights=weights.tolist(),
        findings=prepared.findings,
    )
    members = [(1 / len(parts) / len(part.models), model) for part in parts for model in part.models]
    return Classifier(recipe, members)


def _train(task: Task[ClassifierSpec], prepared: CheckedTable, seed: int) -> tuple[Trained, Trials]:
    spec, data = task.spec, prepared.data
    sample = encoded(data, prepared.features, prepared.split.training)
    selection = select(
        sample, prepared.split.folds, spec, seed, lambda stage, done: task.progress(stage, 0.7 * done)
    )
    out_of_fold = blended(selection.members)
    calibration = fit_calibration(out_of_fold, sample.labels)
    weights = np.full(sample.class_count, 1 / sample.class_count)
    if spec.decision == "f_beta":
        weights = tune_weights(calibration.apply(out_of_fold), spec.beta)
    parts = [member.refit(partial(task.progress, "training", 0.7)) for member in selection.members]

    def blend(predictors: list[ProbabilityFunction], matrix: Floats) -> Floats:
        task.progress("evaluating", 0.85)
        return calibration.apply(np.mean([predict(matrix) for predict in predictors], axis=0))

    folds: list[tuple[ProbabilityFunction, EncodedRows]] = [
        (
            partial(blend, [member.fold_predictors[place] for member in selection.members]),
            sample.take(prepared.split.folds == fold),
        )
        for place, fold in enumerate(np.unique(prepared.split.folds))
        if len(sample.labels) <= importance.MAX_FOLD_ROWS
    ]
    trained = Trained(
        classifier_of(prepared, spec.target, parts, calibration, weights),
        partial(blend, [part.probabilities for part in parts]),
        len(sample.labels),
        [trial for trial in selection.trials.data if trial.chosen],
        selection.loss_curves,
        folds,
    )
    return trained, selection.trials


def _importances(trained: Trained, test: EncodedRows, seed: int) -> list[FeatureImportance]:
    recipe = trained.classifier.recipe
    some = test.take(np.random.default_rng(seed).permutation(len(test.labels))[: importance.MAX_ROWS])
    parts = [(trained.probabilities, some), *trained.folds]
    labels = np.concatenate([sample.labels for _, sample in parts])
    found = importance.shuffles(parts, list(spans(recipe.features).values()), seed)
    named = [
        FeatureImportance(
            feature=feature.name,
            direction=importance.direction(feature, shuffle, recipe.classes, labels),
            **dict(shuffle.importance),
        )
        for feature, shuffle in zip(recipe.features, found, strict=True)
    ]
    return sorted(named, key=lambda one: -one.importance)


def _evaluate(
    prepared: CheckedTable, trained: Trained, beta: float, seed: int, progress: Progress
) -> Evaluation:
    data, split = prepared.data, prepared.split
    test = encoded(data, prepared.features, split.test)
    weights = trained.classifier.recipe.decision_weights
    probabilities = trained.probabilities(test.matrix)
    predicted = Classification.of(test.labels, decide(probabilities, np.array(weights)), probabilities)
    clusters, columns = test.clusters, data.clusters.columns
    callback = partial(progress, "evaluating", 0.85)
    intervals, classes = scoring.bootstrap(predicted, data.classes, clusters, beta, seed, callback)
    evaluation = Evaluation(
        **unweighted_scores(predicted, beta),
        beta=beta,
        intervals=intervals,
        baseline=scoring.baseline(data.labels[split.training], test.labels, data.classes, beta),
        classes=classes,
        confusion=Confusion(labels=data.classes, matrix=predicted.confusion(np.ones(len(clusters))).tolist()),
        curves=scoring.curves(predicted, data.classes, clusters, trained.loss_curves),
        importances=_importances(trained, test, seed),
        split=SplitReport(
            method="time" if data.times is not None else "group" if columns else "stratified",
            training_rows=trained.rows,
            test_rows=len(split.test),
            cluster_columns=columns,
            test_clusters=len(np.unique(clusters)) if columns else None,
        ),
        members=trained.members,
        decision_weights=dict(zip(data.classes, weights, strict=True)),
        findings=prepared.findings,
    )
    return evaluation.model_copy(
        update={"findings": [*prepared.findings, *scoring.score_findings(evaluation, predicted, clusters)]}
    )


def evaluated(prepared: CheckedTable, trained: Trained, beta: float, seed: int, progress: Progress) -> Result:
    """Scores a classifier on the held-out rows, and returns what is stored of both."""
    evaluation = _evaluate(prepared, trained, beta, seed, progress)
    recipe = trained.classifier.recipe.model_copy(update={"findings": evaluation.findings})
    document, frames = dump_classifier(replace(trained.classifier, recipe=recipe))
    data, test = prepared.data, prepared.split.test
    held_out = pl.DataFrame({"row": data.rows[test], "cluster": data.clusters.codes[test]})
    return Result(
        {"classifier": document, "evaluation": evaluation.model_dump(mode="json")},
        {**frames, "held_out": held_out},
    )


def train_and_evaluate(task: Task[ClassifierSpec]) -> Result:
    prepared = check(task.table, task.spec, task.sampler.seed)
    # scikit-learn and Optuna take seeds of 32 bits, and a job's may be longer.
    seed = int(np.random.default_rng([task.sampler.seed, 1]).integers(2**31))
    trained, trials = _train(task, prepared, seed)
    result = evaluated(prepared, trained, task.spec.beta, seed, task.progress)
    return result | Result({"trials": trials.model_dump(mode="json")})
