"""Predicting a class from flags, numbers and categories."""

from riskfit.analyses.classifiers.checks import check
from riskfit.analyses.classifiers.labelled_table import check_parameters, resolve_split
from riskfit.analyses.classifiers.predictions import ClassPredictions, predict
from riskfit.analyses.classifiers.spec import ClassifierSpec
from riskfit.jobs import Kind, Resolved, Result, Task


def resolve(task: Task[ClassifierSpec]) -> Resolved[ClassifierSpec]:
    check_parameters(task.spec, task.spec.algorithms)
    spec = resolve_split(task.table, task.spec)
    prepared = check(task.table, spec, task.sampler.seed)
    return Resolved(spec, inputs=prepared.inputs, findings=prepared.findings)


def run(task: Task[ClassifierSpec]) -> Result:
    from threadpoolctl import threadpool_limits

    from riskfit.analyses.classifiers.training import train_and_evaluate

    # One thread leaves the other cores to other jobs, and keeps sums, and so results, the same for a seed.
    with threadpool_limits(1):
        return train_and_evaluate(task)


KIND = Kind(
    "classifier",
    ClassifierSpec,
    resolve,
    run,
    links=("evaluation", "trials", "predictions", "queries", "hfacs", "plots", "report"),
    predict=predict,
    prediction=ClassPredictions,
)
