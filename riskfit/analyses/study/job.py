"""The study job, which fits a series of regressions as child jobs, checks them and compares them."""

import polars as pl

from riskfit.analyses import Kind
from riskfit.analyses.regression.imputation.columns import gappy_columns, imputation_findings
from riskfit.analyses.study.choice import choose, contenders
from riskfit.analyses.study.fits import Children
from riskfit.analyses.study.plan import Plan, build_plan
from riskfit.analyses.study.report import PLOTS, study_report
from riskfit.analyses.study.result import study_record
from riskfit.analyses.study.search import search
from riskfit.analyses.study.space import choose_in_space, spatial_plan, study_areas
from riskfit.analyses.study.spec import StudySpec, check_roles
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import Failure, Parent, Resolved, Result, Task
from riskfit.model.build import build_design
from riskfit.model.design import stored_design
from riskfit.model.neighbours import Neighbours
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.chunks import reporting

# Those of a design's findings that hold for every model, where the rest speak of one model's terms.
_ABOUT_THE_ROWS = (
    "rows_dropped",
    "uneven_missingness",
    "survey_design",
    "unconnected_areas",
    "areas_without_rows",
)


def _plan_findings(table: pl.DataFrame, plan: Plan, areas: Neighbours | None) -> list[Finding]:
    """Builds the study's first design, which reads every column and so checks the table."""
    try:
        built = build_design(table, RegressionSpec(**plan.base), neighbours=areas, seeks_separation=False)
        imputed = imputation_findings(built.design, gappy_columns(built, table))
    except InputError as error:
        if error.pointer == "/formula":
            raise InputError(
                error.code, f"In the model '{plan.base['formula'][:300]}': {error.detail}"
            ) from None
        raise
    return [*(each for each in built.findings if each.code in _ABOUT_THE_ROWS), *imputed, *plan.findings]


def _planned(task: Task[StudySpec]) -> tuple[Plan, Neighbours | None]:
    areas = study_areas(task.table, task.spec, task.neighbours)
    return spatial_plan(task.table, task.spec, areas) if areas else build_plan(task.table, task.spec), areas


def _resolve(task: Task[StudySpec]) -> Resolved[StudySpec]:
    check_roles(task.table, task.spec)
    plan, areas = _planned(task)
    spec = task.spec.model_copy(update={"family": plan.spec.family})
    return Resolved(spec, findings=_plan_findings(task.table, plan, areas))


def _run(task: Task[StudySpec]) -> Result:
    children = Children(task.children, task.progress)
    spec, (plan, areas) = task.spec, _planned(task)
    found, plan = search(children, plan, task.table)
    if not found.fits:
        candidate, job = found.tried[0]
        cause = f" The first, {job.id} ({candidate.label}), says: {job.error.detail}" if job.error else ""
        detail = f"None of the study's {len(found.tried)} models gave a usable fit.{cause}"
        return Result({}, failure=Failure(code="no_model_fitted", detail=detail))
    time = spec.time if plan.is_over_time else None
    choice = (
        choose_in_space(children, found, areas, time)
        if areas
        else choose(children, contenders(found.fits), time)
    )
    job = choice.chosen.job
    model = stored_design(job.results).spec.model_dump(mode="json")
    recommended = Parent(job.id, model, task.sampler, lambda: task.table, job.results)
    with reporting(task.progress, "answering", 0.92, 0.99):
        study = study_record(found, choice, recommended, spec, _plan_findings(task.table, plan, areas))
    return Result({"study": study.model_dump(mode="json")})


STUDY = Kind(
    name="study",
    spec=StudySpec,
    resolve=_resolve,
    run=_run,
    routes=("study",),
    plots=PLOTS,
    report=study_report,
    cited_jobs=lambda document: [document("study")["recommended"]],
)
KINDS = (STUDY,)
