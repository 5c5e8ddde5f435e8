"""What a finished fit has stored: its summary, diagnostics, draws and leave-one-out estimate."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator, Field

from riskfit.posterior.diagnostics import Diagnostics
from riskfit.posterior.estimates import DEFAULT_INTERVAL
from riskfit.posterior.export import Format, export_draws
from riskfit.posterior.loo import Loo, LooRow, loo_with_findings
from riskfit.posterior.netcdf import Extra
from riskfit.posterior.stored import with_fewer_draws
from riskfit.posterior.summary import Summary, read_summary
from riskfit.records import Record
from service.api.answers import answer, named, paged
from service.api.computing.dispatch import light
from service.api.dependencies import AskedInterval, Classes, FinishedJob, between_commas, finished_job
from service.api.openapi import example
from service.api.paging import Paging, paging
from service.api.samples import JOB_ID
from service.store.allowance import leave_light_work
from service.store.database import ConflictError

router = APIRouter(tags=["results"])

_FILES = {
    "parquet": ("application/vnd.apache.parquet", "parquet"),
    "csv": ("text/csv", "csv"),
    "json": ("application/json", "json"),
    "netcdf": ("application/x-netcdf", "nc"),
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}

_ESTIMATE = {"mean": -0.41, "sd": 0.08, "median": -0.41, "lower": -0.57, "upper": -0.25}
_QUALITY = {"mcse_mean": 0.001, "rhat": 1.001, "ess_bulk": 4210.0, "ess_tail": 3050.0}
_SUMMARY = {"rows_used": 480, "parameters": [{"name": "b_lit", "class": "b", **_ESTIMATE, **_QUALITY}]}
_DIAGNOSTICS = {
    "converged": True,
    "targets_met": True,
    "max_rhat": 1.003,
    "min_ess_bulk": 2140.0,
    "min_ess_tail": 2390.0,
    "divergences": 0,
    "draws": 4000,
    "retries": [],
}
_LOO = {"elpd": -812.4, "se": 17.9, "p_loo": 9.6, "observations": 480, "high_k": 0, "reliable": True}
_COMMON = {"job": JOB_ID, "findings": []}
_DRAWS = example({"job": JOB_ID, "data": {"chain": [1, 1], "draw": [1, 2], "b_lit": [-0.38, -0.45]}})
_DRAWS[200]["content"] |= {media_type: _BINARY for media_type, ending in _FILES.values() if ending != "json"}


class DrawColumns(Record):
    data: dict[str, list[float | None]] = Field(description="`chain`, `draw`, then each parameter.")


class LooWithRows(Loo):
    pointwise: list[LooRow] | None = Field(None, description="Only with `pointwise=true`.")


@router.get("/jobs/{job_id}/summary", response_model=paged(Summary), responses=example(_COMMON | _SUMMARY))
@light
def get_summary(
    job: Annotated[FinishedJob, finished_job("summary")],
    classes: Classes,
    asked: AskedInterval,
    page: Annotated[Paging, paging("parameters")],
) -> Response:
    """Each parameter's estimate and interval, with the fit's findings."""

    def write() -> tuple[bytes, int]:
        body = bytes(answer(job, read_summary(job.results, classes, asked), page).body)
        return body, len(body)

    is_plain = not classes and not page.is_asked and dict(asked) == dict(DEFAULT_INTERVAL)
    if not is_plain:
        leave_light_work()
    body = job.results.remember("summary body", write) if is_plain else write()[0]
    return Response(body, media_type="application/json")


@router.get(
    "/jobs/{job_id}/diagnostics", response_model=named(Diagnostics), responses=example(_COMMON | _DIAGNOSTICS)
)
@light
def get_diagnostics(job: Annotated[FinishedJob, finished_job("diagnostics")]) -> Response:
    """Whether the fit can be trusted. A job that failed as `not_converged` has these too."""
    return answer(job, job.results.document("diagnostics"))


@router.get("/jobs/{job_id}/draws", response_model=named(DrawColumns), responses=_DRAWS)
def get_draws(
    job: Annotated[FinishedJob, finished_job("draws")],
    format: Annotated[Format, Query(description="The kind of file.")] = "parquet",
    parameters: Annotated[
        list[str] | None,
        Query(description="Names, or stems such as `r_site`; repeated or between commas. By default all."),
    ] = None,
    include: Annotated[
        list[Extra] | None,
        Query(description="Further groups for NetCDF, which ArviZ's LOO and predictive plots need."),
        BeforeValidator(between_commas),
    ] = None,
    draws: Annotated[
        int | None, Query(ge=1, description="How many to keep of each chain, evenly spread. By default all.")
    ] = None,
) -> Response:
    """The posterior draws, as a file. NetCDF is in ArviZ's layout, and holds the observed data too."""
    if include and job.record.error:
        raise ConflictError("job_failed", f"Job {job.id} did not converge, so its draws predict nothing.")
    kept = job.as_parent()
    if draws:
        kept = replace(kept, results=with_fewer_draws(job.results, draws * kept.sampler.chains))
    parts = export_draws(
        kept.results, job.id, format, parameters or (), partial(job.kind.outcomes, kept), set(include or ())
    )
    media_type, ending = _FILES[format]
    headers = {"Content-Disposition": f'attachment; filename="{job.id}-draws.{ending}"'}
    return StreamingResponse(parts, 200, headers, media_type)


@router.get("/jobs/{job_id}/loo", response_model=paged(LooWithRows), responses=example(_COMMON | _LOO))
@light
def get_loo(
    job: Annotated[FinishedJob, finished_job("loo")],
    page: Annotated[Paging, paging("pointwise")],
    pointwise: Annotated[bool, Query(description="Adds each row's own score.")] = False,
) -> Response:
    """How well the model predicts each observation when that one is left out."""
    if pointwise:
        leave_light_work()
    try:
        totals = loo_with_findings(job.results).model_dump()
    except KeyError:
        detail = f"Job {job.id} is `prior_only`, so it has no observations to leave out. Fit it to the data."
        if "program" in job.record.model:
            detail = (
                f"Job {job.id} has no `log_lik` with a number for each observation. Add it to the program."
            )
        raise ConflictError("no_loo", detail) from None
    rows = {"pointwise": job.results.frame("pointwise")} if pointwise else {}
    return answer(job, totals | rows, page)
