"""The job that scores a regression on observations that it is refitted without, and its report."""

from dataclasses import replace

from riskfit.analyses import Kind
from riskfit.analyses.regression.cross_validation.blocks import row_blocks
from riskfit.analyses.regression.cross_validation.folds import CrossValidationSpec, Folds, deal, deal_clusters
from riskfit.analyses.regression.cross_validation.refits import Refitter
from riskfit.analyses.regression.cross_validation.result import Work, cross_validate
from riskfit.analyses.regression.fitted import require_regression
from riskfit.analyses.regression.weighing import weighing_of
from riskfit.charts.figures import fixed
from riskfit.charts.labels import called
from riskfit.charts.loo import loo_sentence
from riskfit.charts.report import Method, Report, table
from riskfit.errors import InputError
from riskfit.jobs import Parent, Resolved, Result, Task
from riskfit.model.design import stored_design
from riskfit.model.encoding import observe
from riskfit.model.matrices import Observations
from riskfit.posterior.imputations import completed
from riskfit.posterior.loo import Loo, clusters_in


def _parent_and_observations(task: Task[CrossValidationSpec]) -> tuple[Parent, Observations]:
    parent = task.parent
    assert parent is not None
    require_regression(parent)
    if parent.model["prior_only"]:
        detail = (
            f"Job {parent.id} is `prior_only`, so it has no observations to leave out. Fit it to the data."
        )
        raise InputError("no_loo", detail, "/parent")
    if not task.table.equals(parent.table()):
        detail = f"Job {parent.id} was fitted to another dataset. Name that one, or refit the job to this."
        raise InputError("different_observations", detail, "/parent")
    observations = observe(stored_design(parent.results), completed(parent.results, task.table))
    if weighing := weighing_of(parent.results):
        observations = replace(observations, weights=observations.weights * weighing.scale)
    return parent, observations


def _folds(task: Task[CrossValidationSpec], parent: Parent, observations: Observations) -> Folds | None:
    blocks = row_blocks(stored_design(parent.results), task.table, observations) if task.spec.blocks else None
    if (cluster := clusters_in(parent.results.frame("pointwise"))) is None:
        return deal(task.table, observations, task.spec, blocks)
    return deal_clusters(task.table, observations, task.spec, blocks, cluster)


def _budget(task: Task[CrossValidationSpec], parent: Parent, observations: Observations) -> int:
    """A repair leaves out one observation, which a survey's row is not."""
    return 0 if parent.model.get("survey") else task.spec.refit_budget(len(observations.rows))


def _resolve(task: Task[CrossValidationSpec]) -> Resolved[CrossValidationSpec]:
    parent, observations = _parent_and_observations(task)
    _folds(task, parent, observations)
    return Resolved(task.spec.model_copy(update={"max_refits": _budget(task, parent, observations)}))


def _run(task: Task[CrossValidationSpec]) -> Result:
    parent, observations = _parent_and_observations(task)
    layout, budget = stored_design(parent.results).layout, _budget(task, parent, observations)
    refitter = Refitter(layout, observations, task.sampler, task.progress, budget)
    return cross_validate(refitter, _folds(task, parent, observations), parent.results)


def _what_was_predicted(job: Parent) -> tuple[str, str]:
    """Says how the model was tested, and names the units that its score is summed over."""
    model = job.model
    if time := model.get("time"):
        return f"the last third of the periods of {called(time)} were predicted from earlier ones", "periods"
    one, units = "row", "observations"
    if model.get("blocks"):
        one, units = "block of neighbouring areas", "blocks of areas"
    elif by := model["by"]:
        one, units = called(by), f"levels of {called(by)}"
    elif job.results.document("fingerprint").get("design"):
        one = "of the survey's clusters"
    if model["folds"] == "loo":
        return f"each {one} was left out in turn, and predicted from the rest", units
    whole = "" if one == "row" else f", keeping each {one} whole"
    return (
        f"the rows were dealt into {model['folds']} parts{whole}, and each part was predicted from the rest",
        units,
    )


def _report(job: Parent) -> Report:
    loo, work = (
        Loo.model_validate(job.results.document("loo")),
        Work.model_validate(job.results.document("work")),
    )
    task, units = _what_was_predicted(job)
    rows = [
        ["Refits", f"{work.refits:,}, of which {work.unconverged:,} did not converge"],
        ["Rows repaired", f"{work.repaired:,}"],
        ["Rows still in doubt", f"{work.unrepaired:,}"],
        ["Error in the score from sampling", fixed(work.mcse)],
    ]
    work_done = table(["", f"Of {job.model['parent']}"], rows, len(rows), 2)
    answer = [
        f"The model was tested on data that it had not seen: {task}.",
        "That alone does not say whether it is a good model. To learn which of several predicts best, test "
        "each in the same way and compare them.",
    ]
    method = Method("The score", [loo_sentence(loo, units), work_done])
    return Report("Cross-validation", answer, [method], loo.findings)


CROSS_VALIDATION = Kind(
    name="cross_validation",
    spec=CrossValidationSpec,
    resolve=_resolve,
    run=_run,
    routes=("loo", "folds"),
    report=_report,
)
