"""The record in which an analysis declares a plot, and the options that a caller may give it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from riskfit.charts.chart import Chart, prefaced
from riskfit.charts.labels import labelled
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.records import Request

Name = Annotated[str, Field(max_length=2000)]


class PlotOptions(Request):
    """The list of a job's plots says which of these each takes."""

    parameters: list[Name] = Field(
        [], max_length=100, description="Names, or stems such as `r_site`; repeated or between commas."
    )
    group: Name | None = Field(None, description="By default the model's first. For ribbons, any column.")
    levels: list[Name] = Field(
        [], max_length=60, description="Those of the group to show; repeat it for each."
    )
    variable: Name | None = Field(None, description="A column of numbers or dates that the model reads.")
    threshold: float | None = Field(
        None, description="For a map, the rate whose passing gets a probability. By default the overall rate."
    )
    adjusted: bool = Field(False, description="Whether a map leaves out what the predictors explain.")
    boundaries: Name | None = Field(
        None, description="For a map, the ID of a dataset of boundaries. By default the model's `neighbours`."
    )


Draw = Callable[[Parent, PlotOptions], Chart]

NO_OPTIONS = PlotOptions()
PRIORS_ALONE = "This fit ignored the data, so its figures are those of the priors alone."


@dataclass(frozen=True)
class Plot:
    name: str
    about: str
    draw: Draw
    options: tuple[str, ...] = ()
    applies: Callable[[Parent], object] = lambda job: True
    # Such a plot shows why a fit did not converge, so it is offered for one that did not.
    shows_chains: bool = False
    otherwise: str = ""  # tells a caller how to get it for a job to which it does not apply

    def chart(self, job: Parent, options: PlotOptions = NO_OPTIONS) -> Chart:
        for name in options.model_dump(exclude_defaults=True).keys() - set(self.options):
            takes = f"It takes {', '.join(self.options)}" if self.options else "It has no options"
            raise InputError("bad_option", f"The plot '{self.name}' takes no `{name}`. {takes}.", f"/{name}")
        with labelled(job.model):
            drawn = self.draw(job, options)
        return prefaced(drawn, PRIORS_ALONE) if job.model.get("prior_only") else drawn


def attempted(plot: Plot, job: Parent) -> list[Chart | str]:
    """Returns the chart for a report, or the reason that it failed, or nothing if the plot does not apply."""
    try:
        return [plot.chart(job)] if plot.applies(job) else []
    except InputError as error:
        return [f"The plot '{plot.name}' could not be drawn. {error.detail}"]
