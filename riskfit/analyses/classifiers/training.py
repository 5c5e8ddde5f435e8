"""A classifier job from start to end. The held-out rows are first touched in `_evaluate`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from riskfit.analyses.classifiers import importance, scoring
from riskfit.analyses.classifiers.calibration import decide, fit_calibration, tune_weights
from riskfit.analyses.classifiers.checks import CheckedTable, check
from riskfit.analyses.classifiers.classifier import (
    Classifier,
    ClassifierRecipe,
    ProbabilityFunction,
    dump_classifier,
)
from riskfit.analyses.classifiers.encoding import spans
from riskfit.analyses.classifiers.evaluation import Confusion, Evaluation, FeatureImportance, SplitReport
from riskfit.analyses.classifiers.metrics import Classification, unweighted_scores
from riskfit.analyses.classifiers.selection import Selection, blended, select
from riskfit.analyses.classifiers.spec import ClassifierSpec
from riskfit.analyses.classifiers.splits import EncodedRows, encoded
from riskfit.arrays import Floats
from riskfit.jobs import Result, Task


@dataclass(frozen=True)
class _Trained:
    classifier: Classifier
    selection: Selection
    probabilities: ProbabilityFunction  # as the classifier's own, but quicker
    folds: list[tuple[ProbabilityFunction, EncodedRows]]  # each with the blend that was trained without it


def _train(task: Task[ClassifierSpec], prepared: CheckedTable, seed: int) -> _Trained:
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
    recipe = ClassifierRecipe(
        target=spec.target,
        classes=data.classes,
        inputs=prepared.inputs,
        features=prepared.features,
        calibration=calibration,
        decision_weights=weights.tolist(),
        findings=prepared.findings,
    )
    parts = [member.refit(partial(task.progress, "training", 0.7)) for member in selection.members]
    members = [(1 / len(parts) / len(part.models), model) for part in parts for model in part.models]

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
    final = partial(blend, [part.probabilities for part in parts])
    return _Trained(Classifier(recipe, members), selection, final, folds)


def _importances(trained: _Trained, test: EncodedRows, seed: int) -> list[FeatureImportance]:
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


def _evaluate(task: Task[ClassifierSpec], prepared: CheckedTable, trained: _Trained, seed: int) -> Evaluation:
    spec, data, split = task.spec, prepared.data, prepared.split
    test = encoded(data, prepared.features, split.test)
    weights = trained.classifier.recipe.decision_weights
    probabilities = trained.probabilities(test.matrix)
    predicted = Classification.of(test.labels, decide(probabilities, np.array(weights)), probabilities)
    clusters, columns = test.clusters, data.clusters.columns
    callback = partial(task.progress, "evaluating", 0.85)
    intervals, classes = scoring.bootstrap(predicted, data.classes, clusters, spec.beta, seed, callback)
    evaluation = Evaluation(
        **unweighted_scores(predicted, spec.beta),
        beta=spec.beta,
        intervals=intervals,
        baseline=scoring.baseline(data.labels[split.training], test.labels, data.classes, spec.beta),
        classes=classes,
        confusion=Confusion(labels=data.classes, matrix=predicted.confusion(np.ones(len(clusters))).tolist()),
        curves=scoring.curves(predicted, data.classes, clusters, trained.selection.loss_curves),
        importances=_importances(trained, test, seed),
        split=SplitReport(
            method="time" if data.times is not None else "group" if columns else "stratified",
            training_rows=len(split.training),
            test_rows=len(split.test),
            cluster_columns=columns,
            test_clusters=len(np.unique(clusters)) if columns else None,
        ),
        members=[trial for trial in trained.selection.trials.data if trial.chosen],
        decision_weights=dict(zip(data.classes, weights, strict=True)),
        findings=prepared.findings,
    )
    return evaluation.model_copy(
        update={"findings": [*prepared.findings, *scoring.score_findings(evaluation, predicted, clusters)]}
    )


def train_and_evaluate(task: Task[ClassifierSpec]) -> Result:
    prepared = check(task.table, task.spec, task.sampler.seed)
    # scikit-learn and Optuna take seeds of 32 bits, and a job's may be longer.
    seed = int(np.random.default_rng([task.sampler.seed, 1]).integers(2**31))
    trained = _train(task, prepared, seed)
    evaluation = _evaluate(task, prepared, trained, seed)
    recipe = trained.classifier.recipe.model_copy(update={"findings": evaluation.findings})
    document, frames = dump_classifier(replace(trained.classifier, recipe=recipe))
    data, test = prepared.data, prepared.split.test
    held_out = pl.DataFrame({"row": data.rows[test], "cluster": data.clusters.codes[test]})
    return Result(
        documents={
            "classifier": document,
            "evaluation": evaluation.model_dump(mode="json"),
            "trials": trained.selection.trials.model_dump(mode="json"),
        },
        frames={**frames, "held_out": held_out},
    )
