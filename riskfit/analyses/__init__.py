"""The analyses, and the record in which each declares its kinds of job.

An analysis lists its kinds as `KINDS`, in its folder's `job.py` or, if it is a single module, in that module.
The API imports all of these when it starts, so slow imports belong inside `run`.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic

import polars as pl

from riskfit.charts.plot import Plot
from riskfit.charts.report import Report
from riskfit.jobs import Parent, Resolved, Result, Spec, Stored, Task
from riskfit.posterior.netcdf import Outcomes
from riskfit.records import Record


@dataclass(frozen=True)
class PredictionMethod:
    """How a finished job predicts for new rows. Each function's third argument is a `PredictionOptions`."""

    record: type[Record]
    # The last argument is the job's seed.
    predict: Callable[[Stored, pl.DataFrame, Any, int], Record]
    # Writes the report of a `prediction` job whose result is a `record`, given it and any parent.
    report: Callable[..., Report]
    # Raises the InputError that `predict` would, without the work. By default the first rows are tried.
    check: Callable[[Stored, pl.DataFrame, Any], object] | None = None
    # Raises InputError for rows that could be predicted, but that the training data say nothing about.
    guard: Callable[[Parent, pl.DataFrame, Any], None] = lambda job, table, options: None
    # Counts the values that are worked out in each draw.
    size: Callable[[Parent, pl.DataFrame, Any], int] = lambda job, table, options: table.height
    # Whether a row's prediction is quick, and the same whatever other rows are predicted with it.
    is_batchable: bool = False

    def answer(self, job: Parent, table: pl.DataFrame, options: Any) -> Record:
        self.guard(job, table, options)
        return self.predict(job.results, table, options, job.sampler.seed)


@dataclass(frozen=True)
class Kind(Generic[Spec]):
    """A kind of job. This is all that the service and the workers know about it."""

    name: str
    # Has a field `kind: Literal[name]`. A field `parent` holds the ID of the job to give as `Task.parent`.
    spec: type[Spec]
    # Runs in the API before anything is queued, and raises InputError.
    resolve: Callable[[Task[Spec]], Resolved[Spec]]
    # Runs in a worker, on the resolved spec.
    run: Callable[[Task[Spec]], Result]
    # The routes under a succeeded job, such as "summary", apart from those of its plots and report.
    routes: tuple[str, ...]
    # The most telling plot comes first.
    plots: Sequence[Plot] = ()
    # Takes the job, and then those of the jobs in `cited_jobs` that have not been deleted.
    report: Callable[..., Report] | None = None
    # What it was fitted to, for the export to ArviZ.
    outcomes: Callable[[Parent], Outcomes | None] = lambda job: None
    # Takes a function that gives the job's documents by name.
    cited_jobs: Callable[[Callable[[str], Any]], Sequence[str]] = lambda document: ()
    prediction: PredictionMethod | None = None
    # Otherwise a job may have none, and its table then has no columns.
    needs_dataset: bool = True

    @property
    def links(self) -> tuple[str, ...]:
        offered = {"plots": self.plots, "report": self.report}
        return (*self.routes, *(route for route, declared in offered.items() if declared))

    def plots_of(self, job: Parent) -> dict[str, Plot]:
        """Returns the plots that suit the job, by name. An unconverged fit has only those of its chains."""
        of_chains = [plot for plot in self.plots if plot.shows_chains]
        is_unconverged = of_chains and not job.results.document("diagnostics")["converged"]
        return {
            plot.name: plot for plot in (of_chains if is_unconverged else self.plots) if plot.applies(job)
        }


@cache
def all_kinds() -> dict[str, Kind[Any]]:
    kinds: dict[str, Kind[Any]] = {}
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        module = f"{found.name}.job" if found.ispkg else found.name
        if importlib.util.find_spec(module):
            kinds |= {kind.name: kind for kind in getattr(importlib.import_module(module), "KINDS", ())}
    return dict(sorted(kinds.items()))
