"""A job's plots."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from riskfit.charts.plot import PlotOptions
from riskfit.records import Record
from service.api.answers import answer, named
from service.api.charts import ABOUT_FORMATS, CHART, Format, VegaLite, chart_bytes, chart_response
from service.api.dependencies import FinishedJob, finished_job
from service.api.errors import ProblemError
from service.api.openapi import example
from service.api.samples import JOB_ID

router = APIRouter(tags=["plots and reports"])

_LISTED = {
    "name": "forest",
    "about": "Coefficients with their intervals",
    "path": f"/v1/jobs/{JOB_ID}/plots/forest",
    "options": ["parameters"],
}


class ListedPlot(Record):
    name: str = Field(description="Its name under `/plots`.")
    about: str = Field(description="What it shows.")
    path: str = Field(description="Where to get it.")
    options: list[str] = Field(description="The query parameters that it takes, beside `format`.")


class Plots(Record):
    data: list[ListedPlot] = Field(description="The most telling first.")


class PlotQuery(PlotOptions):
    format: Format = Field("vega-lite", description=ABOUT_FORMATS)
    token: str | None = Field(None, description="In place of a key, as for an `<img>`.")


@router.get(
    "/jobs/{job_id}/plots", response_model=named(Plots), responses=example({"job": JOB_ID, "data": [_LISTED]})
)
def list_plots(job: Annotated[FinishedJob, finished_job("plots")]) -> Response:
    """The plots that suit this job. One that failed as `not_converged` has its traces and ranks."""
    data = [
        ListedPlot(
            name=name, about=plot.about, path=f"/v1/jobs/{job.id}/plots/{name}", options=list(plot.options)
        )
        for name, plot in job.kind.plots_of(job.as_parent()).items()
    ]
    return answer(job, Plots(data=data))


@router.get("/jobs/{job_id}/plots/{name}", response_model=VegaLite, responses=CHART)
def get_plot(
    job: Annotated[FinishedJob, finished_job("plots")],
    name: Annotated[str, Path(description="From the job's list of plots.")],
    query: Annotated[PlotQuery, Query()],
) -> Response:
    """One plot, as Vega-Lite, SVG or PNG."""
    parent = job.with_boundaries(query.boundaries)
    plots, options = job.kind.plots_of(parent), PlotOptions(**query.model_dump(exclude={"format", "token"}))
    if name not in plots:
        detail = f"Job {job.id} has no plot '{name[:80]}'. It has: {', '.join(plots)}."
        advice = [each.otherwise for each in job.kind.plots if each.name == name and each.otherwise]
        raise ProblemError(404, "no_such_plot", " ".join([detail, *advice]))

    def draw() -> tuple[bytes, int]:
        body = chart_bytes(job.caller.backend, plots[name].chart(parent, options), query.format)
        return body, len(body)

    body = job.results.remember(f"plot {name} {query.format} {options.model_dump_json()}", draw)
    return chart_response(body, query.format)
