"""A regression's score on observations that it is refitted without."""

from riskfit.analyses.regression.cross_validation.folds import deal
from riskfit.analyses.regression.cross_validation.refits import Refitter
from riskfit.analyses.regression.cross_validation.result import cross_validate
from riskfit.analyses.regression.cross_validation.spec import CrossValidationSpec
from riskfit.errors import InputError
from riskfit.jobs import Kind, Parent, Resolved, Result, Task
from riskfit.model.design import stored_design
from riskfit.model.encoding import observe
from riskfit.model.matrices import Observations


def _parent_and_observations(task: Task[CrossValidationSpec]) -> tuple[Parent, Observations]:
    parent = task.parent
    assert parent is not None
    if parent.model["kind"] != "regression":
        detail = f"Job {parent.id} is a {parent.model['kind']} job. Only a regression is cross-validated."
        raise InputError("not_a_regression", detail, "/parent")
    if parent.model["prior_only"]:
        detail = (
            f"Job {parent.id} is `prior_only`, so it has no observations to leave out. Fit it to the data."
        )
        raise InputError("no_loo", detail, "/parent")
    if not task.table.equals(parent.table()):
        detail = f"Job {parent.id} was fitted to another dataset. Name that one, or refit the job to this."
        raise InputError("different_observations", detail, "/parent")
    return parent, observe(stored_design(parent.results), task.table)


def _resolve(task: Task[CrossValidationSpec]) -> Resolved[CrossValidationSpec]:
    _, observations = _parent_and_observations(task)
    deal(task.table, observations, task.spec)
    return Resolved(
        task.spec.model_copy(update={"max_refits": task.spec.refit_budget(len(observations.rows))})
    )


def _run(task: Task[CrossValidationSpec]) -> Result:
    parent, observations = _parent_and_observations(task)
    layout, budget = stored_design(parent.results).layout, task.spec.refit_budget(len(observations.rows))
    refitter = Refitter(layout, observations, task.sampler, task.progress, budget)
    return cross_validate(refitter, deal(task.table, observations, task.spec), parent.results)


KIND = Kind(
    name="cross_validation",
    spec=CrossValidationSpec,
    resolve=_resolve,
    run=_run,
    links=("loo", "folds", "report"),
)
