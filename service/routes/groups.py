"""League tables of a fit's groups."""

from typing import Annotated, Any, Literal, cast

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from riskfit.analyses.event_map.job import EVENT_MAP, as_regression
from riskfit.analyses.regression.groups.league import group_names
from riskfit.analyses.regression.groups.question import GROUPS
from riskfit.analyses.regression.groups.table import (
    SORT_KEYS,
    GroupNames,
    Groups,
    RankBy,
    check_sort,
    page_of,
)
from riskfit.analyses.regression.maps.outlines import feature_collection, level_shapes
from riskfit.listing import as_columns
from riskfit.model.design import stored_design
from service.api.answers import DEFERRED, answer, ask, named
from service.api.creation import Creation, PossibleCreator
from service.api.dependencies import After, AskedInterval, FinishedJob, finished_job
from service.api.openapi import example
from service.api.samples import JOB_ID
from service.api.tables import csv_response, file_headers, kept_table, whole_table
from service.store.pages import page_start

router = APIRouter(tags=["results"])

_LEVEL = {
    "level": "F07",
    "rows": 200,
    "size": 200.0,
    "observed": 36.0,
    "raw": 0.18,
    "predicted": {"mean": 0.16, "sd": 0.02, "median": 0.16, "lower": 0.12, "upper": 0.2},
    "expected": {"mean": 0.128, "sd": 0.01, "median": 0.128, "lower": 0.11, "upper": 0.15},
    "estimate": {"mean": 0.15, "sd": 0.02, "median": 0.15, "lower": 0.11, "upper": 0.19},
    "standardised_ratio": {"mean": 1.25, "sd": 0.17, "median": 1.24, "lower": 0.93, "upper": 1.6},
    "excess": {"mean": 6.4, "sd": 4.2, "median": 6.2, "lower": -1.8, "upper": 15.0},
    "rank": {"mean": 7.1, "sd": 4.9, "median": 6.0, "lower": 1.0, "upper": 19.0},
    "p_above_average": 0.94,
    "outlier": None,
    "p_outlier": 0.11,
}
_GROUPS = {
    "job": JOB_ID,
    "group": "facility",
    "outcome": {"response": "died", "per": "row", "is_risk": True, "event": None},
    "overall": 0.12,
    "rank_by": "ratio",
    "icc": {"mean": 0.04, "sd": 0.02, "median": 0.04, "lower": 0.01, "upper": 0.08},
    "icc_scale": "logit",
    "icc_detail": "On the latent logit scale, where the variance within a group is π²/3.",
    "data": [_LEVEL],
    "next": None,
    "findings": [],
}
_NAMES = {"job": JOB_ID, "data": [{"group": "facility", "levels": 30}]}
_RESPONSES = example(_GROUPS) | DEFERRED
_RESPONSES[200]["content"]["text/csv"] = {"schema": {"type": "string"}, "example": "level,rows\nF07,200\n"}
_GEOJSON = "application/geo+json"
_RESPONSES[200]["content"][_GEOJSON] = {
    "schema": {"type": "object"},
    "example": {"type": "FeatureCollection", "features": []},
}


def _table(creation: Creation, job: FinishedJob, options: dict[str, Any]) -> Groups | Response:
    if job.kind is not EVENT_MAP:
        return whole_table(creation, job, GROUPS, options, Groups)
    # A map's cells are limited in number, and no job can be asked about them.
    spec = GROUPS.spec.model_validate({**options, "parent": job.id})
    return cast(Groups, kept_table(as_regression(job.as_parent()), GROUPS, spec))


@router.get("/jobs/{job_id}/groups", response_model=named(GroupNames), responses=example(_NAMES))
def list_groups(job: Annotated[FinishedJob, finished_job("groups")]) -> Response:
    """The model's groups, by the names that their league tables have."""
    return answer(job, group_names(stored_design(job.results)))


@router.get("/jobs/{job_id}/groups/{group:path}", response_model=named(Groups), responses=_RESPONSES)
def get_group(
    request: Request,
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("groups")],
    group: Annotated[str, Path(description="Such as `site`, or `region:site` for sites within regions.")],
    interval: AskedInterval,
    rank_by: Annotated[RankBy | None, Query(description="By default `ratio`, where there is one.")] = None,
    risk_by: Annotated[
        float | None,
        Query(ge=-1e100, le=1e100, description="For times to an event, compares the risk by this time."),
    ] = None,
    event: Annotated[
        list[Annotated[str, Field(max_length=2000)]] | None,
        Query(max_length=100, description="Each level of an ordered response that counts as the event."),
    ] = None,
    sort: Annotated[
        str | None,
        Query(
            description=f"One of {', '.join(SORT_KEYS)}. It rises, or falls after a minus, as in `-excess`."
        ),
    ] = None,
    limit: Annotated[int | None, Query(ge=1, description="The most levels to give. By default all.")] = None,
    after: After = None,
    format: Annotated[
        Literal["json", "csv", "geojson"], Query(description="`geojson` is for areas on a map.")
    ] = "json",
    boundaries: Annotated[
        str | None,
        Query(
            description="For GeoJSON, the ID of a dataset of boundaries. By default the model's `neighbours`."
        ),
    ] = None,
) -> Response:
    """Each level's rate, its ratio to an average level with the same rows, and whether it stands out."""
    options = {"group": group, "rank_by": rank_by, "event": event, "risk_by": risk_by, **dict(interval)}
    check_sort(sort)
    start = page_start(after)
    is_plain = (sort, limit, after, format) == (None, None, None, "json")
    if is_plain and job.kind is not EVENT_MAP:
        return ask(creation, job, GROUPS, options, smaller=None)
    if isinstance(table := _table(creation, job, options), Response):
        return table
    page = page_of(table, sort, limit, start)
    if format == "json":
        return answer(job, page)
    headers = file_headers(request, f"{job.id}-groups.{format}", page.next)
    if format == "csv":
        return csv_response(page.levels.frame, headers)
    columns = as_columns(page.levels.frame)
    outlines = job.with_boundaries(boundaries).neighbours()
    shapes = level_shapes(stored_design(job.results), outlines, table.group, columns["level"].to_list())
    return Response(b"".join(feature_collection(columns, shapes)), 200, headers, _GEOJSON)
