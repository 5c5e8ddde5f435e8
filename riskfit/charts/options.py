"""What a caller may choose about a plot."""

from typing import Annotated

from pydantic import Field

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
