"""The map job, which counts events in cells and smooths the counts by a regression with a spatial term."""

from dataclasses import replace

import numpy as np

from riskfit.analyses import Kind
from riskfit.analyses.event_map.cells import Cells, MapSpec, bridged_grid, event_cells
from riskfit.analyses.regression import overview
from riskfit.analyses.regression.groups.areas import ANY_AREA
from riskfit.analyses.regression.groups.table import sorted_levels
from riskfit.analyses.regression.maps.outlines import place_names
from riskfit.analyses.regression.maps.plot import MAP, map_section, map_sentences
from riskfit.analyses.regression.result import sampling_result
from riskfit.analyses.regression.units import scale_of
from riskfit.charts.figures import figure, fixed, scale_name, spread
from riskfit.charts.labels import labelled
from riskfit.charts.parameters import RANK, TRACE, sampling_section
from riskfit.charts.plot import Plot
from riskfit.charts.report import INTERVALS, Report, Section, table
from riskfit.engine.fit import check_room_for_draws, fit
from riskfit.jobs import Parent, Resolved, Result, Task
from riskfit.model.areas import areas_of
from riskfit.model.build import Built, build_design
from riskfit.model.design import stored_design
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.chunks import reporting
from riskfit.posterior.stored import fit_findings

_MODEL = RegressionSpec(formula="events ~ bym2(latitude, longitude) + offset(log(km2))", family="poisson")
_SAMPLED, _CELLS_LISTED = 0.95, 20
_NO_EXPOSURE = (
    "The map shows where events are dense, and not where each journey or person is most at risk, since it "
    "knows nothing of traffic or population. For that, fit a regression with an offset to counts by cell."
)


def _built(cells: Cells) -> Built:
    return build_design(cells.table, _MODEL, neighbours=bridged_grid(cells.table))


def _resolve(task: Task[MapSpec]) -> Resolved[MapSpec]:
    cells = event_cells(task.table, task.spec)
    parameters = list(_built(cells).design.layout.classes())
    check_room_for_draws(len(parameters), task.sampler, cells.table.height)
    return Resolved(cells.spec, parameters, findings=cells.findings)


def _run(task: Task[MapSpec]) -> Result:
    built = _built(cells := event_cells(task.table, task.spec))
    sampled, convergence = fit(
        built.design.layout,
        built.observations,
        task.sampler,
        progress=lambda stage, done: task.progress(stage, _SAMPLED * done),
    )
    with reporting(task.progress, "summary", _SAMPLED, 1):
        result = sampling_result(built, sampled, convergence, cells.findings)
    return result | Result({"design": built.design.model_dump(mode="json")}, {"cells": cells.table})


def as_regression(job: Parent) -> Parent:
    """The job as the regression on its cells that it is."""
    model = stored_design(job.results).spec.model_dump(mode="json")
    model["labels"] = {**job.model.get("labels", {}), "km2": "km²"}
    return replace(job, model=model, table=lambda: job.results.frame("cells"))


def _report(job: Parent) -> Report:
    fitted, size = as_regression(job), job.model["cell_size"]
    cells, league = fitted.table(), overview.league(fitted, ANY_AREA).answer
    areas = areas_of(stored_design(job.results))
    assert areas is not None
    places = dict(zip(areas.areas, place_names(areas), strict=True))
    rows = [
        [places[each.level], fixed(each.observed, 0), spread(each.predicted), spread(each.standardised_ratio)]
        for each in sorted_levels(league.levels, "-predicted", "predicted")[:_CELLS_LISTED]
        if each.observed
    ]
    area = "km²" if (scale := scale_of(fitted)) == 1 else f"{scale_name(scale)} km²"
    columns = ["Cell", "Events", f"Smoothed events per {area}", "Ratio to the average cell"]
    opening = (
        f"The {cells['events'].sum():,} events were counted in {cells.height:,} cells, each {size:g}° "
        f"high and of about {figure(float(np.median(cells['km2'].to_numpy())))} km². Empty cells near an "
        "event count as zeros."
    )
    evidence = [
        map_section(fitted),
        Section("The densest cells", [table(columns, rows, cells.height)]),
        sampling_section(job),
    ]
    with labelled(fitted.model):
        finding, others = map_sentences(fitted)
    answer, limits = [finding, opening, *others], [_NO_EXPOSURE, INTERVALS]
    return Report("Where the events are", answer, evidence, fit_findings(job.results), limits)


EVENT_MAP = Kind(
    name="map",
    spec=MapSpec,
    resolve=_resolve,
    run=_run,
    routes=("summary", "diagnostics", "draws", "groups"),
    plots=(
        Plot(
            MAP.name, MAP.about, lambda job, options: MAP.chart(as_regression(job), options), ("threshold",)
        ),
        TRACE,
        RANK,
    ),
    report=_report,
)
KINDS = (EVENT_MAP,)
