"""Shaping and exploring a dataset."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict, Field

from riskfit.analyses.rates.answer import rates
from riskfit.analyses.rates.plot import changes_chart, rates_chart
from riskfit.analyses.rates.question import Rates, RatesQuestion
from riskfit.analyses.rates.rows_plot import rows_chart
from riskfit.charts.chart import Chart
from riskfit.charts.figures import readable_scale
from riskfit.charts.labels import labelled
from riskfit.records import Request
from riskfit.tables.keys import MergedSpellings, check_codes
from riskfit.tables.profile import Profile, profile
from riskfit.tables.shaping.derivation import derive
from riskfit.tables.shaping.steps import Aggregate, Filter, Step
from service.api.answers import json_response
from service.api.auth import Identity
from service.api.charts import CHART, ChartFormat, VegaLite, drawn
from service.api.creation import Creator, save_dataset
from service.api.dependencies import Caller, DatasetId, load_columns, load_table, merged_spellings
from service.api.openapi import example
from service.api.paging import DataPaging, NextPage, Paging, paging
from service.api.samples import DATASET_ID, SAMPLE_DATASET
from service.api.uploads import table_limits
from service.store.records import Dataset

router = APIRouter(prefix="/datasets/{dataset_id}", tags=["datasets"])

_STEP: dict[str, Any] = {"op": "filter", "where": "year >= 2024"}
_COUNTS = {"rows_before": 5, "rows_after": 2, "rows_removed": 3, "rows_added": 0}
_DERIVED = SAMPLE_DATASET | {"parent": DATASET_ID, "steps": [_STEP | _COUNTS]}
_LEVELS = [{"value": "North", "count": 1}, {"value": "South", "count": 1}]
_COLUMN = {"name": "region", "type": "text", "missing": 0, "distinct": 2, "top_levels": _LEVELS}
_RATE = {"group": {"region": "North"}, "rows": 1, "events": 3, "denominator": 1, "dispersion": 1} | {
    "rate": 3,
    "lower": 0.62,
    "upper": 8.77,
    "mean_row_rate": 3,
}


class DeriveRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"steps": [_STEP]}]})

    steps: list[Step] = Field(
        min_length=1, max_length=200, description="Applied in order, each to the result of the last."
    )
    name: str | None = Field(None, max_length=200, description="A name for the new dataset.")


def _all_that_is_read(steps: list[Step]) -> list[str] | None:
    """The names and expressions of filters and an `aggregate` that ends them, which keeps no other column."""
    texts: list[str] = []
    for step in steps:
        if isinstance(step, Aggregate):
            return [*texts, *step.by, *step.columns.values()]
        if not isinstance(step, Filter):
            break
        texts.append(step.where)
    return None


@router.post("/derive", status_code=201, responses=example(_DERIVED, 201))
def derive_dataset(
    creator: Creator, dataset_id: DatasetId, body: DeriveRequest, response: Response
) -> Dataset:
    """Applies the steps in order, and stores the result with its parent and what each step did."""

    def load(wanted: str, texts: list[str] | None = None) -> tuple[pl.DataFrame, MergedSpellings]:
        caller = creator.caller
        table = load_table(caller, wanted) if texts is None else load_columns(caller, wanted, texts)
        return table, merged_spellings(caller, wanted)

    creator.caller.backend.check_disk()
    table, merged = load(dataset_id, _all_that_is_read(body.steps))
    derived = derive(table, body.steps, load, table_limits(creator.caller), merged)
    lineage = {"parent": dataset_id, "steps": derived.steps}
    dataset = save_dataset(
        creator, derived.table, body.name, derived.notes, lineage, derived.merged_spellings
    )
    response.headers["Location"] = f"/v1/datasets/{dataset.id}"
    return dataset


class ProfilePage(Profile):
    next: NextPage = None


class RatesPage(Rates):
    readable_scale: int = Field(description="A `scale` at which these rates are easy to read.")
    next: NextPage = None


@router.get("/profile", response_model=ProfilePage, responses=example({"rows": 2, "columns": [_COLUMN]}))
def get_profile(
    caller: Caller,
    dataset_id: DatasetId,
    page: Annotated[Paging, paging("columns")],
    bins: Annotated[int, Query(ge=1, le=200, description="The most bins in a histogram.")] = 20,
    top: Annotated[int, Query(ge=1, le=1000, description="The most levels to list.")] = 20,
) -> Response:
    """What each column holds."""
    return json_response(page.of(dict(profile(load_table(caller, dataset_id), bins, top))))


def _readable_scale(found: Rates, body: RatesQuestion) -> int:
    overall = sum(each.events for each in found.data) / sum(each.denominator for each in found.data)
    return readable_scale(overall, body.trials is not None)


def _rates_table(caller: Identity, dataset_id: str, body: RatesQuestion) -> pl.DataFrame:
    check_codes(body.by, merged_spellings(caller, dataset_id), "/by")
    needed = [body.events, body.trials, body.exposure, body.time, *body.by]
    design = body.survey.columns.values() if body.survey else ()
    return load_columns(caller, dataset_id, [*needed, *design])


@router.post(
    "/rates",
    response_model=RatesPage,
    responses=example(
        {"data": [_RATE], "time": None, "scale": 1, "readable_scale": 1, "level": 0.95, "notes": []}
    ),
)
def get_rates(caller: Caller, dataset_id: DatasetId, body: RatesQuestion, page: DataPaging) -> Response:
    """Rates by group or over time, with intervals that allow for overdispersion. It stores nothing."""
    found = rates(_rates_table(caller, dataset_id, body), body)
    return json_response(page.of({**dict(found), "readable_scale": _readable_scale(found, body)}))


@router.post("/rates/plot", response_model=VegaLite, responses=CHART, tags=["plots and reports"])
def plot_rates(
    caller: Caller,
    dataset_id: DatasetId,
    body: RatesQuestion,
    show: Annotated[
        Literal["rates", "changes", "rows"],
        Query(description="The rates, bars of their change on the period before, or a dot for each row."),
    ] = "rates",
    format: ChartFormat = "vega-lite",
) -> Response:
    """The same rates as a plot: over time with their trend, or else ranked.

    Without a `scale`, small rates are drawn at their `readable_scale`.
    """
    table = _rates_table(caller, dataset_id, body)
    draw: dict[str, Callable[[Rates, RatesQuestion], Chart]] = {
        "rates": rates_chart,
        "changes": changes_chart,
        "rows": partial(rows_chart, table),
    }
    found = rates(table, body)
    if "scale" not in body.model_fields_set and (scale := _readable_scale(found, body)) > 1:
        body = body.model_copy(update={"scale": scale})
        found = rates(table, body)
    with labelled(dict(body)):
        chart = draw[show](found, body)
    return drawn(caller.backend, chart, format)
